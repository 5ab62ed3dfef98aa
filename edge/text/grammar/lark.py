"""Small pieces of llguidance's Lark."""

import json
import re
from collections.abc import Iterable

from llguidance import regex_to_lark

from edge.text.grammar.json_schema import Schema

_DAY = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_LEAP_YEAR = r"\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00"
_DATE = rf"(\d{{4}}-({_DAY})|({_LEAP_YEAR})-02-29)"
_HOUR_MINUTE = r"([01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_HOUR_MINUTE}:[0-5]\d(\.\d+)?(Z|[+-]{_HOUR_MINUTE})"
_CLOCK_SPAN = r"T(\d+H(\d+M(\d+S)?)?|\d+M(\d+S)?|\d+S)"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_HOST = r"[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*(\.[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*)*"
_URI_PART = r"([\w.~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2})*"
# For strings that are not in JSON's quotes, where llguidance's own formats can't be used.
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": rf"P(\d+W|{_CLOCK_SPAN}|(\d+Y(\d+M(\d+D)?)?|\d+M(\d+D)?|\d+D)({_CLOCK_SPAN})?)",
    "email": rf"[\w%+-]+(\.[\w%+-]+)*@{_HOST}",
    "hostname": _HOST,
    "ipv4": rf"{_OCTET}(\.{_OCTET}){{3}}",
    "uri": rf"[a-z][a-z0-9+.-]*:(//{_HOST}(:\d+)?([/?]{_URI_PART})?|\w{_URI_PART})(#{_URI_PART})?",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
}
_REGEX_PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", re.DOTALL)


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def either(texts: Iterable[str]) -> str:
    return " | ".join(map(literal, texts))


def regex(source: str) -> str:
    return f"/{regex_to_lark(source, 'dws')}/"


def repeat(least: int, most: int | None) -> str:
    return f"{{{least},{'' if most is None else most}}}"


def string_contents(case: Schema) -> str | None:
    """What a constrained string's characters must match. None if its pattern or format has no such form."""
    patterns = [_whole_match(case["pattern"])] if "pattern" in case else []
    if "format" in case:
        patterns.append(_FORMATS.get(case["format"]))
    if case.keys() & {"minLength", "maxLength"}:
        patterns.append(f"(?s:.{repeat(case.get('minLength', 0), case.get('maxLength'))})")
    return None if None in patterns else " & ".join(regex(each) for each in patterns if each is not None)


def _whole_match(pattern: str) -> str | None:
    """A schema's pattern may match anywhere in a string. A terminal matches all of it, and has no anchors."""
    branches: list[list[str]] = [[]]
    depth = 0
    for piece in _REGEX_PIECE.findall(pattern):
        depth += (piece == "(") - (piece == ")")
        if piece == "|" and not depth:
            branches.append([])
        else:
            branches[-1].append(piece)
    written = []
    for pieces in branches:
        starts, ends = pieces[:1] == ["^"], pieces[-1:] == ["$"]
        inner = pieces[starts : len(pieces) - ends]
        if {"^", "$", r"\A", r"\z"} & set(inner):
            return None
        written.append("(?s:.*)" * (not starts) + "".join(inner) + "(?s:.*)" * (not ends))
    return "|".join(written)
