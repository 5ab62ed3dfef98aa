"""Reads the scalars of parsed YAML as the types that are expected of them.

Nothing is validated here. A scalar that can't be its type stays text, for the caller's check to refuse.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

import msgspec

from edge.util.yaml_text import Bare

_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "false": False}
SWITCHES = _BOOLEANS | {"yes": True, "no": False, "on": True, "off": False}
_SHORT_SWITCHES = {"y": True, "n": False, "1": True, "0": False}

_WITH_BASE = re.compile(r"[-+]?0(x[0-9a-f]{1,64}|o[0-7]{1,64}|b[01]{1,64})")
_WHOLE = re.compile(r"[-+]?[0-9]{1,400}")
_DECIMAL = re.compile(r"[-+]?([0-9]{1,64}(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]{1,3})?")
_THOUSANDS = re.compile(r"[0-9]{1,3}\.000")  # 2.000 is 2 or 2000, depending on the country
_ZERO_PADDED = re.compile(r"0[0-9]+")


class ReadBy(NamedTuple):
    """In an `Annotated` type, the function that reads a value which the type alone doesn't describe."""

    read: Callable[[Any], Any]


def typed(value: Any, kind: Any) -> Any:
    """`kind` is a type as msgspec takes it, or a mapping from keys to such kinds."""
    kinds = list(members(kind))
    for each in kinds:
        if isinstance(each, ReadBy):
            return each.read(value)
        if isinstance(value, list) and get_origin(each) is list:
            return [typed(item, get_args(each)[0]) for item in value]
        if isinstance(value, dict) and (fields := fields_of(each, value)) is not None:
            # A key with nothing under it, as when its lines are commented out, counts as left out.
            return {
                key: typed(item, fields.get(key, Any))
                for key, item in value.items()
                if not (is_null(item) and key in fields)
            }
    return _scalar(value, kinds) if isinstance(value, str) and Any not in kinds else untyped(value)


def untyped(value: Any) -> Any:
    """Where any type will do, only a bare number, true, false or null is not text."""
    if isinstance(value, dict):
        return {key: untyped(item) for key, item in value.items()}
    if isinstance(value, list):
        if any(isinstance(item, Bare) and _ZERO_PADDED.fullmatch(item) for item in value):  # [08, 09, 10]
            value = [str(item) if isinstance(item, Bare) and item.isdecimal() else item for item in value]
        return [untyped(item) for item in value]
    if not isinstance(value, Bare):
        return value
    if is_null(value):
        return None
    found = None if _ZERO_PADDED.fullmatch(value) else number(value)
    return _BOOLEANS.get(value.lower(), str(value)) if found is None else found


def members(kind: Any) -> Iterator[Any]:
    """The types in a union, without their bounds. A `ReadBy` comes before the type that it annotates."""
    if get_origin(kind) is Annotated:
        yield from (each for each in get_args(kind) if isinstance(each, ReadBy))
        yield from members(get_args(kind)[0])
    elif get_origin(kind) in (Union, UnionType):
        for each in get_args(kind):
            yield from members(each)
    else:
        yield kind


def fields_of(kind: Any, value: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The kind of each key that `value` may have, or None if `kind` is not that of a mapping."""
    if isinstance(kind, Mapping):
        return kind
    if get_origin(kind) is dict:
        return dict.fromkeys(value, get_args(kind)[1])
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        return {each.encode_name: each.type for each in msgspec.structs.fields(kind)}
    return None


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, Bare) and value in _NULLS)


def number(text: str) -> int | float | None:
    """A leading zero doesn't mean octal."""
    digits = re.sub(r"(?<=[0-9a-f])_", "", text.strip().lower())
    if _WHOLE.fullmatch(digits):
        return int(digits)
    if _WITH_BASE.fullmatch(digits):
        return int(digits, 0)
    if digits in (".inf", "+.inf", "-.inf"):
        return float(digits.replace(".", ""))
    return float(digits) if _DECIMAL.fullmatch(digits) else None


def _scalar(text: str, kinds: Sequence[Any]) -> Any:
    choices = [choice for each in kinds if get_origin(each) is Literal for choice in get_args(each)]
    word, found = text.strip().lower(), number(text)
    if is_null(text) and (type(None) in kinds or str not in kinds or not text):
        return None
    if str in kinds and not isinstance(text, Bare):
        return text
    if found is not None and float in kinds:
        return found
    if found is not None and (int in kinds or any(isinstance(choice, int) for choice in choices)):
        if isinstance(found, int):
            return found
        if found.is_integer() and not _THOUSANDS.fullmatch(word):
            return int(Decimal(word.replace("_", "")))  # exact, unlike the float
    if word in choices:
        return word
    if bool in kinds:
        return (SWITCHES if str in kinds else SWITCHES | _SHORT_SWITCHES).get(word, str(text))
    return str(text)
