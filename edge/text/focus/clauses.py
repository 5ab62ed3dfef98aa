"""Splits what a user said into clauses, each with its mood, its action, its value and its target's nouns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from edge.text.focus.lexicon import Word

Mood = Literal["command", "question", "statement", "negation", "exception"]

TIME_UNITS = ("hours", "minutes", "seconds")
_SEPARATORS = ("end", "comma", "and", "then", "except")
_POLITE = ("filler", "request", "offer")
_PREPOSITIONS = ("in", "to", "by")
# These yield to any other action: "skip a song on the radio", "start cleaning", "schließe die Tür ab".
_WEAK_ACTIONS = ("on", "start", "play", "open", "close")
_TAKE_NO_VALUE = ("on", "off", "lock", "unlock", "start")  # so a bare number after them is part of a name
_WITH_FREE_TEXT = ("add", "remove", "complete", "play")


@dataclass(frozen=True)
class Clause:
    mood: Mood = "command"
    action: str = ""
    nouns: tuple[Word, ...] = ()  # what its target must answer to, unknown words included
    roles: frozenset[str] = frozenset()  # of its other words
    value: float | None = None
    colour: str = ""
    duration: dict[str, float] = field(default_factory=dict)  # by unit
    free_text: bool = False  # it has words of the user's own, such as an item for a list
    unknown_verb: bool = False

    @property
    def says_what_to_do(self) -> bool:
        return bool(self.action or self.colour or self.value is not None or self.unknown_verb)

    def mentions(self, noun: str) -> bool:
        return any(each.noun == noun for each in self.nouns)

    def with_action_of(self, other: "Clause") -> "Clause":
        return replace(self, action=other.action, value=other.value, colour=other.colour)


def clauses_of(words: Sequence[Word]) -> list[Clause]:
    if whole := _with_free_text(words):
        return [whole]
    clauses: list[Clause] = []
    for separator, part, asked in _parts(words):
        clause = _clause(part, asked)
        # In "don't open the door and the gate", the second clause has the first one's mood.
        continues = separator == "and" if clause.says_what_to_do else bool(clause.nouns)
        if separator == "except":
            clause = replace(clause, mood="exception")
        elif clauses and clause.mood == "command" and continues:
            clause = replace(clause, mood=clauses[-1].mood)
        if clause.nouns or clause.says_what_to_do or clause.mood != "command" or "yes" in clause.roles:
            clauses.append(clause)
    return _with_shared_actions(clauses)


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
        separator, part = word.role if part or word.role == "except" else separator, []


def _clause(words: list[Word], asked: bool) -> Clause:
    roles = frozenset(word.role for word in words)
    words = _with_whole_numbers([word for word in words if word.role not in _POLITE])
    action = _action(words)
    nouns, values, duration, unknown_verb = [], [], {}, False
    padded = [Word(""), *words, Word("")]
    for at, (before, word, after) in enumerate(zip(padded, words, padded[2:], strict=False)):
        if word.unit in TIME_UNITS:
            duration[word.unit] = 1 if before.number is None else before.number
        elif word.number is not None and after.unit not in TIME_UNITS:
            (values if _is_value(before, word, after, action) else nouns).append(word)
        if word.noun and not (word.role == "verb" and not at):  # "switch" is both
            nouns.append(word)
        elif word.unknown and not at and after.role in ("article", "pronoun", "all"):
            unknown_verb = True
        elif word.unknown and not any(earlier.role == "for" for earlier in words[:at]):  # "for the plants"
            nouns.append(word)
    return Clause(
        mood=_mood(words, roles, asked),
        action=action,
        nouns=tuple(nouns),
        roles=roles,
        value=values[0].number if values else None,
        colour=next((word.colour for word in words if word.colour), ""),
        duration=duration,
        unknown_verb=unknown_verb,
    )


def _is_value(before: Word, number: Word, after: Word, action: str) -> bool:
    """Whether a number is a level, and not part of a name as in "bedroom 2"."""
    marked = number.noun or after.unit or before.role in _PREPOSITIONS or before.action
    return bool(marked) or (not after.text and action not in _TAKE_NO_VALUE)


def _mood(words: list[Word], roles: frozenset[str], asked: bool) -> Mood:
    first = words[0] if words else Word("")
    if "question" in roles or (first.role == "auxiliary" and "negation" not in roles):
        return "question"
    if "negation" in roles:
        return "negation"
    if asked and not roles & {"request", "offer"} and not (first.role == "verb" or first.action):
        return "question"
    return "statement" if roles & {"auxiliary", "statement", "complaint"} else "command"


def _action(words: list[Word]) -> str:
    actions = [word.action for word in words if word.action and word.role != "noun_too"]
    # As a verb such a word is first, and any "on" is a preposition: "lock the door on the porch".
    if (
        words
        and words[0].role == "noun_too"
        and (not actions or (actions == ["on"] and words[1].role == "article"))
    ):
        return words[0].action
    strong = [action for action in actions if action not in _WEAK_ACTIONS]
    return next(iter(strong or [action for action in actions if action != "on"] or actions), "")


def _with_whole_numbers(words: list[Word]) -> list[Word]:
    """Joins "twenty" and "five"."""
    result: list[Word] = []
    for word in words:
        tens = result[-1].number if result and result[-1].text.isalpha() else None
        if tens in range(20, 100, 10) and word.number in range(1, 10):
            word = replace(word, number=(result.pop().number or 0) + (word.number or 0))
        result.append(word)
    return result


def _with_free_text(words: Sequence[Word]) -> Clause | None:
    """A clause of a verb, any words at all, and perhaps a preposition and a target: "add oil to my list"."""
    words = [word for word in words if word.role not in (*_POLITE, "end", "comma")]
    if not words or not (words[0].action in _WITH_FREE_TEXT or words[0].role == "verb"):
        return None
    starts = [
        at
        for at, w in enumerate(words)
        if at and (w.role in _PREPOSITIONS or w.action in ("on", "off", "open"))
    ]
    listed = [at for at, word in enumerate(words) if word.noun in ("list", "shopping")]
    start = max((at for at in starts if not listed or at < listed[-1]), default=len(words))
    text, target = words[1:start], _clause(list(words[start + 1 :]), asked=False)
    outer = [words[0], *words[max(start - 1, 1) :]]
    action = next((word.action for word in outer if word.action in _WITH_FREE_TEXT), "")
    if not action and listed and start < len(words):
        action = "remove" if words[start].action == "off" or words[start].text == "from" else "add"
    if action == "play":
        has_own_words = any(word.unknown for word in text) and not any(w.role in _SEPARATORS for w in text)
    else:
        has_own_words = bool(action and text) and not any(word.noun == "timer" for word in words)
    if not has_own_words or target.mood != "command":
        return None
    return Clause(action=action, nouns=target.nouns, roles=target.roles, free_text=True)


def _with_shared_actions(clauses: list[Clause]) -> list[Clause]:
    """A command that says only its target shares the action before it, or else the one after it."""
    result = []
    for at, clause in enumerate(clauses):
        others = [*reversed(clauses[:at]), *clauses[at + 1 :]]
        giver = next((each for each in others if each.mood == "command" and each.says_what_to_do), None)
        result.append(clause.with_action_of(giver) if giver and not clause.says_what_to_do else clause)
    return result
