"""Turns a turn's commands into the calls of Home Assistant's tools that carry them out, in order."""

import re
from collections.abc import Iterator
from typing import Any

from edge.text.focus.clauses import Clause
from edge.text.focus.commands import Command
from edge.text.focus.devices import Device
from edge.text.focus.home_assistant import Home
from edge.text.focus.intents import (
    FREE_TEXT,
    LEVELS,
    READ,
    Call,
    call_for,
    is_relative,
    time_arguments,
    timer_call,
)
from edge.text.focus.schemas import properties_of

_ALIASES = re.compile(r"Aliases: \[(.*)\]$")
_FOR_DEVICES = re.compile(r"Hass(?!Broadcast)|Get(LiveContext|DateTime)|(script|homeassistant|intent|todo)__")
_GROUPED = ("light", "switch", "fan", "cover", "lock", "valve")  # kinds whose intents take several at once


class Planner:
    def __init__(self, home: Home, functions: list[dict[str, Any]]) -> None:
        """`functions` are the request's tools. A script is a tool there, and a device here."""
        self.functions = {_intent(each["name"]): each for each in functions}
        scripts = {name: each for name, each in self.functions.items() if name.startswith("script__")}
        self._scripts = {_script(each): name for name, each in scripts.items()}
        self.devices = home.devices + tuple(self._scripts)

    def other_tools(self) -> list[dict[str, Any]]:
        """Those that are not for devices, such as calendars and those of other integrations."""
        return [function for name, function in self.functions.items() if not _FOR_DEVICES.match(name)]

    def suits(self, device: Device, clause: Clause) -> bool:
        return self._call([device], Command("command", clause)) is not None

    def calls(self, command: Command, readings: Iterator[str]) -> list[Call]:
        """Empty if any of them can't be made. `readings` are the results of the turn's reads so far."""
        calls: list[Call | None] = []
        if command.outcome == "question":
            calls = [self._read(command, readings)]
        elif command.outcome == "command":
            calls = list(self._acts(command, readings))
        possible = [call for call in calls if call and self._takes(call)]
        return possible if len(possible) == len(calls) else []

    def _acts(self, command: Command, readings: Iterator[str]) -> Iterator[Call | None]:
        clause = command.clause
        if not command.devices:
            yield timer_call(clause)
        elif clause.seconds:
            arguments = {"command": FREE_TEXT} | time_arguments(clause.seconds)
            yield Call("intent__schedule_command", arguments) if clause.delayed else None
        elif command.area:
            yield Call("HassVacuumCleanArea", {"area": command.area})
        else:
            for group in self._groups(command):
                kind, present = group[0].kind, None
                if is_relative(kind, clause.change):
                    yield Call(READ, self._target(group, command))
                    reading = next(readings, "")
                    found = re.search(rf" {LEVELS[kind].attribute}: '?(\d+(\.\d+)?)", reading)
                    present = float(found[1]) if found else None
                    if reading and not found and kind not in ("light", "fan"):  # these have none when off
                        yield None
                yield self._call(group, command, present)

    def _call(self, group: list[Device], command: Command, present: float | None = None) -> Call | None:
        call = call_for(group[0].kind, command.clause, present)
        if not call:
            return None
        if group[0] in self._scripts:
            return Call(self._scripts[group[0]], {})
        if call.intent == "HassMediaPlayerMute" and call.intent not in self.functions:  # an older release
            call = Call("HassSetVolume", {"volume_level": 0})
        return (
            Call(call.intent, self._target(group, command) | call.arguments)
            if call.intent in self.functions
            else None
        )

    def _read(self, command: Command, readings: Iterator[str]) -> Call | None:
        devices, terms = [each for each in command.devices if each not in self._scripts], command.clause.terms
        if "timer" in terms:
            return Call("HassTimerStatus", {})
        if terms == {"time"}:
            return Call("GetDateTime", {})
        if len(devices) == 1 and devices[0].kind == "todo":
            return Call("todo__get_items", {"todo_list": devices[0].names[0]})
        if not devices:
            return None
        next(readings, None)
        return Call(READ, self._target(devices, command))

    def _groups(self, command: Command) -> Iterator[list[Device]]:
        """Sets of devices that one call can name exactly: all of a kind, all of a kind in an area, or one."""
        left = list(command.devices)
        while left:
            kin = [each for each in self.devices if each.kind == left[0].kind]
            near = [each for each in kin if each.areas and each.areas == left[0].areas]
            options = [kin] * ("all" in command.clause.roles or bool(command.floor)) + [near]
            exact = (each for each in options if each and set(each) <= set(left) and left[0].kind in _GROUPED)
            group = next(exact, left[:1])
            left = [each for each in left if each not in group]
            yield group

    def _target(self, group: list[Device], command: Command) -> dict[str, Any]:
        first, kinds = group[0], sorted({each.kind for each in group})
        if command.floor:
            return {"floor": command.floor, "domain": kinds}
        one_area = first.areas and all(each.areas == first.areas for each in group)
        area = {"area": first.areas[0]} if one_area else {}
        if len(group) > 1:
            return area | {"domain": kinds}
        name = first.names[0]
        rivals = [
            each for each in self.devices if each is not first and name.lower() in map(str.lower, each.names)
        ]
        other_kind = any(each.kind != first.kind for each in rivals)
        takes_domain = other_kind and first.kind not in ("climate", "todo")
        return {"name": name} | (area if rivals else {}) | ({"domain": kinds} if takes_domain else {})

    def _takes(self, call: Call) -> bool:
        """Without one of its arguments, a call might act on every device."""
        function = self.functions.get(call.intent)
        return function is not None and call.arguments.keys() <= properties_of(function["parameters"]).keys()


def _intent(tool: str) -> str:
    """Without the integration's prefix, which older releases don't have."""
    name = tool.rpartition("__")[2]
    return name if name.startswith(("Hass", "GetLiveContext", "GetDateTime")) else tool


def _script(function: dict[str, Any]) -> Device:
    aliases = _ALIASES.search(str(function.get("description", "")))
    names = [alias[1:-1] for alias in aliases[1].split(", ")] if aliases else []
    return Device((*names, function["name"].removeprefix("script__").replace("_", " ")), "script")
