# Commands in other words than the home's. Model-written.
category: paraphrased
tests:
  - sentences:
      - It's too dark in the kitchen, give me some light
    context_device: satellite
    expect_changes:
      light.kitchen_ceiling: {state: "on", attributes: {color_mode: brightness}}
  - sentences:
      - Kill the light on my desk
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
      light.desk_lamp: {state: "off", attributes: {color_mode: null, brightness: null}}
  - sentences:
      - Fire up the espresso maker
    context_device: satellite
    expect_changes:
      switch.coffee_machine: {state: "on"}
  - sentences:
      - Lower the shades in the lounge
    context_device: satellite
    setup: *all_on
    expect_changes:
      cover.living_room_blinds: {state: closed, attributes: {current_position: 0}}
  - sentences:
      - Water the lawn
    context_device: satellite
    expect_changes:
      valve.lawn_sprinkler: {state: open}
  - sentences:
      - Put the heating up to twenty-two
    context_device: satellite
    expect_changes:
      climate.thermostat: {attributes: {temperature: 22}}
  - sentences:
      - Get the robot to hoover the floors
    context_device: satellite
    expect_changes:
      vacuum.dusty: {state: cleaning}
