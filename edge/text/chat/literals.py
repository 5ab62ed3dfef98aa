"""Reads the values of tool calls that are not written in JSON, and gives them back as JSON.

One reader takes JSON, Python's literals and Gemma 4's notation, since the grammar has already kept each
family to its own.
"""

import json
import re

GEMMA_QUOTE = '<|"|>'  # on both sides of a string, in which nothing is escaped
BARE_KEY = r"""[^\s:,{}\[\]'"<][^:,{}<\n]*"""  # a key that Gemma 4 can write without quotes

_CONSTANTS = {"True": "true", "False": "false", "None": "null"}
_SCALAR = re.compile(r"true|false|null|True|False|None|-?\d+(\.\d+)?([eE][+-]?\d+)?")
_BARE_KEY = re.compile(BARE_KEY)
_GEMMA_STRING = re.compile(f"{re.escape(GEMMA_QUOTE)}(.*?){re.escape(GEMMA_QUOTE)}", re.DOTALL)
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')
# LFM2.5's template doesn't escape an apostrophe, so a quote that a letter follows is part of the string.
_PYTHON_STRING = re.compile(r"'((?:[^'\\]|\\.|'[a-zA-Z])*+)'", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
_ESCAPED = {"\\": "\\", "'": "'", '"': '"', "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}


def json_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def read_value(text: str, at: int) -> tuple[str, int]:
    """The value that starts at `at`, as JSON, and where it ends. Raises ValueError if it is cut off."""
    if found := _SCALAR.match(text, at):
        return _CONSTANTS.get(found[0], found[0]), found.end()
    if found := _JSON_STRING.match(text, at):
        return found[0], found.end()
    if found := _GEMMA_STRING.match(text, at):
        return json_string(found[1]), found.end()
    if found := _PYTHON_STRING.match(text, at):
        return json_string(_ESCAPE.sub(_unescaped, found[1])), found.end()
    if not text.startswith(("[", "{"), at):
        raise ValueError("no value starts here")
    opening, closing = ("[", "]") if text[at] == "[" else ("{", "}")
    items: list[str] = []
    at += 1
    while not text.startswith(closing, at):
        key, at = "", _after(",", text, at) if items else at
        if opening == "{":
            bare = _BARE_KEY.match(text, at)
            key, at = (json_string(bare[0]), bare.end()) if bare else read_value(text, at)
            key, at = f"{key}: ", _after(":", text, at)
        value, at = read_value(text, at)
        items.append(key + value)
    return opening + ", ".join(items) + closing, at + 1


def _after(separator: str, text: str, at: int) -> int:
    if not text.startswith(separator, at):
        raise ValueError(f"no {separator} follows")
    return at + 1 + text.startswith(" ", at + 1)


def _unescaped(escape: re.Match[str]) -> str:
    """As in Python, a backslash that starts no escape stays."""
    return chr(int(escape[1][1:], 16)) if len(escape[1]) > 1 else _ESCAPED.get(escape[1], escape[0])
