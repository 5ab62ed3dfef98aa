"""Follows a conversation with a home's assistant: what a clause takes from those before it, or takes back."""

from dataclasses import replace
from functools import lru_cache

from edge.text.chat.messages import Messages
from edge.text.focus.clauses import Clause, clauses_of
from edge.text.focus.commands import Command, Setting, Suits
from edge.text.focus.devices import GENERAL_NOUNS, Device, DeviceIndex
from edge.text.focus.lexicon import lexicon_for
from edge.text.focus.spelling import words_of

LONGEST_COMMAND = 400  # characters; a longer message is no voice command, and would be slow to spell-check
_TURNS = 4  # how far back "it" can reach
_NOTHING = Command("no command", Clause())

_index = lru_cache(maxsize=4)(DeviceIndex)  # a client sends the same home every time


class Dialogue:
    def __init__(self, devices: tuple[Device, ...], here: str | None, suits: Suits) -> None:
        """`here` is the area in which the user speaks."""
        self._devices, self._here, self._suits = devices, here, suits
        names = {name for each in devices for name in each.names + each.areas}
        self._names = tuple(sorted(tuple(words_of(name)) for name in names))
        self._topic: list[Device] = []
        self._last = _NOTHING
        self.replies = lexicon_for("").replies  # by outcome, in the language of the last turn

    def commands(self, messages: Messages) -> list[Command]:
        """Those of the last message from the user. There is at least one."""
        commands = [_NOTHING]
        for at in [at for at, each in enumerate(messages) if each["role"] == "user"][-_TURNS:]:
            before = messages[at - 1]["content"] if at and messages[at - 1]["role"] == "assistant" else ""
            commands = self._turn(messages[at]["content"], before) or [_NOTHING]
            self._last = commands[-1]
        return commands

    def _turn(self, text: str, question: str = "") -> list[Command]:
        """`question` is what the assistant said just before."""
        if len(text) > LONGEST_COMMAND:
            self._topic = []
            return []
        lexicon = lexicon_for(text)
        self.replies = lexicon.replies
        words = lexicon.sentence(text, self._names)
        roles = {word.role for word in words}
        if question and "yes" in roles and roles <= {"yes", "filler", "comma", "end"}:
            return [each for each in self._turn(question) if "offer" in each.clause.roles]
        index, commands = _index(self._devices, lexicon), list[Command]()
        for clause in _completed(clauses_of(words), self._last, index):
            commands.append(command := Setting(index, self._suits, self._here, self._topic).command(clause))
            if clause.nouns or command.devices:
                # After "which lights are on?", only the answer says what "it" is.
                is_survey = (
                    clause.mood == "question" and clause.terms <= GENERAL_NOUNS and len(command.devices) > 1
                )
                self._topic = [] if is_survey else command.devices
        commands = _without_refused(commands)
        if acts := [each for each in commands if each.outcome == "command"]:
            self._topic = list(dict.fromkeys(device for each in acts for device in each.devices))
        if len(acts) > 1 and any(each.clause.delayed for each in acts):  # it may be meant for them all
            return [replace(each, outcome="not now") for each in acts]
        return commands


def _completed(clauses: list[Clause], last: Command, index: DeviceIndex) -> list[Clause]:
    """Fills in what a clause leaves out, from the others or from the turn before."""
    if len(clauses) == 1 and clauses[0].mood == "command" and not clauses[0].change:
        [clause] = clauses
        if last.outcome == "unclear device":  # the answer to "which one?"
            roles = (last.clause.roles | clause.roles) - {"pronoun"}
            return [replace(last.clause, nouns=last.clause.nouns + clause.nouns, roles=roles)]
        if last.outcome == "command" and clause.roles & {"also", "and"}:
            clause = replace(last.clause, nouns=clause.nouns, roles=clause.roles)
            return [_with_kind_of(clause, last.clause, index)]

    result = []
    for at, clause in enumerate(clauses):
        before, after = clauses[:at][::-1], clauses[at + 1 :]
        if not clause.change:  # "turn on the fan and the lamp", "the fan and the lamp on"
            givers = (each for each in before + after if each.mood == "command" and each.change)
            clause = replace(clause, change=next(givers, clause).change)
        if after and not after[0].change and "in" in after[0].roles and clause.terms <= GENERAL_NOUNS:
            place = tuple(noun for noun in after[0].nouns if noun.term not in GENERAL_NOUNS)
            if index.area_named(place):  # "the lights and the fan in the bedroom"
                clause = replace(clause, nouns=clause.nouns + place)
        for neighbour in (after or before)[:1]:
            if not (neighbour.change and neighbour.change != clause.change):
                clause = _with_kind_of(clause, neighbour, index)
        result.append(clause)
    return result


def _with_kind_of(clause: Clause, other: Clause, index: DeviceIndex) -> Clause:
    """For a clause that is only an area: "the kitchen and hall lights", "all lights but not the hall"."""
    if not index.area_named(clause.nouns):
        return clause
    return replace(
        clause, nouns=clause.nouns + tuple(each for each in other.nouns if each.term in GENERAL_NOUNS)
    )


def _without_refused(commands: list[Command]) -> list[Command]:
    """Takes out what a later clause excepts or takes back. An exception that can't be placed stops it all."""
    result: list[Command] = []
    for command in commands:
        clause = command.clause
        is_remark = clause.roles & {"statement", "auxiliary"}  # "because I can't see"
        denies = clause.mood == "exception" or (clause.mood == "negation" and not is_remark)
        cancels = clause.change.action == "cancel" and not clause.nouns
        if cancels or (denies and not command.devices and (clause.mood == "exception" or not clause.nouns)):
            result = []
        elif denies:
            left = [
                replace(old, devices=[d for d in old.devices if d not in command.devices]) for old in result
            ]
            result = [each for each in left if each.devices and not each.floor]
        result.append(command)
    # "It's too dark, open the blinds" asks for nothing more.
    explicit = any(each.outcome == "command" and each.clause.mood == "command" for each in result)
    return [each for each in result if not (explicit and each.clause.mood == "statement")]
