"""The syntaxes in which model families write tool calls: how each is written, parsed and constrained.

To add a syntax, add a row to `SYNTAXES`. If its arguments are not a JSON object, also subclass `CallSyntax`
and override the three methods for arguments, as `PythonCallSyntax` does.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

_KEYWORD = re.compile(r"(?:, )?(?:(\w+)=|\*\*)")
_BOOLEAN = re.compile("True|False")
_DEFINITIONS = ("$defs", "definitions")
_PLAIN = {"type", "properties", "required", "additionalProperties", "x-guidance", "title", "description"}
_INNER_REFERENCE = re.compile(r'"\$ref": "(?!#/(\$defs|definitions)/)')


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
    short_ids: bool = False  # the template requires call ids of nine characters

    @property
    def openings(self) -> tuple[str, ...]:
        return (self.opening, self.prefix + self.opening) if self.prefix else (self.opening,)

    @property
    def markers(self) -> tuple[str, ...]:
        """Control tokens that are spelled in these count as text, so that the grammar can match them."""
        return *self.openings, self.head, self.closing

    def write(self, calls: Sequence[tuple[str, dict[str, Any]]]) -> str:
        """Spell out calls, each a tool's name and its arguments, for a template that can't render them."""
        between = self.between or f"{self.closing}\n{self.opening}{self.before}"
        written = (self.head.replace("NAME", name) + self.write_arguments(args) for name, args in calls)
        return self.opening + self.before + (self.tail + between).join(written) + self.tail + self.closing

    def read(self, text: str) -> Iterator[tuple[str, str]]:
        """Each complete call's name and JSON arguments. `text` follows the opening, and fits the grammar."""
        head = re.compile(re.escape(self.head).replace("NAME", r"([\w.-]+)"))
        at = len(self.before)
        with suppress(ValueError):  # the reply was cut off
            while found := head.match(text, at):
                arguments, at = self.read_arguments(text, found.end())
                if not text.startswith(self.tail, at):
                    return
                yield found[1], arguments
                at += len(self.tail) + len(self.between or "")

    def write_arguments(self, arguments: dict[str, Any]) -> str:
        return json.dumps(arguments, ensure_ascii=False)

    def read_arguments(self, text: str, at: int) -> tuple[str, int]:
        """The arguments that start at `at`, as JSON, and where they end. Raises ValueError if cut off."""
        end = json.JSONDecoder(parse_int=str).raw_decode(text, at)[1]
        return text[at:end], end

    def argument_rules(self, rule: str, schema: dict[str, Any]) -> Iterator[str]:
        """Lines of llguidance's Lark that define `rule` to match the arguments that `schema` allows."""
        yield f"{rule}: %json {json.dumps(schema)}"


class PythonCallSyntax(CallSyntax):
    """The arguments are Python's keyword arguments, with JSON for their values: `room="hall", on=True`."""

    def write_arguments(self, arguments: dict[str, Any]) -> str:
        return ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())

    def read_arguments(self, text: str, at: int) -> tuple[str, int]:
        pairs, read_json = [], super().read_arguments
        while keyword := _KEYWORD.match(text, at):
            if keyword[1] is None:
                return read_json(text, keyword.end())
            boolean = _BOOLEAN.match(text, keyword.end())
            value, at = (boolean[0].lower(), boolean.end()) if boolean else read_json(text, keyword.end())
            pairs.append(f'"{keyword[1]}": {value}')
        return "{" + ", ".join(pairs) + "}", at

    def argument_rules(self, rule: str, schema: dict[str, Any]) -> Iterator[str]:
        """One keyword for each property, in order. A schema that keywords can't express becomes `**{...}`."""
        fields, required = schema.get("properties"), schema.get("required", [])
        if not (
            isinstance(fields, dict)
            and isinstance(required, list)
            and schema.keys() <= {*_PLAIN, *_DEFINITIONS}
            and schema.get("additionalProperties") is False
            and all(name in list(fields) for name in required)
            and all(re.fullmatch(r"\w+", name) and isinstance(each, dict) for name, each in fields.items())
            and not _INNER_REFERENCE.search(json.dumps(schema))
        ):
            yield f'{rule}: "**" %json {json.dumps(schema)}'
            return
        shared = {key: schema[key] for key in (*_DEFINITIONS, "x-guidance") if key in schema}
        # `firstN` matches the keywords from the Nth on if none came before them, and `nextN` if one did.
        yield f"{rule}: {rule}_first0"
        for index, (name, each) in enumerate(fields.items()):
            flag = each.get("type") == "boolean" and set(each) <= {"type", "title", "description", "default"}
            value = f"%json {json.dumps(each | shared)}" + (' | "True" | "False"' if flag else "")
            yield f'{rule}_pair{index}: "{name}=" ({value}) {rule}_next{index + 1}'
            for place, comma in (("first", ""), ("next", '", "')):
                skipped = "" if name in required else f" | {rule}_{place}{index + 1}"
                yield f"{rule}_{place}{index}: {comma} {rule}_pair{index}{skipped}"
        for place in ("first", "next"):
            yield f'{rule}_{place}{len(fields)}: ""'


# Qwen2.5, Qwen3, SmolLM3 and Granite 4. Edge also asks for this syntax if a template doesn't support tools.
TAGGED = CallSyntax(
    ("<args-json-object>",),
    "<tool_call>",
    "\n",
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
    # Granite 3
    CallSyntax(("<|start_of_role|>", "<|tool_call|>"), "<|tool_call|>", "[", between=", ", closing="]"),
    # LFM2
    PythonCallSyntax(
        ("List of tools: ",), "<|tool_call_start|>", "[", "NAME(", ")", ", ", "]<|tool_call_end|>"
    ),
)


def syntax_of(template: str | None) -> CallSyntax | None:
    return next((each for each in SYNTAXES if all(clue in (template or "") for clue in each.clues)), None)
