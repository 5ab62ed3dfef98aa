# Commands about things that the home doesn't have, many of them close to one that it has. Model-written.
category: absent-devices
tests:
  - sentences:
      - Turn on the porch light
      - Switch on the lava lamp
      - Turn on the garage light
      - Open the garden gate
      - Open the kitchen blinds
      - Start the washing machine
      - Turn on the kitchen fan
      - Lock the shed
      - Set the oven to 20 degrees
      - Start the lawn mower
      - Set the nursery light to 30 percent
    context_device: satellite
  - sentences:
      - Turn off the hallway light
      - Turn off the Christmas lights
      - Unlock the patio door
      - Close the skylight
      - Switch off the ice machine
      - Pause the bedroom speaker
      - Turn off the pool pump
      - Unlock the car
      - Turn off the lights in the basement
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
