"""How each family writes tool calls, and how they are read from a reply."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from edge.text.chat.stop_strings import StopFilter

Call = tuple[str, dict[str, Any]]  # a tool's name, and its arguments

_JSON_HEAD = '{"name": "NAME", "arguments": '
_KEYWORD = re.compile(r"(?:, )?(?:(\w+)=|\*\*)")
_BOOLEAN = re.compile("True|False")


@dataclass(frozen=True)
class CallSyntax:
    """Calls are written as: opening, before, (head, arguments, tail) with `between` them, closing."""

    clues: tuple[str, ...]  # all of these stand in the template of a model that writes it
    opening: str
    before: str = ""
    head: str = _JSON_HEAD
    tail: str = "}"
    between: str | None = None  # None where a reply makes one call
    closing: str = ""
    prefix: str | None = None  # if set, only a reply's start can open a call, and this may come first
    keywords: bool = False  # the arguments are Python's, with JSON for values
    short_ids: bool = False  # the template insists on nine characters

    @property
    def openings(self) -> tuple[str, ...]:
        return (self.opening, self.prefix + self.opening) if self.prefix else (self.opening,)

    def write(self, calls: Sequence[Call]) -> str:
        between = self.between or f"{self.closing}\n{self.opening}{self.before}"
        written = (self.head.replace("NAME", name) + self._written(arguments) for name, arguments in calls)
        return self.opening + self.before + (self.tail + between).join(written) + self.tail + self.closing

    def read(self, text: str) -> Iterator[tuple[str, str]]:
        """The name and the JSON of each whole call. `text` follows the opening, and obeys the grammar."""
        head = re.compile(re.escape(self.head).replace("NAME", r"([\w.-]+)"))
        at = len(self.before)
        with suppress(ValueError):  # the reply was cut off
            while found := head.match(text, at):
                arguments, at = (_keywords if self.keywords else _json)(text, found.end())
                if not text.startswith(self.tail, at):
                    return
                yield found[1], arguments
                at += len(self.tail) + len(self.between or "")

    def _written(self, arguments: dict[str, Any]) -> str:
        if not self.keywords:
            return json.dumps(arguments, ensure_ascii=False)
        return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())


# Qwen2.5, Qwen3, SmolLM3 and Granite 4. Edge also asks for it where a template knows no tools.
TAGGED = CallSyntax(
    ("<args-json-object>",),
    "<tool_call>",
    "\n",
    between="\n</tool_call>\n<tool_call>\n",
    closing="\n</tool_call>",
)

# The first whose clues a template has is taken.
SYNTAXES = (
    TAGGED,
    # Llama 3
    CallSyntax(
        ("<|start_header_id|>", '"parameters": '),
        "{",
        head='"name": "NAME", "parameters": ',
        prefix="<|python_tag|>",
    ),
    # Ministral 3, and the Mistrals before it
    CallSyntax(("[ARGS]",), "[TOOL_CALLS]", "", "NAME[ARGS]", "", "[TOOL_CALLS]", short_ids=True),
    CallSyntax(("[TOOL_CALLS]",), "[TOOL_CALLS]", "[", between=", ", closing="]", short_ids=True),
    # Granite 3
    CallSyntax(("<|start_of_role|>", "<|tool_call|>"), "<|tool_call|>", "[", between=", ", closing="]"),
    # LFM2
    CallSyntax(
        ("List of tools: ",),
        "<|tool_call_start|>",
        "[",
        "NAME(",
        ")",
        ", ",
        "]<|tool_call_end|>",
        keywords=True,
    ),
)


def syntax_of(template: str | None) -> CallSyntax | None:
    return next((each for each in SYNTAXES if all(clue in (template or "") for clue in each.clues)), None)


def _json(text: str, start: int) -> tuple[str, int]:
    """The value as it is written, and its end."""
    end = json.JSONDecoder(parse_int=str).raw_decode(text, start)[1]
    return text[start:end], end


def _keywords(text: str, at: int) -> tuple[str, int]:
    pairs = []
    while keyword := _KEYWORD.match(text, at):
        if keyword[1] is None:
            return _json(text, keyword.end())
        boolean = _BOOLEAN.match(text, keyword.end())
        value, at = (boolean[0].lower(), boolean.end()) if boolean else _json(text, keyword.end())
        pairs.append(f'"{keyword[1]}": {value}')
    return "{" + ", ".join(pairs) + "}", at


class CallSplitter:
    """Passes on a reply's text up to where its calls begin, and keeps the rest."""

    def __init__(self, syntax: CallSyntax, only_first: bool) -> None:
        """With `only_first`, an opening counts only at the reply's start."""
        self._syntax = syntax
        self._only_first = only_first
        self._opening = StopFilter(syntax.openings)
        self._start: str | None = ""  # None once the reply has begun as text
        self._calls = ""

    def push(self, text: str, last: bool) -> str:
        if self._opening.stopped:
            self._calls += text
            return ""
        if self._only_first:
            if self._start is None:
                return text
            text, self._start = self._start + text, ""
            if not text.startswith(self._syntax.openings):
                waits = not last and any(opening.startswith(text) for opening in self._syntax.openings)
                self._start = text if waits else None
                return "" if waits else text
        text = self._opening.push(text, last)
        self._calls = self._opening.rest
        return text

    def calls(self) -> list[tuple[str, str]]:
        return list(self._syntax.read(self._calls))
