"""Which of Home Assistant's tools carries out a command, and what its arguments may be."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from edge.text.focus.clauses import Clause
from edge.text.focus.commands import Command
from edge.text.focus.devices import Device
from edge.text.focus.home_assistant import Home

Schema = dict[str, Any]
Arguments = dict[str, Schema]  # the schema of each; a call has all of them, and no others

READ = "GetLiveContext"
_SWITCHED = {"on start": "HassTurnOn", "off stop": "HassTurnOff"}
_MOVED = {"open on up start": "HassTurnOn", "close off down": "HassTurnOff"}
_PRESSED = {"on start play": "HassTurnOn"}
# For each kind of device, the intents by the actions that ask for them.
_ACTIONS = {
    **dict.fromkeys(("fan", "climate", "humidifier", "water_heater", "siren", "remote"), _SWITCHED),
    "light": {"on": "HassTurnOn", "off": "HassTurnOff"},
    **dict.fromkeys(("switch", "input_boolean", "automation"), _SWITCHED),
    **dict.fromkeys(("scene", "script", "button", "input_button"), _PRESSED),
    "cover": _MOVED | {"stop pause": "HassStopMoving"},
    "valve": _MOVED | {"stop": "HassTurnOff"},
    "lock": {"lock": "HassTurnOn", "unlock": "HassTurnOff"},
    "media_player": {
        "on": "HassTurnOn",
        "off": "HassTurnOff",
        "pause stop": "HassMediaPause",
        "resume play start": "HassMediaUnpause",
        "next": "HassMediaNext",
        "previous": "HassMediaPrevious",
        "mute": "HassMediaPlayerMute",
        "unmute": "HassMediaPlayerUnmute",
        "up down": "HassSetVolumeRelative",
    },
    "vacuum": {
        "on start clean resume": "HassVacuumStart",
        "off stop dock previous": "HassVacuumReturnToBase",
    },
    "lawn_mower": {
        "on start clean": "HassLawnMowerStartMowing",
        "off stop dock previous": "HassLawnMowerDock",
    },
    "todo": {"add": "HassListAddItem", "remove": "HassListRemoveItem", "complete": "HassListCompleteItem"},
    "timer": {
        "cancel stop off remove": "HassCancelTimer",
        "pause": "HassPauseTimer",
        "resume": "HassUnpauseTimer",
        "add up": "HassIncreaseTimer",
        "down": "HassDecreaseTimer",
    },
}
# For the kinds that have a level: its intent, its argument, its attribute in a reading, and the usual step.
_LEVELS = {
    "light": ("HassLightSet", "brightness", "brightness_pct", 25),
    "fan": ("HassFanSetSpeed", "percentage", "percentage", 25),
    "cover": ("HassSetPosition", "position", "current_position", 25),
    "valve": ("HassSetPosition", "position", "current_position", 25),
    "media_player": ("HassSetVolume", "volume_level", "", 10),
    "climate": ("HassClimateSetTemperature", "temperature", "temperature", 1),
    "humidifier": ("HassHumidifierSetpoint", "humidity", "humidity", 5),
}
_SET_LEVEL = ("", "on", "open", "close", "up", "down", "start", "play", "dock")  # with a number, these set it
_TEXT = {"type": "string", "minLength": 1}
_ALIASES = re.compile(r"Aliases: \[(.*)\]$")


@dataclass(frozen=True)
class Step:
    """One call. If the command left a choice, there are several tools, and the model may also decline."""

    tools: dict[str, Arguments]  # by the intent's name
    required: bool = True
    devices: list[Device] = field(default_factory=list)


class Intents:
    def __init__(self, home: Home, functions: list[dict[str, Any]]) -> None:
        """`functions` are the request's tools. A script is a tool there, and a device here."""
        self.functions = {_intent(each["name"]): each for each in functions}
        self._scripts = {
            _script(each): name for name, each in self.functions.items() if name.startswith("script__")
        }
        self.devices = home.devices + tuple(self._scripts)

    def others(self) -> list[dict[str, Any]]:
        """The tools that are not for devices, such as calendars and those of other integrations."""
        own = re.compile(r"Hass(?!Broadcast)|Get(LiveContext|DateTime)|(script|homeassistant|intent|todo)__")
        return [function for name, function in self.functions.items() if not own.match(name)]

    def suits(self, device: Device, clause: Clause) -> bool:
        return bool(self._options(device, clause))

    def steps(self, command: Command, reading: str) -> Iterator[Step]:
        """`reading` is the turn's latest result from the tool that reads states."""
        clause, devices = command.clause, command.devices
        if command.outcome == "read":
            yield from self._reading(command)
        elif command.outcome not in ("act", "guess"):
            return
        elif not devices:
            yield from self._offered(_timer(clause))
        elif clause.duration:
            if "for" not in clause.roles:
                yield from self._offered(
                    {"intent__schedule_command": {"command": _TEXT} | _held(clause.duration)}
                )
        elif command.area:
            yield from self._offered({"HassVacuumCleanArea": _held({"area": command.area})}, devices)
        elif self._is_relative(devices[0], clause):
            for device in devices:
                yield from self._offered({READ: self._target([device])}, [device])
                yield from self._offered(self._relative(device, clause, reading), [device])
        else:
            for group in self._groups(command):
                target = self._target(group, command.floor) if group[0] not in self._scripts else {}
                options = {name: target | more for name, more in self._options(group[0], clause).items()}
                yield Step(options, command.outcome == "act", group)

    def _options(self, device: Device, clause: Clause) -> dict[str, Arguments]:
        """The intents that do what the clause says to this device, with all arguments but the target."""
        kind, action, value = device.kind, clause.action, clause.value
        by_action = {
            each: intent for actions, intent in _ACTIONS.get(kind, {}).items() for each in actions.split()
        }
        options: dict[str, Arguments] = {}
        if clause.free_text:
            if kind == "todo" and action in by_action:
                options = {by_action[action]: {"item": _TEXT}}
            elif kind == "media_player" and action == "play":
                options = {"HassMediaSearchAndPlay": {"search_query": _TEXT}}
        elif self._is_relative(device, clause):
            options = {_LEVELS[kind][0]: {}}
        elif (
            kind == "media_player"
            and action in ("up", "down")
            and (value is None or "to" not in clause.roles)
        ):
            step = action if value is None else value if action == "up" else -value
            options = {by_action[action]: _held({"volume_step": step})}
        elif value is not None or clause.colour:
            options = _level(kind, clause) if action in _SET_LEVEL and kind in _LEVELS else {}
        elif action == "mute" and kind == "media_player" and by_action[action] not in self.functions:
            options = {"HassSetVolume": _held({"volume_level": 0})}
        elif action in by_action and kind != "todo":
            options = {by_action[action]: {}}
        elif not action and _ACTIONS.get(kind) is _PRESSED:
            options = {"HassTurnOn": {}}
        elif not action and clause.unknown_verb and kind not in ("lock", "todo"):  # too risky to guess at
            options = {intent: {} for intent in by_action.values() if "Volume" not in intent}
        if device in self._scripts:
            return {self._scripts[device]: {}} if options else {}
        return {name: arguments for name, arguments in options.items() if name in self.functions}

    def _is_relative(self, device: Device, clause: Clause) -> bool:
        """Whether the new level follows from the present one, which must then be read first."""
        if device.kind not in _LEVELS or not _LEVELS[device.kind][2] or clause.action not in ("up", "down"):
            return False
        if clause.value is None:
            return device.kind not in ("cover", "valve") and READ in self.functions
        return "to" not in clause.roles and ("by" in clause.roles or device.kind == "climate")

    def _relative(self, device: Device, clause: Clause, reading: str) -> dict[str, Arguments]:
        intent, argument, attribute, step = _LEVELS[device.kind]
        found = re.search(rf" {attribute}: '?(\d+(\.\d+)?)", reading)
        if not found and device.kind in ("climate", "humidifier") and reading:
            return {}
        level = (float(found[1]) if found else 0) + (clause.value or step) * (
            1 if clause.action == "up" else -1
        )
        if device.kind != "climate":
            level = min(max(round(level), 10 * (device.kind in ("light", "fan"))), 100)  # dimmed is not off
        return {intent: self._target([device]) | _held({argument: level})}

    def _reading(self, command: Command) -> Iterator[Step]:
        devices = command.devices
        if len(devices) == 1 and devices[0].kind == "todo":
            yield from self._offered({"todo__get_items": _held({"todo_list": devices[0].names[0]})}, devices)
        elif devices := [each for each in devices if each not in self._scripts]:
            target = self._target(devices) if len(devices) == 1 else _filter(devices)
            yield from self._offered({READ: target}, devices)
        elif command.clause.mentions("timer"):
            yield from self._offered({"HassTimerStatus": {}})
        elif command.clause.mentions("time"):
            yield from self._offered({"GetDateTime": {}})

    def _groups(self, command: Command) -> Iterator[list[Device]]:
        """Sets of devices that one call can name exactly: all of a kind, all of a kind in an area, or one."""
        left = list(command.devices)
        while left:
            kin = [each for each in self.devices if each.kind == left[0].kind]
            near = [each for each in kin if each.areas and each.areas == left[0].areas]
            whole = [kin] if "all" in command.clause.roles or command.floor else []
            if left[0].kind in ("light", "switch", "fan", "cover", "lock", "valve"):
                group = next(each for each in (*whole, near, left[:1]) if each and set(each) <= set(left))
            else:
                group = left[:1]
            left = [each for each in left if each not in group]
            yield group

    def _target(self, group: list[Device], floor: str | None = None) -> Arguments:
        if floor:
            return _held({"floor": floor, "domain": [group[0].kind]})
        if len(group) > 1:
            return _filter(group)
        [device] = group
        name = device.names[0]
        rivals = [
            each for each in self.devices if each is not device and name.lower() in map(str.lower, each.names)
        ]
        return _held({"name": name}) | (_filter(group) if rivals else {})

    def _offered(self, tools: dict[str, Arguments], devices: list[Device] | None = None) -> Iterator[Step]:
        if tools and tools.keys() <= self.functions.keys():
            yield Step(tools, True, devices or [])


def _level(kind: str, clause: Clause) -> dict[str, Arguments]:
    intent, argument, _, _ = _LEVELS[kind]
    values: dict[str, Any] = {"color": clause.colour} if clause.colour else {}
    if clause.mentions("colour_temperature"):
        argument = "temperature"
    if clause.value is not None:
        values[argument] = clause.value if kind == "climate" else round(clause.value)
    return {} if clause.colour and kind != "light" else {intent: _held(values)}


def _timer(clause: Clause) -> dict[str, Arguments]:
    intent = next(
        (each for actions, each in _ACTIONS["timer"].items() if clause.action in actions.split()), None
    )
    if intent == "HassCancelTimer" and "all" in clause.roles:
        return {"HassCancelAllTimers": {}}
    if (
        intent == "HassCancelTimer"
        and clause.action in ("off", "remove")
        and clause.duration
        and "to" in clause.roles
    ):
        intent = "HassDecreaseTimer"
    duration = _held(clause.duration)
    name = {"name": _TEXT} if any(noun.noun != "timer" for noun in clause.nouns) else {}
    if intent in (None, "HassIncreaseTimer", "HassDecreaseTimer"):
        return {intent or "HassStartTimer": duration | name} if duration else {}
    return {intent: {f"start_{unit}": schema for unit, schema in duration.items()} | name}


def _filter(devices: list[Device]) -> Arguments:
    """The area, if they share one, and their kinds."""
    areas = {each.areas[:1] for each in devices}
    area = {"area": devices[0].areas[0]} if len(areas) == 1 and devices[0].areas else {}
    return _held(area | {"domain": sorted({each.kind for each in devices})})


def _held(values: dict[str, Any]) -> Arguments:
    return {
        key: {"const": int(each) if isinstance(each, float) and each.is_integer() else each}
        for key, each in values.items()
    }


def _intent(tool: str) -> str:
    """Without the integration's prefix, which older releases don't have."""
    name = tool.rpartition("__")[2]
    return name if name.startswith(("Hass", "GetLiveContext", "GetDateTime")) else tool


def _script(function: dict[str, Any]) -> Device:
    aliases = _ALIASES.search(str(function.get("description", "")))
    names = [alias[1:-1] for alias in aliases[1].split(", ")] if aliases else []
    return Device((*names, function["name"].removeprefix("script__").replace("_", " ")), "script")
