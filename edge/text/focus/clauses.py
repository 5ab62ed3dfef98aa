"""Splits what a user said into clauses, each with its mood, its action, its values and its target's nouns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from edge.text.focus.lexicon import Word
from edge.text.focus.quantities import with_quantities

Mood = Literal["command", "question", "statement", "negation", "exception"]

_SEPARATORS = ("end", "comma", "and", "or", "then", "except")
_POLITE = ("filler", "request", "offer", "also", "here", "yes")
_PREPOSITIONS = ("in", "at", "to", "from")
_WEAK_VERBS = ("on", "off", "start", "play", "open", "close")  # "start cleaning", "schließe die Tür ab"
_TAKE_NO_VALUE = ("on", "off", "lock", "unlock", "start")  # so a bare number after them is part of a name
_WITH_FREE_TEXT = ("add", "remove", "complete", "play")
_NO_WORD = Word("")


class Change(NamedTuple):
    """What is to be done. It is false if nothing was said of that."""

    action: str = ""
    value: float | None = None
    unit: str = ""
    colour: str = ""
    kelvin: float | None = None
    absolute: bool = False  # the value is the level to reach, even after "up" or "down"

    def __bool__(self) -> bool:
        return bool(self.action or self.colour or self.kelvin or self.value is not None)


@dataclass(frozen=True)
class Clause:
    mood: Mood = "command"
    change: Change = Change()  # noqa: RUF009 - it is immutable
    nouns: tuple[Word, ...] = ()  # what its target must answer to, unknown words included
    roles: frozenset[str] = frozenset()  # of its other words
    seconds: float = 0  # a length of time
    delayed: bool = False  # that is the time until it should happen
    free_text: bool = False  # it has words of the user's own, such as an item for a list

    @property
    def terms(self) -> set[str]:
        return {noun.term for noun in self.nouns}


def clauses_of(sentence: Sequence[Word]) -> list[Clause]:
    words = with_quantities(sentence)
    if whole := _with_free_text(words):
        return [whole]
    roles = {word.role for word in words}
    clauses: list[Clause] = []
    for separator, part, asked in _parts(words):
        clause = _clause(part, asked)
        # A condition or a time holds for all that was said.
        clause = replace(clause, roles=clause.roles | roles & {"later", "condition"} | {separator})
        # In "don't open the door and the gate", the second clause has the first one's mood.
        continues = separator in ("and", "or") if clause.change else bool(clause.nouns)
        if separator == "except":
            clause = replace(clause, mood="exception")
        elif clause.mood == "command" and clauses and continues and clauses[-1].mood != "command":
            clause = replace(clause, mood=clauses[-1].mood)
        elif clause.mood == "command" and "or" in roles:  # "kettle on or off"
            clause = replace(clause, mood="question")
        if clause.nouns or clause.change or clause.mood != "command" or clause.roles & {"all", "both"}:
            clauses.append(clause)
    return clauses


def _parts(words: Sequence[Word]) -> Iterator[tuple[str, list[Word], bool]]:
    """Each clause's words, with the separator before it and whether its sentence ends in a question mark."""
    separator, part = "", list[Word]()
    for at, word in enumerate([*words, Word(".", "end")]):
        following = words[at + 1].role if at + 1 < len(words) else ""
        if word.role == "comma" and (following in _PREPOSITIONS or (part and part[0].role == "in")):
            continue  # "in the kitchen, turn on the light"
        if word.role not in _SEPARATORS:
            part.append(word)
            continue
        if part:
            yield separator, part, next((w.text for w in words[at:] if w.role == "end"), "") == "?"
        separator, part = word.role if part or word.role != "comma" else separator, []


def _clause(part: list[Word], asked: bool) -> Clause:
    roles = {word.role for word in part}
    words = [word for word in part if word.role not in _POLITE]
    action, numbers = _action(words), [word for word in words if word.number is not None]
    change, nouns, seconds, delayed = Change(action), [], 0.0, False
    padded = [_NO_WORD, *words, _NO_WORD]
    for at, (before, word, after) in enumerate(zip(padded, words, padded[2:], strict=False)):
        if word.seconds:
            seconds, delayed = word.seconds, before.role == "in"
        elif before.role == "from" and (word.colour or word.number is not None):
            continue  # "from 18 to 21"
        elif word.colour:
            change = change._replace(colour=word.colour)
        elif word.unit == "kelvin" and word.number:
            change = change._replace(kelvin=word.number)
        elif word.number is not None:
            if before.role == "at" and not word.unit and (action or len(numbers) > 1):  # "at seven"
                roles.add("later")
            elif _is_value(before, word, after, action):
                absolute = before.role in ("to", "at") or (word.text.isalpha() and word.role == "fraction")
                change = change._replace(value=word.number, unit=word.unit, absolute=absolute)
            else:
                nouns.append(word)
        is_verb = word.role == "verb" and not at  # "switch" is a noun too
        if (word.noun and not is_verb) or (word.unknown and not _can_be_ignored(words, at)):
            nouns.append(word)
    if "extreme" in roles and action in ("up", "down") and change.value is None:
        change = change._replace(value=100 if action == "up" else 1, unit="percent", absolute=True)
    return Clause(_mood(words, roles, asked), change, tuple(nouns), frozenset(roles), seconds, delayed)


def _is_value(before: Word, number: Word, after: Word, action: str) -> bool:
    """Whether a number is a level, and not part of a name as in "bedroom 2"."""
    marked = number.unit or before.role in _PREPOSITIONS or before.action
    return bool(marked) or (after is _NO_WORD and action not in _TAKE_NO_VALUE)


def _can_be_ignored(words: list[Word], at: int) -> bool:
    """An unknown word is a verb in "pop the kettle on", and a purpose in "open the blinds for the cat"."""
    if at:
        return not words[at].thing and any(word.role == "for" for word in words[:at])
    says_the_rest = any(word.role == "particle" or word.number is not None or word.colour for word in words)
    has_object = len(words) > 1 and words[1].role in ("article", "pronoun", "all", "particle")
    return says_the_rest and has_object and not words[0].text.endswith(("ed", "ing")) and len(words) > 2


def _mood(words: list[Word], roles: set[str], asked: bool) -> Mood:
    first = words[0] if words else _NO_WORD
    if "question" in roles or (first.role == "auxiliary" and "negation" not in roles):
        return "question"
    if "negation" in roles:
        return "negation"
    is_verb = first.action and not first.text.endswith("ed") and not (first.noun and "particle" in roles)
    imperative = is_verb or first.role == "verb" or roles & {"request", "offer"}
    if asked and not imperative:
        return "question"
    reports = "state" in roles and not imperative  # "front door unlocked"
    return "statement" if reports or roles & {"auxiliary", "statement", "complaint"} else "command"


def _action(words: list[Word]) -> str:
    """A verb decides, or else the first particle: "close up the blinds", "turn on the light out there"."""
    verbs = [word.action for word in words if word.action and word.role not in ("particle", "noun_too")]
    particles = [
        word.action
        for before, word, after in zip([_NO_WORD, *words], words, [*words[1:], _NO_WORD], strict=False)
        # In "the volume on the TV", "on" is a preposition.
        if word.role == "particle" and not (before.noun and (after.noun or after.role == "article"))
    ]
    if not verbs and not particles and words and words[0].role == "noun_too":  # "lock the door"
        return words[0].action
    if {"open", "close"} <= {*verbs, *particles}:
        return ""
    return next(iter([verb for verb in verbs if verb not in _WEAK_VERBS] or verbs or particles), "")


def _with_free_text(sentence: Sequence[Word]) -> Clause | None:
    """A clause of a verb, any words at all, and perhaps a preposition and a target: "add oil to my list"."""
    words = [word for word in sentence if word.role not in (*_POLITE, "end", "comma")]
    if not words or not (words[0].action in _WITH_FREE_TEXT or words[0].role == "verb"):
        return None
    listed = [at for at, word in enumerate(words) if word.noun in ("list", "shopping")]
    starts = [at for at, word in enumerate(words) if at and word.role in (*_PREPOSITIONS, "particle")]
    start = max((at for at in starts if not listed or at < listed[-1]), default=len(words))
    text, target = words[1:start], _clause(words[start + 1 :], asked=False)
    action = next((w.action for w in [words[0], *words[start - 1 :]] if w.action in _WITH_FREE_TEXT), "")
    if not action and listed and start < len(words):  # "take it off the list"
        action = "remove" if words[start].action == "off" or words[start].role == "from" else "add"
    if action == "play":
        fits = any(word.unknown for word in text) and not any(word.role in _SEPARATORS for word in text)
    else:
        fits = bool(action and text and target.nouns) and "timer" not in target.terms
    if not fits or target.mood != "command":
        return None
    return Clause(change=Change(action), nouns=target.nouns, roles=target.roles, free_text=True)
