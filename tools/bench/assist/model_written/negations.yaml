# Requests not to act, and remarks that only sound like commands. Model-written.
category: negations
tests:
  - sentences:
      - Don't turn on the kitchen light
      - Do not open the garage door
      - Please don't start the vacuum
      - No need to turn the coffee machine on
      - Never open the blinds when I'm out
      - Leave the desk lamp off
      - I don't want the sprinkler on today
      - Don't set the thermostat to 25
      - Don't add crisps to the shopping list
      - I was going to ask you to turn on the fan, but never mind
    context_device: satellite
  - sentences:
      - Don't turn off the floor lamp
      - Do not unlock the front door
      - dont pause the music
      - Keep the bedside lamp on
      - Whatever you do, don't close the garage door
      - I didn't ask you to turn off the fan
      - There's no need to close the blinds
      - You shouldn't switch off the coffee machine yet
      - Don't turn all the lights off
      - Yesterday I forgot to turn off the sprinkler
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
