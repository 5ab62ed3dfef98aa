"""A home of 150 entities and 50 commands for it, made from a seed and model-written patterns."""

import random
from dataclasses import dataclass

from tools.bench.assist.cases import Case
from tools.fixtures.home_assistant import Json

ENTITIES, COMMANDS = 150, 50
_FLOORS = {
    "Basement": ("Workshop", "Laundry", "Gym", "Cinema", "Cellar"),
    "Ground Floor": ("Kitchen", "Dining Room", "Living Room", "Hall", "Conservatory", "Library", "Garage"),
    "First Floor": ("Main Bedroom", "Guest Room", "Nursery", "Bathroom", "Study", "Landing"),
    "Attic": ("Studio", "Playroom"),
}


@dataclass(frozen=True)
class _Kind:
    domain: str
    names: tuple[str, ...]  # each follows a room's name
    state: str
    attributes: Json
    commands: tuple[tuple[str, Json], ...] = ()  # a pattern, and the change that it asks for


def _features(prefix: str, names: str) -> Json:
    return {"supported_features": [f"{prefix}EntityFeature.{name}" for name in names.split()]}


_LIT = {"state": "on", "color_mode": "brightness"}
_KINDS = (
    _Kind(
        "light",
        ("Ceiling Light", "Lamp", "Spotlights", "Wall Light"),
        "off",
        {"supported_color_modes": ["brightness"], "color_mode": "brightness"},
        (
            ("Turn on the {}", _LIT),
            ("Switch the {} on, please", _LIT),
            ("Set the {} to 40 percent", _LIT | {"brightness": 102}),
        ),
    ),
    _Kind(
        "switch",
        ("Socket", "Heater"),
        "on",
        {},
        (("Turn off the {}", {"state": "off"}), ("Can you switch the {} off?", {"state": "off"})),
    ),
    _Kind(
        "cover",
        ("Blinds",),
        "open",
        _features("cover.Cover", "OPEN CLOSE SET_POSITION"),
        (
            ("Close the {}", {"state": "closed", "current_position": 0}),
            ("Set the {} to 30 percent", {"current_position": 30}),
        ),
    ),
    _Kind(
        "fan",
        ("Fan",),
        "off",
        _features("fan.Fan", "SET_SPEED") | {"percentage": 0},
        (
            ("Turn the {} on", {"state": "on", "percentage": 100}),
            ("Set the {} speed to 60 percent", {"state": "on", "percentage": 60}),
        ),
    ),
    _Kind(
        "media_player",
        ("Speaker",),
        "playing",
        _features("media_player.MediaPlayer", "PLAY PAUSE VOLUME_SET NEXT_TRACK TURN_ON TURN_OFF"),
        (("Pause the {}", {"state": "paused"}), ("Set the {} volume to 20 percent", {"volume_level": 0.2})),
    ),
    _Kind("lock", ("Door",), "unlocked", {}, (("Lock the {}", {"state": "locked"}),)),
    _Kind("sensor", ("Temperature",), "20", {"native_unit_of_measurement": "°C"}),
    _Kind("binary_sensor", ("Motion", "Window"), "off", {}),
)


def large_home(seed: int) -> list[Case]:
    """Each command is about another entity, and is heard by the satellite in the kitchen."""
    choose = random.Random(seed)
    areas = [{"id": room, "name": room, "floor": floor} for floor, rooms in _FLOORS.items() for room in rooms]
    possible = [(area["id"], name, kind) for area in areas for kind in _KINDS for name in kind.names]
    entities = [(_entity(*each), each[2]) for each in choose.sample(possible, ENTITIES)]
    satellite = {"id": "satellite", "name": "Satellite", "area": "Kitchen", "timers": True}
    inventory = {"areas": areas, "devices": [satellite], "entities": [entity for entity, _ in entities]}
    cases = []
    for entity, kind in choose.sample([each for each in entities if each[1].commands], COMMANDS):
        pattern, change = choose.choice(kind.commands)
        sentence, expected = pattern.format(entity["name"].lower()), {entity["id"]: change}
        cases.append(Case(sentence, "large", inventory, expected, device="satellite", category=kind.domain))
    return cases


def _entity(room: str, name: str, kind: _Kind) -> Json:
    return {
        "id": f"{kind.domain}.{room}_{name}".lower().replace(" ", "_"),
        "name": f"{room} {name}",
        "area": room,
        "state": kind.state,
        "attributes": kind.attributes,
    }
