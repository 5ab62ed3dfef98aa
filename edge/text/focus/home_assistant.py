"""Reads Home Assistant's system prompt: the owner's instructions, the devices, and the area of the user."""

import re
from functools import lru_cache
from typing import NamedTuple

import yaml

from edge.text.focus.devices import Device

_DEVICES = re.compile(
    r"^(?:Static Context: )?An overview of the areas and the devices in this smart home:\n((?:[- ] .*\n?)+)",
    re.MULTILINE,
)
_AREA = re.compile(r"^You are in area (.+?)(?: \(floor .*\))? and all generic commands", re.MULTILINE)
# Its own advice on choosing among tools and devices, which `focus` leaves nothing to apply to.
_ADVICE = re.compile(
    r"^You ARE equipped to answer(?s:.*?)from internal knowledge\.$"
    r"|^(When controlling Home Assistant|You are in area|When a user asks to turn on all).*"
    r"|^This device is not able to start timers.*",
    re.MULTILINE,
)
_LONGEST_LIST = 1 << 17  # characters, or about 2,000 devices
_CLOCK = re.compile(r"\d:\d\d|\d ?[AaPp][Mm]\b|\d{4}-\d\d-\d\d|\d[./]\d\d?[./]\d|\b20\d\d\b")


class Home(NamedTuple):
    instructions: str  # the same in every request
    changing: list[str]  # lines with a time or a date, and those that a script added for this conversation
    devices: tuple[Device, ...]
    area: str | None


def read_home(system: str) -> Home | None:
    """None if this is not Home Assistant's prompt."""
    found = _DEVICES.search(system)
    if not found or len(found[1]) > _LONGEST_LIST or not (devices := _devices(found[1].rstrip())):
        return None
    before, after = (
        [line for line in _ADVICE.sub("", text).splitlines() if line.strip()]
        for text in (system[: found.start()], system[found.end() :])
    )
    instructions = "\n".join(line for line in before if not _CLOCK.search(line))
    area = _AREA.search(system, found.end())
    return Home(instructions, [*filter(_CLOCK.search, before), *after], devices, area[1] if area else None)


@lru_cache(maxsize=4)  # the list is the same in every request
def _devices(listed: str) -> tuple[Device, ...]:
    try:
        return tuple(
            Device(_split(entity["names"]), entity["domain"].strip(), _split(entity.get("areas", "")))
            for entity in yaml.load(listed, yaml.BaseLoader)  # every value is a string
            if _split(entity["names"])
        )
    except (yaml.YAMLError, LookupError, TypeError, AttributeError, RecursionError):
        return ()


def _split(names: str) -> tuple[str, ...]:
    return tuple(filter(None, names.split(", ")))
