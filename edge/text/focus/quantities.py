"""Joins the words of a number, with its unit, into one word. A length of time becomes its seconds."""

from collections.abc import Sequence
from dataclasses import replace

from edge.text.focus.lexicon import Word

_SECONDS = {"hours": 3600, "minutes": 60, "seconds": 1}


def with_quantities(words: Sequence[Word]) -> list[Word]:
    result: list[Word] = []
    for word in words:
        result.append(word)
        while joined := _joined(result):
            count, whole = joined
            result[-count:] = [whole]
    return result


def _joined(words: list[Word]) -> tuple[int, Word] | None:
    """How many of the last words make one quantity, and that quantity."""
    fourth, third, before, last = [Word("")] * (4 - len(words)) + words[-4:]
    if last.unit in _SECONDS:
        count, amount = 1, 1.0
        if before.number is not None:
            count, amount = 2, _amount(before)
        elif before.role == "article":  # "an hour", "half an hour", "a quarter of an hour"
            count = 3 if _is_fraction(third) else 4 if _is_fraction(fourth) else 2
            amount = _amount(words[-count]) if count > 2 else 1
        return count, Word(last.text, seconds=amount * _SECONDS[last.unit], last_unit=_SECONDS[last.unit])
    if last.seconds and before.role == "article":
        return 2, last
    if last.seconds and (before.seconds or (third.seconds and before.role == "and")):
        first = before if before.seconds else third
        return 2 + (first is third), replace(last, seconds=first.seconds + last.seconds)
    if _is_fraction(last) and (third.role, before.role) == ("and", "article"):  # "and a half"
        if fourth.seconds:
            return 4, replace(fourth, seconds=fourth.seconds + _amount(last) * fourth.last_unit)
        if fourth.number is not None:
            return 4, replace(fourth, number=fourth.number + _amount(last))
    if before.number is not None and last.unit and last.number is None:
        return 2, replace(last, number=before.number)
    if last.number in range(10) and last.number is not None and not last.unit:
        if before.role == "point" and third.number is not None:
            return 3, replace(third, number=third.number + last.number / 10)
        if (
            before.number in range(20, 100, 10)
            and before.number
            and before.text.isalpha()
            and not before.unit
        ):
            return 2, replace(last, number=before.number + last.number)
    return None


def _is_fraction(word: Word) -> bool:
    return word.role == "fraction"


def _amount(word: Word) -> float:
    """A fraction's number is a percentage."""
    return (word.number or 0) / (100 if _is_fraction(word) else 1)
