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
    "light": {"light", "brightness", "colour", "colour_temperature", "everything"},
    "switch": {"switch", "everything"},
    "fan": {"fan", "speed", "everything"},
    "cover": {"position", "blind"},
    "lock": {"lock", "door"},
    "valve": {"valve", "position", "water"},
    "media_player": {"music", "volume", "speaker", "everything"},
    "climate": {"thermostat", "temperature"},
    "humidifier": {"humidifier", "humidity"},
    "weather": {"weather", "temperature", "humidity", "outside"},
    "vacuum": {"vacuum"},
    "lawn_mower": {"mower", "garden"},
    "todo": {"list"},
    "scene": {"scene"},
    "script": {"script", "scene"},
}
GENERAL_NOUNS = frozenset().union(*KIND_NOUNS.values()) - {"outside", "garden"}
# A noun in a name or an area that brings others with it, and one that rules out a noun of the device's kind.
_IMPLIED = {
    "entry": {"front"},
    "garden": {"outside"},
    "front_garden": {"outside", "garden", "front"},
    "patio": {"outside"},
    "porch": {"outside"},
    "sprinkler": {"water"},
    "coffee": {"machine"},
    "light": {"brightness"},
}
_RULED_OUT = {"tv": "speaker", "door": "blind", "garage": "blind", "gate": "blind", "awning": "blind"}


@dataclass(frozen=True, eq=False)
class Device:
    names: tuple[str, ...]  # its name, and then its aliases
    kind: str
    areas: tuple[str, ...] = ()  # likewise


class _Terms(NamedTuple):
    names: list[frozenset[str]]
    areas: list[frozenset[str]]
    spellings: frozenset[str]  # of the words in its names, where "lamp" is not "light"
    all: frozenset[str]


class Match(NamedTuple):
    devices: list[Device]
    certain: bool = True  # if not, the user meant only one of them


class DeviceIndex:
    def __init__(self, devices: Sequence[Device], lexicon: Lexicon) -> None:
        self._terms = {device: _terms_of(device, lexicon) for device in devices}

    def fitting(self, nouns: Iterable[Word]) -> list[Device]:
        wanted = {noun.term for noun in nouns}
        return [device for device, terms in self._terms.items() if wanted <= terms.all]

    def area_named(self, nouns: Iterable[Word]) -> str | None:
        wanted = {noun.term for noun in nouns}
        return next((each.areas[0] for each, terms in self._terms.items() if wanted in terms.areas), None)

    def is_named(self, device: Device, nouns: Iterable[Word]) -> bool:
        """Whether one of its names is there in full."""
        return self._longest(self._terms[device].names, {noun.term for noun in nouns}) > 0

    def choose(self, devices: list[Device], clause: Clause, here: str | None, before: list[Device]) -> Match:
        """Which of these devices are meant. `here` is the user's area, and `before` the last topic."""
        said, terms = {noun.term for noun in clause.nouns}, self._terms
        particular = said - GENERAL_NOUNS
        if "all" in clause.roles:
            return Match(devices)
        refers_back = "pronoun" in clause.roles or not any(noun.plural for noun in clause.nouns)
        if not particular and refers_back and (earlier := [each for each in devices if each in before]):
            return Match(earlier)
        if "pronoun" in clause.roles and not said:
            return Match([])

        # The fuller the name or the area that was said, the better.
        devices = _best(
            devices, lambda each: self._longest(terms[each].areas + terms[each].names, said, particular)
        )
        several = (
            any(noun.plural and noun.term in GENERAL_NOUNS for noun in clause.nouns) or "everything" in said
        )
        whole_area = bool(particular) and all(
            any(particular <= area for area in terms[each].areas) for each in devices
        )
        if whole_area and not said & GENERAL_NOUNS:  # "turn on the kitchen"
            devices = _best(devices, lambda each: each.kind == "light")
        elif not several:
            devices = _best(devices, lambda each: bool(particular) and self._longest(terms[each].names, said))
            spelt = {noun.text for noun in clause.nouns if noun.term in GENERAL_NOUNS} - {"light"}
            devices = _best(devices, lambda each: len(spelt & terms[each].spellings))
        if not whole_area:
            devices = _best(devices, lambda each: each.areas[:1] == (here,))
        one_area = len({each.areas[:1] for each in devices}) == 1
        located = whole_area or (devices[0].areas[:1] == (here,) and not particular)
        # People say "the light" of all the lights in a room.
        together = several or (located and {each.kind for each in devices} <= {"light", "cover"})
        return Match(devices, certain=len(devices) == 1 or (one_area and together))

    @staticmethod
    def _longest(
        phrases: list[frozenset[str]], said: set[str], counted: Collection[str] | None = None
    ) -> int:
        """The most terms, or `counted` terms, in one of the phrases that was said in full."""
        return max((len(each.intersection(counted or each)) for each in phrases if each <= said), default=0)


def _terms_of(device: Device, lexicon: Lexicon) -> _Terms:
    names = [lexicon.name(name) for name in device.names]
    name_terms = [frozenset(word.term for word in name) for name in names]
    area_terms = [frozenset(word.term for word in lexicon.name(area)) for area in device.areas]
    named = frozenset().union(*name_terms)
    own = named.union(*area_terms)
    of_kind = KIND_NOUNS.get(device.kind, set()) - {_RULED_OUT.get(term) for term in named}
    spellings = frozenset(word.text for name in names for word in name)
    return _Terms(
        name_terms, area_terms, spellings, own.union(of_kind, *(_IMPLIED.get(term, ()) for term in own))
    )


def _best(devices: list[Device], score: Callable[[Device], int]) -> list[Device]:
    most = max(map(score, devices))
    return [device for device in devices if score(device) == most]
