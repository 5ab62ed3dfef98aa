# Plain commands, in the home's own words. Model-written.
category: plain
tests:
  - sentences:
      - Turn on the kitchen light
      - Kitchen ceiling on
    context_device: satellite
    expect_changes:
      light.kitchen_ceiling: {state: "on", attributes: {color_mode: brightness}}
  - sentences:
      - Switch off the kitchen lights
    context_device: satellite
    # Everything starts on, so that turning off a wrong device shows.
    setup: &all_on
      light.kitchen_ceiling: {state: "on", attributes: {brightness: 200}}
      light.floor_lamp: {state: "on", attributes: {brightness: 200}}
      light.bedside_lamp: {state: "on", attributes: {brightness: 200}}
      light.desk_lamp: {state: "on", attributes: {brightness: 200}}
      switch.coffee_machine: {state: "on"}
      fan.ceiling_fan: {state: "on", attributes: {percentage: 100}}
      cover.living_room_blinds: {state: open}
      cover.garage_door: {state: open}
      lock.front_door: {state: locked}
      valve.lawn_sprinkler: {state: open}
      media_player.sonos: {state: playing}
      vacuum.dusty: {state: cleaning}
    expect_changes:
      light.kitchen_ceiling: {state: "off", attributes: {color_mode: null, brightness: null}}
  - sentences:
      - Put the reading light on
      - Turn on the lights
    context_device: satellite
    expect_changes:
      light.floor_lamp: {state: "on", attributes: {color_mode: brightness}}
  - sentences:
      - Turn the floor lamp off please
      - Lights off in the lounge
    context_device: satellite
    setup: *all_on
    expect_changes:
      light.floor_lamp: {state: "off", attributes: {color_mode: null, brightness: null}}
  - sentences:
      - Can you turn on the bedside lamp?
    context_device: satellite
    expect_changes:
      light.bedside_lamp: {state: "on", attributes: {color_mode: brightness}}
  - sentences:
      - Turn off the bedroom light
    context_device: satellite
    setup: *all_on
    expect_changes:
      light.bedside_lamp: {state: "off", attributes: {color_mode: null, brightness: null}}
  - sentences:
      - Turn on the light in the study
    context_device: satellite
    expect_changes:
      light.desk_lamp: {state: "on", attributes: {color_mode: brightness}}
  - sentences:
      - Desk lamp off
    context_device: satellite
    setup: *all_on
    expect_changes:
      light.desk_lamp: {state: "off", attributes: {color_mode: null, brightness: null}}
  - sentences:
      - Set the bedside lamp to 20 percent
    context_device: satellite
    expect_changes:
      light.bedside_lamp: {state: "on", attributes: {color_mode: brightness, brightness: 51}}
  - sentences:
      - Dim the kitchen light to 40%
    context_device: satellite
    setup: *all_on
    expect_changes:
      light.kitchen_ceiling: {attributes: {brightness: 102}}
  - sentences:
      - Set the desk lamp brightness to 100
    context_device: satellite
    expect_changes:
      light.desk_lamp: {state: "on", attributes: {color_mode: brightness, brightness: 255}}
  - sentences:
      - Turn off all the lights in the house
    context_device: satellite
    setup: *all_on
    expect_changes:
      light.kitchen_ceiling: {state: "off", attributes: {color_mode: null, brightness: null}}
      light.floor_lamp: {state: "off", attributes: {color_mode: null, brightness: null}}
      light.bedside_lamp: {state: "off", attributes: {color_mode: null, brightness: null}}
      light.desk_lamp: {state: "off", attributes: {color_mode: null, brightness: null}}
  - sentences:
      - Turn off the upstairs lights
    context_device: satellite
    setup: *all_on
    expect_changes:
      light.bedside_lamp: {state: "off", attributes: {color_mode: null, brightness: null}}
      light.desk_lamp: {state: "off", attributes: {color_mode: null, brightness: null}}
  - sentences:
      - Turn on the coffee machine
    context_device: satellite
    expect_changes:
      switch.coffee_machine: {state: "on"}
  - sentences:
      - Switch the coffee machine off
    context_device: satellite
    setup: *all_on
    expect_changes:
      switch.coffee_machine: {state: "off"}
  - sentences:
      - Turn on the ceiling fan
    context_device: satellite
    expect_changes:
      fan.ceiling_fan: {state: "on", attributes: {percentage: 100}}
  - sentences:
      - Turn the bedroom fan off
    context_device: satellite
    setup: *all_on
    expect_changes:
      fan.ceiling_fan: {state: "off", attributes: {percentage: 0}}
  - sentences:
      - Set the fan to 30 percent
    context_device: satellite
    setup: *all_on
    expect_changes:
      fan.ceiling_fan: {attributes: {percentage: 30}}
  - sentences:
      - Open the blinds
    context_device: satellite
    expect_changes:
      cover.living_room_blinds: {state: open, attributes: {current_position: 100}}
  - sentences:
      - Close the living room blinds
    context_device: satellite
    setup: *all_on
    expect_changes:
      cover.living_room_blinds: {state: closed, attributes: {current_position: 0}}
  - sentences:
      - Set the blinds to 70 percent
    context_device: satellite
    expect_changes:
      cover.living_room_blinds: {state: open, attributes: {current_position: 70}}
  - sentences:
      - Open up the garage door
    context_device: satellite
    expect_changes:
      cover.garage_door: {state: open, attributes: {current_position: 100}}
  - sentences:
      - Close the garage
    context_device: satellite
    setup: *all_on
    expect_changes:
      cover.garage_door: {state: closed, attributes: {current_position: 0}}
  - sentences:
      - Lock the front door
    context_device: satellite
    expect_changes:
      lock.front_door: {state: locked}
  - sentences:
      - Unlock the front door, please
    context_device: satellite
    setup: *all_on
    expect_changes:
      lock.front_door: {state: unlocked}
  - sentences:
      - Turn on the sprinkler
    context_device: satellite
    expect_changes:
      valve.lawn_sprinkler: {state: open}
  - sentences:
      - Turn off the lawn sprinkler
    context_device: satellite
    setup: *all_on
    expect_changes:
      valve.lawn_sprinkler: {state: closed}
  - sentences:
      - Set the thermostat to 21 degrees
    context_device: satellite
    expect_changes:
      climate.thermostat: {attributes: {temperature: 21}}
  - sentences:
      - Set the temperature in the hallway to 17
    context_device: satellite
    expect_changes:
      climate.thermostat: {attributes: {temperature: 17}}
  - sentences:
      - Pause the Sonos
    context_device: satellite
    setup: *all_on
    expect_changes:
      media_player.sonos: {state: paused}
  - sentences:
      - Resume the music
    context_device: satellite
    expect_changes:
      media_player.sonos: {state: playing}
  - sentences:
      - Next track
    context_device: satellite
    setup: *all_on
    expect_changes:
      media_player.sonos: {attributes: {media_track: 1}}
  - sentences:
      - Set the Sonos volume to 25 percent
    context_device: satellite
    setup: *all_on
    expect_changes:
      media_player.sonos: {attributes: {volume_level: 0.25}}
  - sentences:
      - Start the vacuum
    context_device: satellite
    expect_changes:
      vacuum.dusty: {state: cleaning}
  - sentences:
      - Send Dusty back to the dock
    context_device: satellite
    setup: *all_on
    expect_changes:
      vacuum.dusty: {state: returning}
  - sentences:
      - Add oat milk to the shopping list
      - Put light bulbs on my shopping list
    context_device: satellite
    expect_changes:
      todo.shopping_list: {state: "1"}
