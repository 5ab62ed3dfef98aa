"""Follows a conversation with a home's assistant, and says what its last turn asks of which devices."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

from edge.text.chat.messages import Messages
from edge.text.focus.clauses import Clause, clauses_of
from edge.text.focus.devices import GENERAL_NOUNS, Device, DeviceIndex, Match
from edge.text.focus.lexicon import lexicon_for
from edge.text.focus.spelling import words_of

Outcome = Literal[
    "act",
    "guess",  # the words name devices, but not what to do with them
    "read",
    "no such device",
    "unclear device",
    "unsupported action",
    "not now",
    "negation",
    "no command",
]
Suits = Callable[[Device, Clause], bool]  # whether the device can do what the clause says

MAX_WORDS = 100  # a longer message is no voice command, and would be slow to spell-check
_TURNS = 4  # how far back "it" can reach
_FLOORS = {"upstairs", "downstairs", "floor_number"}
_NEED_A_TARGET = ("", "on", "off", "open", "close", "start", "stop", "up", "down")

_index = lru_cache(maxsize=4)(DeviceIndex)  # a client sends the same home every time


@dataclass(frozen=True)
class Command:
    outcome: Outcome
    clause: Clause
    devices: list[Device] = field(default_factory=list)
    area: str | None = None  # where a vacuum cleaner is to go
    floor: str | None = None  # as the user said it; only the client knows its floors


class Dialogue:
    def __init__(self, devices: tuple[Device, ...], here: str | None, suits: Suits) -> None:
        """`here` is the area in which the user speaks."""
        self._devices, self._here, self._suits = devices, here, suits
        self._names = {tuple(words_of(name)) for each in devices for name in (*each.names, *each.areas)}
        self._topic: list[Device] = []  # what "it" stands for
        self._last: Command | None = None
        self.replies: dict[str, str] = {}  # by outcome, in the language of the last turn

    def commands(self, messages: Messages) -> list[Command]:
        """Those of the last message from the user."""
        commands: list[Command] = []
        for at in [at for at, each in enumerate(messages) if each["role"] == "user"][-_TURNS:]:
            before = messages[at - 1] if at else {}
            commands = self._turn(
                messages[at]["content"], before["content"] if before.get("role") == "assistant" else ""
            )
        return commands

    def _turn(self, text: str, question: str = "") -> list[Command]:
        """`question` is what the assistant said just before."""
        if len(words_of(text)) > MAX_WORDS:
            self._topic, self._last = [], None
            return [Command("no command", Clause())]
        lexicon = lexicon_for(text)
        self.replies = lexicon.replies
        words = lexicon.sentence(text, sorted(self._names))
        roles = {word.role for word in words}
        if "yes" in roles and roles <= {"yes", "filler", "comma", "end"} and question:
            return [each for each in self._turn(question) if "offer" in each.clause.roles] or self._turn(text)
        index, clauses = _index(self._devices, lexicon), clauses_of(words)
        if not roles - {"", "end", "comma"} and sum(word.unknown for word in words) > 1:
            clauses = self._in_unknown_language(clauses, index)
        commands = [self._command(clause, index) for clause in _completed(clauses, self._last, index)]
        if roles & {"condition", "later"} and not clauses[0].free_text:
            commands = [replace(each, outcome="not now") if _acts(each) else each for each in commands]
        commands = _without_refused(commands) or [Command("no command", Clause())]
        self._last = commands[-1]
        return commands

    def _in_unknown_language(self, clauses: list[Clause], index: DeviceIndex) -> list[Clause]:
        """A device that is named in full is left to the model."""
        if len(clauses) != 1 or clauses[0].action:
            return clauses
        nouns = tuple(noun for noun in clauses[0].nouns if noun.noun)
        named = any(index.is_named(each, nouns) for each in index.fitting(nouns))
        return [replace(clauses[0], nouns=nouns, unknown_verb=True)] if named else clauses

    def _command(self, clause: Clause, index: DeviceIndex) -> Command:
        if clause.mood == "command" and clause.mentions("timer") and not index.fitting(clause.nouns):
            return Command("act", clause)
        if clause.mood == "command" or (clause.mood == "statement" and "complaint" in clause.roles):
            command = self._order(clause, index)
        else:
            nouns = [noun for noun in clause.nouns if noun.noun or clause.mood == "exception"]
            devices = index.fitting(nouns) if nouns else self._topic if "pronoun" in clause.roles else []
            refused = clause.mood == "negation" and devices and not clause.roles & {"statement", "auxiliary"}
            outcome: Outcome = (
                "read" if clause.mood == "question" else "negation" if refused else "no command"
            )
            command = Command(outcome, clause, devices)
        if clause.nouns or command.devices:
            self._topic = command.devices if command.outcome != "unclear device" else []
        return command

    def _order(self, clause: Clause, index: DeviceIndex) -> Command:
        nouns = clause.nouns
        fitting = index.fitting(nouns)
        if not nouns and not self._topic and clause.action in _NEED_A_TARGET and "all" not in clause.roles:
            return Command("unclear device" if clause.action else "no command", clause)
        suited = [each for each in fitting if self._suits(each, clause)]
        if not suited:
            # Only a known word for a thing tells "turn on the sauna" from "draw up a plan".
            about_devices = _is_explicit(clause) and any(noun.noun or noun.thing for noun in nouns)
            missing: Outcome = "unsupported action" if fitting else "no such device"
            return self._elsewhere(clause, index) or Command(
                missing if about_devices else "no command", clause
            )
        match = index.choose(suited, clause, self._here, self._topic)
        if not nouns and clause.action in _NEED_A_TARGET and not set(match.devices) <= set(self._topic):
            match = Match([], certain=False)
        if not match.devices or not match.certain:
            return Command("unclear device" if _is_explicit(clause) else "no command", clause, match.devices)
        if not clause.says_what_to_do and not all(index.is_named(each, nouns) for each in match.devices):
            return Command("no command", clause)
        return Command(
            "guess" if clause.unknown_verb and not _is_explicit(clause) else "act", clause, match.devices
        )

    def _elsewhere(self, clause: Clause, index: DeviceIndex) -> Command | None:
        """A command that names a place which is not the device's own area: a room to clean, or a floor."""
        general = tuple(noun for noun in clause.nouns if noun.term in GENERAL_NOUNS)
        others = [noun for noun in clause.nouns if noun.term not in GENERAL_NOUNS]
        if len(others) == 1 and others[0].term in _FLOORS and any(noun.plural for noun in general):
            devices = [each for each in index.fitting(general) if self._suits(each, clause)]
            return Command("act", clause, devices, floor=others[0].text) if devices else None
        for cut in range(len(others)):  # the cleaner's name may come first
            cleaners = [each for each in index.fitting([*general, *others[:cut]]) if each.kind == "vacuum"]
            if (
                len(cleaners) == 1
                and clause.action in ("clean", "start")
                and (area := index.area_named(others[cut:]))
            ):
                return (
                    Command("act", clause, cleaners, area=area)
                    if general or cut or clause.action == "clean"
                    else None
                )
        return None


def _is_explicit(clause: Clause) -> bool:
    return replace(clause, unknown_verb=False).says_what_to_do


def _acts(command: Command) -> bool:
    return command.outcome in ("act", "guess")


def _completed(clauses: list[Clause], last: Command | None, index: DeviceIndex) -> list[Clause]:
    """Fills in what a clause leaves out, from its neighbour or from the turn before."""
    if len(clauses) == 1 and last and clauses[0].mood == "command" and not clauses[0].says_what_to_do:
        [clause] = clauses
        if last.outcome == "unclear device":  # the answer to "which one?"
            return [replace(clause.with_action_of(last.clause), nouns=last.clause.nouns + clause.nouns)]
        if "also" in clause.roles and _acts(last):
            return [_with_kind_of(clause.with_action_of(last.clause), last.clause, index)]
    result = []
    for at, clause in enumerate(clauses):  # "the kitchen and hall lights", "all lights but not the hall"
        neighbour = clauses[at + 1 : at + 2] or clauses[at - 1 : at]
        result.append(_with_kind_of(clause, neighbour[0], index) if neighbour else clause)
    return result


def _with_kind_of(clause: Clause, other: Clause, index: DeviceIndex) -> Clause:
    if clause.action != other.action or not index.area_named(clause.nouns):
        return clause
    return replace(
        clause, nouns=clause.nouns + tuple(noun for noun in other.nouns if noun.term in GENERAL_NOUNS)
    )


def _without_refused(commands: list[Command]) -> list[Command]:
    """Takes out what a later clause excepts or takes back. An exception that can't be placed stops it all."""
    result: list[Command] = []
    for command in commands:
        clause = command.clause
        bare = (
            clause.mood == "negation" and not clause.nouns and not clause.roles & {"statement", "auxiliary"}
        )
        if bare or (clause.mood == "exception" and not command.devices):
            result = []
        elif clause.mood in ("negation", "exception") and "statement" not in clause.roles:
            kept = ([each for each in earlier.devices if each not in command.devices] for earlier in result)
            result = [
                replace(old, devices=left)
                for old, left in zip(result, kept, strict=True)
                if left and not old.floor
            ]
        result.append(command)
    explicit = [each for each in result if _acts(each) and each.clause.mood != "statement"]
    return [each for each in result if not (explicit and each.clause.mood == "statement")]
