"""What each kind of device can do, as Home Assistant's intents."""

from typing import Any, NamedTuple

from edge.text.focus.clauses import Change, Clause

FREE_TEXT = object()  # an argument's value, where the model is to write it
READ = "GetLiveContext"


class Call(NamedTuple):
    intent: str
    arguments: dict[str, Any]


class Level(NamedTuple):
    intent: str
    argument: str
    attribute: str  # its name in a reading of the device's state
    step: int  # for "a bit more"


def _by_action(**actions: str) -> dict[str, str]:
    """Each keyword is an intent, without "Hass", and its value the actions that ask for it."""
    return {action: f"Hass{intent}" for intent, listed in actions.items() for action in listed.split()}


_SWITCHED = _by_action(TurnOn="on start", TurnOff="off stop")
_MOVED = _by_action(TurnOn="open on up start", TurnOff="close off down")
_PRESSED = _by_action(TurnOn="on start play") | {"": "HassTurnOn"}
_ACTIONS = {
    **dict.fromkeys(("fan", "climate", "humidifier", "water_heater", "siren", "remote"), _SWITCHED),
    **dict.fromkeys(("switch", "input_boolean", "automation"), _SWITCHED),
    **dict.fromkeys(("scene", "script", "button", "input_button"), _PRESSED),
    "light": _by_action(TurnOn="on", TurnOff="off"),
    "cover": _MOVED | _by_action(StopMoving="stop"),
    "valve": _MOVED | _by_action(TurnOff="stop"),
    "lock": _by_action(TurnOn="lock", TurnOff="unlock"),
    "media_player": _by_action(
        TurnOn="on",
        TurnOff="off",
        MediaPause="pause stop",
        MediaUnpause="resume play start",
        MediaNext="next",
        MediaPrevious="previous",
        MediaPlayerMute="mute",
        MediaPlayerUnmute="unmute",
    ),
    "vacuum": _by_action(VacuumStart="on start clean", VacuumReturnToBase="off stop dock previous"),
    "lawn_mower": _by_action(LawnMowerStartMowing="on start clean", LawnMowerDock="off stop dock previous"),
}
_LIST_ACTIONS = _by_action(ListAddItem="add", ListRemoveItem="remove", ListCompleteItem="complete")
_TIMER_ACTIONS = _by_action(CancelTimer="cancel stop off remove", PauseTimer="pause", UnpauseTimer="resume")
_TIMER_CHANGES = _by_action(IncreaseTimer="add up", DecreaseTimer="down off remove")
LEVELS = {
    "light": Level("HassLightSet", "brightness", "brightness_pct", 25),
    "fan": Level("HassFanSetSpeed", "percentage", "percentage", 25),
    "cover": Level("HassSetPosition", "position", "current_position", 25),
    "valve": Level("HassSetPosition", "position", "current_position", 25),
    "media_player": Level("HassSetVolume", "volume_level", "volume_level", 10),
    "climate": Level("HassClimateSetTemperature", "temperature", "temperature", 1),
    "humidifier": Level("HassHumidifierSetpoint", "humidity", "humidity", 5),
}
_SET_LEVEL = ("", "on", "open", "close", "up", "down", "start", "play", "dock")  # with a value, these set it


def call_for(kind: str, clause: Clause, present: float | None = None) -> Call | None:
    """The call that does what the clause says, without its target. See `is_relative` for `present`."""
    change = clause.change
    if clause.free_text:
        if kind == "todo" and change.action in _LIST_ACTIONS:
            return Call(_LIST_ACTIONS[change.action], {"item": FREE_TEXT})
        playing = kind == "media_player" and change.action == "play"
        return Call("HassMediaSearchAndPlay", {"search_query": FREE_TEXT}) if playing else None
    if change.colour or change.kelvin:
        values = {"color": change.colour, "temperature": change.kelvin, "brightness": change.value}
        fits = kind == "light" and change.action in _SET_LEVEL and (change.value or 0) <= 100
        return Call("HassLightSet", {key: each for key, each in values.items() if each}) if fits else None
    if kind == "media_player" and change.action in ("up", "down") and not change.absolute:
        return Call(
            "HassSetVolumeRelative", {"volume_step": _signed(change, change.value or 0) or change.action}
        )
    if change.value is not None or is_relative(kind, change):
        return _level_call(kind, change, present)
    intent = _ACTIONS.get(kind, {}).get(change.action)
    return Call(intent, {}) if intent else None


def is_relative(kind: str, change: Change) -> bool:
    """Whether the new level follows from the present one, which must then be read first."""
    moves_fully = kind in ("cover", "valve") and change.value is None
    steps = change.action in ("up", "down") and not change.absolute
    return steps and kind in LEVELS and kind != "media_player" and not moves_fully


def timer_call(clause: Clause) -> Call | None:
    action, length = clause.change.action, time_arguments(clause.seconds)
    name = {"name": FREE_TEXT} if clause.terms - {"timer"} else {}
    if length and action in _TIMER_CHANGES:
        return Call(_TIMER_CHANGES[action], length | name)
    if action not in _TIMER_ACTIONS:
        return Call("HassStartTimer", length | name) if length else None
    if "all" in clause.roles and _TIMER_ACTIONS[action] == "HassCancelTimer":
        return Call("HassCancelAllTimers", {})
    return Call(_TIMER_ACTIONS[action], {f"start_{unit}": each for unit, each in length.items()} | name)


def time_arguments(seconds: float) -> dict[str, Any]:
    whole = round(seconds)
    parts = {"hours": whole // 3600, "minutes": whole // 60 % 60, "seconds": whole % 60}
    return {unit: count for unit, count in parts.items() if count}


def _level_call(kind: str, change: Change, present: float | None) -> Call | None:
    if kind not in LEVELS or change.action not in _SET_LEVEL:
        return None
    level, value = LEVELS[kind], change.value or 0
    if change.unit not in ("", "degrees" if kind == "climate" else "percent") or value > 100:
        return None
    if is_relative(kind, change):
        value = (present or 0) + _signed(change, value or level.step)
        if kind != "climate":
            value = min(max(value, 10 if kind in ("light", "fan") else 0), 100)  # dimmed is not off
    elif kind == "fan" and not change.unit and 0 < value < 10:  # "speed 2" is a setting of the fan's own
        return None
    return Call(level.intent, {level.argument: value if kind == "climate" else round(value)})


def _signed(change: Change, amount: float) -> float:
    return amount if change.action == "up" else -amount
