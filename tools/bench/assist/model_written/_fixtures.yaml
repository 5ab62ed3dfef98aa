# A model-written home of 15 entities. The requests beside it are model-written and model-labelled too.
# `aliases` and `timers` are additions to the synthetic-home format: see tools/fixtures/hass/home.py.
areas:
  - {id: kitchen, name: Kitchen, floor: Downstairs}
  - {id: living_room, name: Living Room, floor: Downstairs, aliases: [Lounge]}
  - {id: hallway, name: Hallway, floor: Downstairs}
  - {id: bedroom, name: Bedroom, floor: Upstairs}
  - {id: office, name: Office, floor: Upstairs, aliases: [Study]}
  - {id: garage, name: Garage}
  - {id: garden, name: Garden}
devices:
  - {id: satellite, name: Voice Satellite, area: living_room, timers: true}
entities:
  - id: light.kitchen_ceiling
    name: Kitchen Ceiling
    area: kitchen
    state: "off"
    attributes: &dimmable {supported_color_modes: [brightness], color_mode: brightness}
  - id: light.floor_lamp
    name: Floor Lamp
    aliases: [Reading Light]
    area: living_room
    state: "off"
    attributes: *dimmable
  - {id: light.bedside_lamp, name: Bedside Lamp, area: bedroom, state: "off", attributes: *dimmable}
  - {id: light.desk_lamp, name: Desk Lamp, area: office, state: "off", attributes: *dimmable}
  - id: switch.coffee_machine
    name: Coffee Machine
    area: kitchen
    state: "off"
    attributes: {device_class: switch.SwitchDeviceClass.OUTLET}
  - id: fan.ceiling_fan
    name: Ceiling Fan
    area: bedroom
    state: "off"
    attributes: {percentage: 0, supported_features: [fan.FanEntityFeature.SET_SPEED]}
  - id: cover.living_room_blinds
    name: Living Room Blinds
    area: living_room
    state: closed
    attributes:
      device_class: cover.CoverDeviceClass.BLIND
      supported_features:
        - cover.CoverEntityFeature.OPEN
        - cover.CoverEntityFeature.CLOSE
        - cover.CoverEntityFeature.SET_POSITION
  - id: cover.garage_door
    name: Garage Door
    area: garage
    state: closed
    attributes:
      device_class: cover.CoverDeviceClass.GARAGE
      supported_features: [cover.CoverEntityFeature.OPEN, cover.CoverEntityFeature.CLOSE]
  - {id: lock.front_door, name: Front Door, area: hallway, state: unlocked}
  - id: valve.lawn_sprinkler
    name: Lawn Sprinkler
    area: garden
    state: closed
    attributes: {supported_features: [valve.ValveEntityFeature.OPEN, valve.ValveEntityFeature.CLOSE]}
  - id: climate.thermostat
    name: Thermostat
    area: hallway
    state: heat
    attributes:
      unit_of_measurement: °C
      hvac_modes: ["off", heat]
      current_temperature: 18
      target_temperature: 19
      supported_features:
        - climate.ClimateEntityFeature.TARGET_TEMPERATURE
        - climate.ClimateEntityFeature.TURN_ON
        - climate.ClimateEntityFeature.TURN_OFF
  - id: media_player.sonos
    name: Sonos
    area: living_room
    state: paused
    attributes:
      device_class: media_player.MediaPlayerDeviceClass.SPEAKER
      supported_features:
        - media_player.MediaPlayerEntityFeature.PLAY
        - media_player.MediaPlayerEntityFeature.PAUSE
        - media_player.MediaPlayerEntityFeature.NEXT_TRACK
        - media_player.MediaPlayerEntityFeature.PREVIOUS_TRACK
        - media_player.MediaPlayerEntityFeature.VOLUME_SET
        - media_player.MediaPlayerEntityFeature.TURN_ON
        - media_player.MediaPlayerEntityFeature.TURN_OFF
  - id: vacuum.dusty
    name: Dusty
    area: hallway
    state: docked
    attributes:
      supported_features:
        - vacuum.VacuumEntityFeature.START
        - vacuum.VacuumEntityFeature.STATE
        - vacuum.VacuumEntityFeature.RETURN_HOME
  - id: todo.shopping_list
    name: Shopping List
    attributes: {supported_features: [todo.TodoListEntityFeature.CREATE_TODO_ITEM]}
  - id: sensor.outdoor_temperature
    name: Outdoor Temperature
    area: garden
    state: "11"
    attributes: {device_class: sensor.SensorDeviceClass.TEMPERATURE, native_unit_of_measurement: °C}
