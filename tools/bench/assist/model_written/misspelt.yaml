# Commands as a speech recogniser or a hurried typist might give them. Model-written.
category: misspelt
tests:
  - sentences:
      - turn on the kitchin light
    context_device: satellite
    expect_changes:
      light.kitchen_ceiling: {state: "on", attributes: {color_mode: brightness}}
  - sentences:
      - turn of the bed side lamp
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
      light.bedside_lamp: {state: "off", attributes: {color_mode: null, brightness: null}}
  - sentences:
      - switch off the cofee mashine
    context_device: satellite
    setup: *all_on
    expect_changes:
      switch.coffee_machine: {state: "off"}
  - sentences:
      - turn on the sealing fan
    context_device: satellite
    expect_changes:
      fan.ceiling_fan: {state: "on", attributes: {percentage: 100}}
  - sentences:
      - close the garadge door
    context_device: satellite
    setup: *all_on
    expect_changes:
      cover.garage_door: {state: closed, attributes: {current_position: 0}}
  - sentences:
      - lock the frunt door
    context_device: satellite
    expect_changes:
      lock.front_door: {state: locked}
  - sentences:
      - pause the so nos
    context_device: satellite
    setup: *all_on
    expect_changes:
      media_player.sonos: {state: paused}
