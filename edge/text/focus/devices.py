"""Finds the devices that a clause speaks of.

A device fits only if it answers to every one of the clause's nouns. So a command about something that the
home lacks never lands on the device that is most like it.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from edge.text.focus.clauses import Clause
from edge.text.focus.lexicon import Lexicon, Word

# The nouns that a device answers to, whatever its name, because of its kind.
KIND_NOUNS = {
    "light": {"light", "brightness", "colour", "everything"},
    "switch": {"switch", "everything"},
    "fan": {"fan", "speed", "everything"},
    "cover": {"position", "blind"},
    "lock": {"lock", "door"},
    "valve": {"valve", "position", "water"},
    "media_player": {"music", "volume", "speaker", "everything"},
    "climate": {"thermostat", "temperature"},
    "humidifier": {"humidifier", "humidity"},
    "weather": {"weather", "temperature", "humidity"},
    "vacuum": {"vacuum"},
    "lawn_mower": {"mower"},
    "todo": {"list"},
    "scene": {"scene"},
    "script": {"script", "scene"},
}
GENERAL_NOUNS = frozenset().union(*KIND_NOUNS.values())
# A noun of a device that brings others with it.
_IMPLIED = {
    "entry": {"front"},
    "garden": {"outside"},
    "front_garden": {"outside", "garden", "front"},
    "patio": {"outside"},
    "porch": {"outside"},
    "weather": {"outside"},
    "mower": {"garden"},
    "sprinkler": {"water"},
    "coffee": {"machine"},
    "christmas": {"light"},
}
# A noun in a name that rules out one of its kind's: a garage door is no blind.
_RULED_OUT = {"tv": "speaker", "air_conditioner": "thermostat"} | dict.fromkeys(
    ("door", "garage", "gate", "awning"), "blind"
)
# What "the kitchen" stands for with each action. Any other action suits only one kind.
_KIND_OF_AREA = dict.fromkeys(("", "on", "off"), "light") | dict.fromkeys(("open", "close"), "cover")
_COME_IN_SETS = ("light", "blind", "fan", "switch", "lock", "door", "valve", "speaker")  # unlike "my tasks"
_NEED_A_KIND = ("start", "stop", "up", "down")


@dataclass(frozen=True, eq=False)
class Device:
    names: tuple[str, ...]  # its name, and then its aliases
    kind: str
    areas: tuple[str, ...] = ()  # likewise


class _Terms(NamedTuple):
    names: list[frozenset[str]]
    areas: list[frozenset[str]]
    heads: frozenset[str]  # the nouns that say what it is: "charger" in "car charger"
    spellings: frozenset[str]  # of the words in its names and areas, where "lamp" is not "light"
    all: frozenset[str]


class DeviceIndex:
    def __init__(self, devices: Sequence[Device], lexicon: Lexicon) -> None:
        self._terms = {device: _terms_of(device, lexicon) for device in devices}

    def fitting(self, nouns: Iterable[Word]) -> list[Device]:
        wanted = {noun.term for noun in nouns}
        return [device for device, terms in self._terms.items() if wanted <= terms.all]

    def area_named(self, nouns: Iterable[Word]) -> str | None:
        wanted = {noun.term for noun in nouns}
        return next((each.areas[0] for each, terms in self._terms.items() if wanted in terms.areas), None)

    def is_named(self, device: Device, clause: Clause) -> bool:
        """Whether one of its names is there in full."""
        return _fullest(self._terms[device].names, clause.terms) > 0

    def is_meant(self, device: Device, clause: Clause) -> bool:
        """Whether more of a fitting device was said than where it is, or what it is for: "start the car"."""
        terms, said, action = self._terms[device], clause.terms, clause.change.action
        if self.is_named(device, clause) or not said:
            return True
        if said == {"door"} and device.kind == "cover":  # which wouldn't be the garage's
            return False
        if said & terms.heads:
            return True
        if any(said <= area for area in terms.areas):
            is_vague = action in _NEED_A_KIND or (clause.change.value is not None and not clause.change.unit)
            return not is_vague and _KIND_OF_AREA.get(action, device.kind) == device.kind
        return not all(noun.thing for noun in clause.nouns)

    def choose(self, devices: list[Device], clause: Clause, here: str | None) -> list[Device] | None:
        """Which of these devices are meant, or None if that isn't clear. `here` is the user's area."""
        said, terms = clause.terms, self._terms
        particular = said - GENERAL_NOUNS
        several = "everything" in said or any(
            noun.plural and noun.term in _COME_IN_SETS for noun in clause.nouns
        )
        # "Light" is any light, and "blinds" are the curtains too. Other words count as they were spelt.
        spelt = {noun.text for noun in clause.nouns if not (several and noun.term == "blind")} - {"light"}

        def prefer(score: Callable[[Device], int]) -> None:
            most = max(map(score, devices))
            devices[:] = [device for device in devices if score(device) == most]

        devices = [
            each for each in devices if "here" not in clause.roles or not here or each.areas[:1] == (here,)
        ]
        if not devices:
            return None
        prefer(lambda each: len(spelt & terms[each].spellings))
        if "all" in clause.roles or (several and clause.change.action == "lock" and not particular):
            return devices if here or "here" not in clause.roles else None

        prefer(lambda each: _fullest(terms[each].areas + terms[each].names, said, particular))
        by_area = bool(particular) and all(
            any(particular <= area for area in terms[each].areas) for each in devices
        )
        if not several:
            prefer(lambda each: bool(particular) and _fullest(terms[each].names, said))
            prefer(lambda each: bool(said & terms[each].heads))
        if not by_area:
            prefer(lambda each: each.areas[:1] == (here,))
        if "both" in clause.roles:
            return devices if len(devices) == 2 else None
        one_area = len({each.areas[:1] for each in devices}) == 1
        located = by_area or (not particular and devices[0].areas[:1] == (here,))
        # People say "the light" of all the lights in a room.
        together = several or (located and {each.kind for each in devices} <= {"light", "cover"})
        return devices if len(devices) == 1 or (one_area and together) else None


def _terms_of(device: Device, lexicon: Lexicon) -> _Terms:
    names = [lexicon.name(name) for name in device.names]
    name_terms = [frozenset(word.term for word in name) for name in names]
    areas = [lexicon.name(area) for area in device.areas]
    area_terms = [frozenset(word.term for word in area) for area in areas]
    named = frozenset().union(*name_terms)
    of_kind = KIND_NOUNS.get(device.kind, set()) - {_RULED_OUT.get(term) for term in named}
    # A name ends with its head, except that a "kettle plug" is the kettle.
    heads = (
        [word.term for word in name if word.term != "switch" and word.number is None][-1:] for name in names
    )
    own = named.union(of_kind, *area_terms)
    spellings = frozenset(word.text for phrase in names + areas for word in phrase)
    every = own.union(*(_IMPLIED.get(term, ()) for term in own))
    return _Terms(name_terms, area_terms, frozenset(of_kind).union(*heads), spellings, every)


def _fullest(phrases: list[frozenset[str]], said: set[str], counted: Collection[str] | None = None) -> int:
    """The most terms, or `counted` terms, in one of the phrases that was said in full."""
    said_in_full = (each for each in phrases if each <= said)
    return max(
        (len(each if counted is None else each.intersection(counted)) for each in said_in_full), default=0
    )
