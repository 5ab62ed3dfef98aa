"""A home, and the requests that Home Assistant sends about it, in the shape of its release 2026.12."""

import json

import yaml

from edge.text.chat.tools import check_tools
from edge.text.focus.narrow import focused

LIVING = "Living Room, Snug"
DEVICES = [
    ("Kitchen Ceiling, Big light", "light", "Kitchen"),
    ("Worktop Strip", "light", "Kitchen"),
    ("Floor Lamp, Reading lamp", "light", LIVING),
    ("Pendant", "light", LIVING),
    ("Bedroom 1 Light", "light", "Bedroom 1"),
    ("Bedroom 2 Light", "light", "Bedroom 2"),
    ("Spots", "light", "Hall"),
    ("Spots", "light", "Office"),
    ("Wall Light", "light", "Attic Studio"),
    ("Wall Light", "light", "Attic Study"),
    ("Desk Fan", "fan", "Office"),
    ("Coffee Maker", "switch", "Kitchen"),
    ("Front Door", "lock", ""),
    ("Garage Door", "cover", "Garage"),
    ("Garage Door", "light", "Garage"),
    ("Blinds", "cover", LIVING),
    ("Sonos", "media_player", "Kitchen"),
    ("Telly", "media_player", LIVING),
    ("Thermostat", "climate", "Hall"),
    ("Dusty", "vacuum", "Hall"),
    ("Sprinklers", "valve", "Garden"),
    ("Outdoor Temperature", "sensor", "Garden"),
    ("Movie Night", "scene", ""),
    ("Shopping List", "todo", ""),
    ("Chores", "todo", ""),
]
TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
TARGET = {"name": TEXT, "area": TEXT, "floor": TEXT, "domain": {"type": "array", "items": TEXT}}
TIME = {"hours": NUMBER, "minutes": NUMBER, "seconds": NUMBER}
STARTED = {f"start_{unit}": NUMBER for unit in TIME} | {"name": TEXT}
PARAMETERS = {
    **dict.fromkeys(["intent__HassTurnOn", "intent__HassTurnOff", "intent__HassStopMoving"], TARGET),
    **{
        f"media_player__HassMedia{each}": TARGET
        for each in ("Pause", "Unpause", "Next", "Previous", "PlayerMute")
    },
    **dict.fromkeys(["vacuum__HassVacuumStart", "vacuum__HassVacuumReturnToBase"], TARGET),
    **{f"todo__HassList{each}Item": {"name": TEXT, "item": TEXT} for each in ("Add", "Remove", "Complete")},
    **dict.fromkeys(["intent__HassCancelTimer", "intent__HassTimerStatus"], STARTED),
    "intent__HassSetPosition": TARGET | {"position": NUMBER},
    "intent__HassStartTimer": TIME | {"name": TEXT},
    "intent__schedule_command": TIME | {"command": TEXT},
    "light__HassLightSet": TARGET | {"color": TEXT, "temperature": NUMBER, "brightness": NUMBER},
    "fan__HassFanSetSpeed": TARGET | {"percentage": NUMBER},
    "climate__HassClimateSetTemperature": {"name": TEXT, "area": TEXT, "temperature": {"type": "number"}},
    "media_player__HassSetVolume": TARGET | {"volume_level": NUMBER},
    "media_player__HassSetVolumeRelative": {"name": TEXT, "area": TEXT, "volume_step": {}},
    "media_player__HassMediaSearchAndPlay": TARGET | {"search_query": TEXT},
    "vacuum__HassVacuumCleanArea": {"name": TEXT, "area": TEXT},
    "homeassistant__GetLiveContext": {"name": TEXT, "area": TEXT, "domain": {}},
    "llm__GetDateTime": {},
    "todo__get_items": {"todo_list": TEXT},
    "script__good_night": {},
    "calendar__get_events": {"calendar": TEXT},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": listed}}}
    for name, listed in PARAMETERS.items()
]
DONE = json.dumps({"data": {"response_type": "action_done"}, "error": False})
READING = json.dumps(
    {"data": {"result": "- names: X\n  attributes:\n    brightness_pct: '60'\n    temperature: 20.5"}}
)


def system(area=None, owner="Be brief.", extra=""):
    listed = [{"names": n, "domain": d} | ({"areas": a} if a else {}) for n, d, a in DEVICES]
    lines = [
        owner,
        "Static Context: An overview of the areas and the devices in this smart home:",
        yaml.safe_dump(listed, sort_keys=False),
        f"You are in area {area} (floor Ground) and all generic commands go there." if area else "",
        extra,
    ]
    return {"role": "system", "content": "\n".join(lines)}


def chat(*turns, area=None):
    """The user speaks last, and the assistant every other turn before that."""
    roles = ["user", "assistant"] * len(turns)
    return [
        system(area),
        *({"role": roles[len(turns) - 1 - at], "content": text} for at, text in enumerate(turns)),
    ]


def narrow(messages, tools=TOOLS, choice="auto"):
    return focused(messages, check_tools(tools, choice, None))


def called(name, arguments, result):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return [{"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": result}]


def calls(*turns, area=None):
    """The calls that the last turn is held to, in short: "TurnOn name=Pendant"."""
    messages, made = chat(*turns, area=area), []
    while (tools := narrow(messages).tools).allowed:
        name, schema = next(iter(tools.allowed.items()))
        assert tools.required
        arguments = {key: each.get("const", "...") for key, each in schema["properties"].items()}
        shown = (
            f"{key}={'+'.join(each) if isinstance(each, list) else each}" for key, each in arguments.items()
        )
        made.append(" ".join([name.split("__")[1].removeprefix("Hass"), *shown]))
        messages += called(name, arguments, READING if "Live" in name else DONE)
    return "; ".join(made)
