"""The syntaxes in which model families write tool calls: how each is written and parsed.

To add a syntax, add a row to `SYNTAXES`. If its arguments are not a JSON object, also subclass `CallSyntax`,
and give the subclass its grammar in grammar/argument_rules.py.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from edge.text.chat.literals import GEMMA_QUOTE, json_string, read_value

PARAMETER_END = "\n</parameter>"

_SPACE = r"[ \n]{0,12}"
_KEYWORD = re.compile(r"(?:, )?(?:(\w+)=|\*\*)")
_PARAMETER = re.compile(f"<parameter=([^>\n]+)>\n(.*?){PARAMETER_END}\n", re.DOTALL)

IsText = Callable[[str, str, str], bool]  # of a tool's name, a parameter's name and what was written for it


@dataclass(frozen=True)
class CallSyntax:
    """Two calls are written as: opening, before, head, arguments, tail, between, head, ..., tail, closing."""

    clues: tuple[str, ...]  # a model uses this syntax if its chat template contains all of these
    opening: str
    before: str = ""
    head: str = '{"name": "NAME", "arguments": '  # NAME stands for the tool's name
    tail: str = "}"
    between: str | None = None  # None if a reply can make only one call
    closing: str = ""
    prefix: str | None = None  # if set, calls must start the reply, and this may precede the opening
    alias: str = ""  # another opening, which some of the family's models write instead
    short_ids: bool = False  # the template requires call ids of nine characters
    quote: str = ""  # around strings, if the family has a token for that
    ends_reasoning: bool = False  # a call may start before the reasoning is closed
    reasoning_key: str = ""  # where the template looks for a message's reasoning, if not "reasoning_content"
    reopening: tuple[str, str] | None = None  # if the prompt ends with the first, the second must follow
    is_text: IsText | None = None  # set for each request, from its tools' schemas
    unmarked: tuple[
        str, ...
    ] = ()  # set for each request: tools whose call may start an answer with no opening

    @property
    def is_json(self) -> bool:
        return type(self) is CallSyntax

    @property
    def openings(self) -> tuple[str, ...]:
        other = self.prefix + self.opening if self.prefix else self.alias
        return (self.opening, other) if other else (self.opening,)

    @property
    def markers(self) -> tuple[str, ...]:
        """Control tokens that are spelled in these count as text, so that the grammar can match them."""
        return *self.openings, self.head, self.closing, self.quote

    @property
    def heads(self) -> list[str]:
        """The head, and another spelling of it that models confuse it with."""
        return list(dict.fromkeys([self.head, self.head.replace('"arguments"', '"parameters"')]))

    def unmarked_head(self, name: str) -> str:
        """A regex for the start of an answer that calls this tool without the opening.

        Small models write such a call bare, in a code fence or in a list, and lay its JSON out freely.
        """
        heads = [re.escape(head.replace("NAME", name)) for head in self.heads]
        if self.head.startswith("{"):
            heads = [re.sub(r"(\\\{|[:,])(\\ )?", lambda found: found[1] + _SPACE, head) for head in heads]
        return rf"{_SPACE}(```[a-z_]{{0,12}}{_SPACE})?(\[{_SPACE})?({'|'.join(heads)})"

    def write(self, calls: Sequence[tuple[str, dict[str, Any]]]) -> str:
        """Spell out calls, each a tool's name and its arguments, for a template that can't render them."""
        between = self.between or f"{self.closing}\n{self.opening}{self.before}"
        written = (self.head.replace("NAME", name) + self.write_arguments(args) for name, args in calls)
        return self.opening + self.before + (self.tail + between).join(written) + self.tail + self.closing

    def read(self, text: str) -> Iterator[tuple[str, str]]:
        """Each complete call's name and JSON arguments. `text` follows the opening, and fits the grammar."""
        head = re.compile(re.escape(self.head).replace("NAME", r"([\w.-]+)"))
        at = 0
        with suppress(ValueError, RecursionError):  # the reply was cut off, or nests without end
            while found := head.search(text, at):
                arguments, at = self.read_arguments(found[1], text, found.end())
                if not text.startswith(self.tail, at):
                    return
                yield found[1], arguments
                at += len(self.tail)

    def write_arguments(self, arguments: dict[str, Any]) -> str:
        return json.dumps(arguments, ensure_ascii=False)

    def read_arguments(self, tool: str, text: str, at: int) -> tuple[str, int]:
        """The arguments that start at `at`, as JSON, and where they end. Raises ValueError if cut off."""
        end = json.JSONDecoder(parse_int=str).raw_decode(text, at)[1]
        return text[at:end], end


class PythonCallSyntax(CallSyntax):
    """The arguments are Python's keyword arguments: `room='hall', on=True`. JSON's values are taken too."""

    def write_arguments(self, arguments: dict[str, Any]) -> str:
        return ", ".join(
            f"{key}={value if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)}"
            for key, value in arguments.items()
        )

    def read_arguments(self, tool: str, text: str, at: int) -> tuple[str, int]:
        pairs = []
        while keyword := _KEYWORD.match(text, at):
            value, at = read_value(text, keyword.end())
            if keyword[1] is None:
                return value, at
            pairs.append(f'"{keyword[1]}": {value}')
        return "{" + ", ".join(pairs) + "}", at


class GemmaCallSyntax(CallSyntax):
    """The arguments are like JSON, with bare keys and a token for quotes: `{on:true,room:<|"|>hall<|"|>}`."""

    def write_arguments(self, arguments: Any) -> str:
        if isinstance(arguments, dict):
            keys = sorted(arguments, key=str.lower)
            return "{" + ",".join(f"{key}:{self.write_arguments(arguments[key])}" for key in keys) + "}"
        if isinstance(arguments, list):
            return "[" + ",".join(map(self.write_arguments, arguments)) + "]"
        return self.quote + arguments + self.quote if isinstance(arguments, str) else json.dumps(arguments)

    def read_arguments(self, tool: str, text: str, at: int) -> tuple[str, int]:
        return read_value(text, at)


class XmlCallSyntax(CallSyntax):
    """Each argument stands between tags, on lines of its own: a string as it is, and other values as JSON."""

    def write_arguments(self, arguments: dict[str, Any]) -> str:
        return "".join(
            f"<parameter={key}>\n{value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
            f"{PARAMETER_END}\n"
            for key, value in arguments.items()
        )

    def read_arguments(self, tool: str, text: str, at: int) -> tuple[str, int]:
        if text.startswith("{", at):  # for a schema that parameters can't express
            arguments, at = read_value(text, at)
            return arguments, at + 1
        assert self.is_text
        pairs = []
        while found := _PARAMETER.match(text, at):
            key, written, at = found[1], found[2], found.end()
            value = json_string(written) if self.is_text(tool, key, written) else read_value(written, 0)[0]
            pairs.append(f"{json_string(key)}: {value}")
        return "{" + ", ".join(pairs) + "}", at


# Qwen2.5, Qwen3, SmolLM3 and Granite 4. Edge also asks for this syntax if a template doesn't support tools.
TAGGED = CallSyntax(
    ("<args-json-object>",),
    "<tool_call>",
    "\n",
    between="\n</tool_call>\n<tool_call>\n",
    closing="\n</tool_call>",
)

_XML = XmlCallSyntax(
    ("<tool_call>", "<function=", "<parameter="),
    "<tool_call>",
    "\n",
    "<function=NAME>\n",
    "</function>",
    between="\n</tool_call>\n<tool_call>\n",
    closing="\n</tool_call>",
)

# `syntax_of` takes the first row whose clues are in the template.
SYNTAXES = (
    TAGGED,
    # Llama 3
    CallSyntax(
        ("<|start_header_id|>", '"parameters": '),
        "{",
        head='"name": "NAME", "parameters": ',
        prefix="<|python_tag|>",
    ),
    # Ministral 3
    CallSyntax(("[ARGS]",), "[TOOL_CALLS]", "", "NAME[ARGS]", "", between="[TOOL_CALLS]", short_ids=True),
    # Earlier Mistrals
    CallSyntax(("[TOOL_CALLS]",), "[TOOL_CALLS]", "[", between=", ", closing="]", short_ids=True),
    # Granite 3. Version 3.1 writes the alias, as plain text, although its template asks for the opening.
    CallSyntax(
        ("<|start_of_role|>", "<|tool_call|>"),
        "<|tool_call|>",
        "[",
        between=", ",
        closing="]",
        alias="<tool_call>",
    ),
    # LFM2 and LFM2.5
    PythonCallSyntax(
        ("List of tools: ",),
        "<|tool_call_start|>",
        "[",
        "NAME(",
        ")",
        ", ",
        "]<|tool_call_end|>",
        reasoning_key="thinking",
    ),
    # LFM3
    replace(_XML, clues=(*_XML.clues, "<additional_tools>"), between="\n</tool_call>\n\n<tool_call>\n"),
    # Qwen3.5
    _XML,
    # Gemma 4. After calls that came with text, its template ends the turn and opens no other.
    GemmaCallSyntax(
        ("<|tool_call>call:",),
        "<|tool_call>",
        head="call:NAME",
        tail="",
        between="<tool_call|><|tool_call>",
        closing="<tool_call|>",
        quote=GEMMA_QUOTE,
        ends_reasoning=True,
        reopening=("<turn|>\n", "<|turn>model\n"),
    ),
)


def syntax_of(template: str | None) -> CallSyntax | None:
    return next((each for each in SYNTAXES if all(clue in (template or "") for clue in each.clues)), None)
