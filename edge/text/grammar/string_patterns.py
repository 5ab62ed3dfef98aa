"""The regexes for a string's `format` and `pattern`."""

import re

_DAY = r"(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31"
_YEAR = r"[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9]"
_FOURTH = "(0[48]|[2468][048]|[13579][26])"
_DATE = rf"(({_YEAR})-({_DAY})|(\d\d{_FOURTH}|{_FOURTH}00)-02-29)"
_HOUR_MINUTE = r"([01]\d|2[0-3]):[0-5]\d"
# RFC 3339 requires the offset. But a model that means local time would have to invent one.
_TIME = rf"{_HOUR_MINUTE}:[0-5]\d(\.\d+)?(Z|[+-]{_HOUR_MINUTE})?"
# As ISO 8601 has it, where any unit may be left out. RFC 3339 has no "PT1H30S".
_SECONDS = r"\d+(\.\d+)?S"
_CLOCK_SPAN = rf"T(\d+H(\d+M)?({_SECONDS})?|\d+M({_SECONDS})?|{_SECONDS})"
_DAY_SPAN = r"(\d+Y(\d+M)?(\d+D)?|\d+M(\d+D)?|\d+D)"

_HEX = "[0-9a-fA-F]"
_OCTET = r"(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_IPV4 = rf"{_OCTET}(\.{_OCTET}){{3}}"
_LABEL = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
_HOST = rf"{_LABEL}(\.{_LABEL})*"
_ATOM = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+"


def _ipv6() -> str:
    """Eight groups, of which "::" may stand for a run, and an IPv4 address for the last two."""
    group = f"{_HEX}{{1,4}}"
    forms = [f"({group}:){{6}}({group}:{group}|{_IPV4})"]
    for before in range(8):
        room = 7 - before
        after = [f"{group}(:{group}){{0,{room - 1}}}"] * (room > 0)
        after += [f"({group}:){{0,{room - 2}}}{_IPV4}"] * (room > 1)
        start = f"({group}:){{{before}}}:" if before else "::"
        forms.append(f"{start}({'|'.join(after)})?" if after else start)
    return "|".join(forms)


def _uri_character(more: str) -> str:
    return rf"([\w.~!$&'()*+,;={more}-]|%{_HEX}{{2}})"


# RFC 3986, section 3 and 4.2
_SEGMENTS = f"(/{_uri_character(':@')}*)*"
_AUTHORITY = rf"//({_uri_character(':')}*@)?(\[({_ipv6()})\]|{_uri_character('')}*)(:\d*)?{_SEGMENTS}"
_ROOTED = f"{_AUTHORITY}|/({_uri_character(':@')}+{_SEGMENTS})?"
_QUERY_AND_FRAGMENT = rf"(\?{_uri_character(':@/?')}*)?(#{_uri_character(':@/?')}*)?"
_ABSOLUTE = f"[a-zA-Z][a-zA-Z0-9+.-]*:({_ROOTED}|{_uri_character(':@')}+{_SEGMENTS})?"
_RELATIVE = f"({_ROOTED}|{_uri_character('@')}+{_SEGMENTS})?"

FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": rf"P(\d+W|{_CLOCK_SPAN}|{_DAY_SPAN}({_CLOCK_SPAN})?)",
    "email": rf"{_ATOM}(\.{_ATOM})*@({_HOST}|\[{_IPV4}\])",
    "hostname": _HOST,
    "ipv4": _IPV4,
    "ipv6": _ipv6(),
    "uri": f"{_ABSOLUTE}{_QUERY_AND_FRAGMENT}",
    "uri-reference": f"({_ABSOLUTE}|{_RELATIVE}){_QUERY_AND_FRAGMENT}",
    "uuid": f"{_HEX}{{8}}(-{_HEX}{{4}}){{3}}-{_HEX}{{12}}",
}

# An escape, a class, the opening of a group, or one character.
_PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?(?:[a-zA-Z-]*:|P?<\w+>)|.", re.DOTALL)
_FLAGS = re.compile(r"(\(\?[is]+\))?")
_STARTS, _ENDS = {"^", r"\A"}, {"$", r"\z"}
_ANYTHING = "(?s:.*)"


def whole_match(pattern: str) -> str | None:
    """A schema's pattern may match anywhere in a string. A terminal matches all of it, and has no anchors.

    None if the pattern has an anchor that is not at the edge of a branch.
    """
    _, flags, rest = _FLAGS.split(pattern, maxsplit=1)
    pieces = _unanchored(_unanchored(_PIECE.findall(rest), at_start=True), at_start=False)
    return None if (_STARTS | _ENDS) & set(pieces) else (flags or "") + "".join(pieces)


def _unanchored(pieces: list[str], at_start: bool) -> list[str]:
    """At one edge of each branch, drops the anchor, or lets any text stand there if it has none."""
    anchors, edge = (_STARTS, 0) if at_start else (_ENDS, -1)
    result: list[str] = []
    for number, branch in enumerate(_branches(pieces)):
        outer = branch[edge] if branch else []
        if len(outer) == 1 and outer[0] in anchors:
            del branch[edge]
        elif len(outer) > 2 and anchors & set(outer) and not (at_start and _is_repeated(branch)):
            branch[edge] = [outer[0], *_unanchored(outer[1:-1], at_start), outer[-1]]
        else:
            branch.insert(0 if at_start else len(branch), [_ANYTHING])
        result += ["|"] * bool(number) + [piece for part in branch for piece in part]
    return result


def _is_repeated(branch: list[list[str]]) -> bool:
    return len(branch) > 1 and branch[1][0] in ("?", "*", "+", "{")


def _branches(pieces: list[str]) -> list[list[list[str]]]:
    """Each branch is a list of parts. A part is one piece, or all the pieces of a group."""
    branches: list[list[list[str]]] = [[]]
    depth = 0
    for piece in pieces:
        if depth:
            branches[-1][-1].append(piece)
        elif piece == "|":
            branches.append([])
        else:
            branches[-1].append([piece])
        depth += (piece.startswith("(") and piece != _ANYTHING) - (piece == ")")
    return branches
