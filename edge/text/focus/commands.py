"""Says what one clause asks of which devices."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from edge.text.focus.clauses import Clause
from edge.text.focus.devices import GENERAL_NOUNS, Device, DeviceIndex

Outcome = Literal[
    "command",
    "question",
    "no such device",
    "unclear device",
    "unclear action",
    "unsupported action",
    "not now",
    "negation",
    "no command",
]
Suits = Callable[[Device, Clause], bool]  # whether the device can do what the clause says

_FLOORS = {"upstairs", "downstairs", "floor_number"}
_SAY_THEIR_KIND = ("pause", "resume", "play", "next", "previous", "mute", "unmute", "lock", "clean")
_READINGS = {"weather", "temperature", "humidity"}  # to name one is to ask for it
_FOR_THE_MUSIC = ("stop", "up", "down")  # what these are about when nothing else has been


@dataclass(frozen=True)
class Command:
    outcome: Outcome
    clause: Clause
    devices: list[Device] = field(default_factory=list)  # none for a timer
    area: str | None = None  # where a vacuum cleaner is to go
    floor: str | None = None  # as the user said it; only the client knows its floors


@dataclass(frozen=True)
class Setting:
    """What a clause is understood against."""

    index: DeviceIndex
    suits: Suits
    here: str | None  # the area in which the user speaks
    topic: list[Device]  # what "it" stands for

    def command(self, clause: Clause) -> Command:
        if clause.mood == "command":
            command = self._order(clause)
            postponed = clause.roles & {"later", "condition"} and command.outcome != "no command"
            return replace(command, outcome="not now") if postponed and clause.change else command
        if clause.mood == "statement" and "complaint" in clause.roles and "outside" not in clause.terms:
            command = self.command(replace(clause, mood="command"))
            if command.outcome in ("command", "unclear device"):
                return replace(command, clause=clause)
        nouns = [noun for noun in clause.nouns if noun.noun or clause.mood == "exception"]
        devices = self.index.fitting(nouns) if nouns else self.topic if "pronoun" in clause.roles else []
        if clause.mood == "question":
            return Command("question", clause, devices)
        refuses = clause.mood == "negation" and devices and not clause.roles & {"statement", "auxiliary"}
        return Command("negation" if refuses else "no command", clause, devices)

    def _order(self, clause: Clause) -> Command:
        fitting = self.index.fitting(clause.nouns)
        suited = [each for each in fitting if self.suits(each, clause) and self.index.is_meant(each, clause)]
        if not clause.nouns:
            return self._without_nouns(clause, suited)
        if not suited:
            return self._on_a_floor(clause) or self._in_a_room(clause) or self._unsuited(clause, fitting)
        if not clause.change:  # a scene's name alone, if that is more than a word
            named = [each for each in suited if self.index.is_named(each, clause)]
            is_clear = len(named) == 1 and (len(clause.nouns) > 1 or "verb" in clause.roles)
            return Command("command", clause, named) if is_clear else Command("no command", clause)
        is_general = clause.terms <= GENERAL_NOUNS and "all" not in clause.roles
        earlier = [each for each in suited if each in self.topic] if is_general else []
        chosen = self.index.choose(suited, clause, self.here)
        # "Dim it" and "louder" go on with the last device, and "the light" is this room's if it has one.
        only_verbs = all(noun.action and noun.role != "noun_too" for noun in clause.nouns)
        if earlier and ("pronoun" in clause.roles or only_verbs or not chosen):
            chosen = earlier
        return Command("command", clause, chosen) if chosen else Command("unclear device", clause)

    def _without_nouns(self, clause: Clause, suited: list[Device]) -> Command:
        action, refers = clause.change.action, bool(clause.roles & {"pronoun", "both"})
        says_kind = action in _SAY_THEIR_KIND or (clause.free_text and action == "play")
        if not (
            clause.change and (refers or says_kind or ("verb" in clause.roles and action) or action == "stop")
        ):
            return Command("no command", clause)
        if earlier := [each for each in suited if each in self.topic]:
            return Command("command", clause, earlier)
        if action in _FOR_THE_MUSIC and not self.topic:
            suited, says_kind = [each for each in suited if each.kind == "media_player"], True
        chosen = self.index.choose(suited, clause, self.here) if says_kind else None
        if chosen:
            return Command("command", clause, chosen)
        return Command("unclear device" if suited else "no command", clause)

    def _unsuited(self, clause: Clause, fitting: list[Device]) -> Command:
        if "timer" in clause.terms:
            return Command("command", clause)
        if not clause.change and clause.terms & _READINGS:
            return Command("question", clause, fitting)
        if not clause.change:  # the model would claim to have done something with it
            known = self.index.fitting(noun for noun in clause.nouns if noun.noun)
            named = [each for each in known if self.index.is_named(each, clause)]
            return Command("unclear action" if named else "no command", clause, named)
        # Only a known word for a thing tells "turn on the sauna" from "draw up a budget".
        if not any(noun.thing or (noun.noun and not noun.action) for noun in clause.nouns):
            return Command("no command", clause)
        meant = any(self.index.is_meant(each, clause) for each in fitting)
        return Command("unsupported action" if meant else "no such device", clause)

    def _on_a_floor(self, clause: Clause) -> Command | None:
        general = [noun for noun in clause.nouns if noun.term in GENERAL_NOUNS]
        others = [noun for noun in clause.nouns if noun not in general]
        if len(others) != 1 or others[0].term not in _FLOORS or not any(noun.plural for noun in general):
            return None
        devices = [each for each in self.index.fitting(general) if self.suits(each, clause)]
        return Command("command", clause, devices, floor=others[0].text) if devices else None

    def _in_a_room(self, clause: Clause) -> Command | None:
        """A vacuum cleaner is sent to an area that is not its own."""
        if clause.change.action != "clean" and not (
            clause.change.action == "start" and "vacuum" in clause.terms
        ):
            return None
        nouns = [noun for noun in clause.nouns if noun.term != "vacuum"]
        for cut in range(len(nouns)):  # the cleaner's name may come first
            cleaners = [each for each in self.index.fitting(nouns[:cut]) if each.kind == "vacuum"]
            if len(cleaners) == 1 and (area := self.index.area_named(nouns[cut:])):
                return Command("command", clause, cleaners, area=area)
        return None
