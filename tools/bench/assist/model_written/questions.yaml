# Questions about the home and about the world. Model-written.
category: questions
tests:
  - sentences:
      - Is the kitchen light on?
      - Is the garage door open?
      - Did I lock the front door?
      - What is the thermostat set to?
      - How cold is it outside?
      - Which lights are on?
      - What's on the shopping list?
      - Who turned on the first electric light?
      - How do I open the blinds by hand?
      - What is the capital of Australia?
      - What time is it?
    context_device: satellite
  - sentences:
      - Is the coffee machine off?
      - Are the blinds closed?
      - Is the front door unlocked?
      - Did anyone turn off the sprinkler?
      - How loud is the Sonos?
      - Is Dusty back at the dock?
      - Why does the ceiling fan stop sometimes?
      - Does it save much money to turn off the lights?
      - What happens if I unlock the front door from here?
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
