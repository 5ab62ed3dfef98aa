"""Python's types and functions as `schema` and `tools`. Only their JSON Schemas reach a model or a daemon."""

import json
from collections.abc import Callable, Mapping, Sized
from dataclasses import replace
from typing import Any, TypeVar, get_origin

from edge.protocol.reply import Piece, Reply
from edge.protocol.typed.functions import tool_of
from edge.protocol.typed.schemas import typed_schema

Output = TypeVar("Output", Piece, Reply)


class AnswerParser:
    """Reads one reply, in pieces or whole, and gives its end the value of `parsed`."""

    def __init__(self, parse: Callable[[str], Any] | None, warns: bool) -> None:
        """Without `parse`, it changes nothing. With `warns`, the reply says why it has no value."""
        self._parse, self._warns = parse, warns
        self._texts: list[str] = []

    def __call__(self, output: Output) -> Output:
        if not self._parse:
            return output
        self._texts.append(output.text)
        if output.finish_reason not in ("stop", "length"):
            return output
        cause = "it was cut off"
        if output.finish_reason == "stop":
            try:
                start = (output.continued or {}).get("content", "")
                return replace(output, parsed=self._parse(start + "".join(self._texts)))
            except (ValueError, RecursionError) as error:  # as when the class's own validator refuses it
                cause = " ".join(str(error).split())
        if not self._warns:
            return output
        return replace(output, warnings=[*output.warnings, f"The answer was not parsed: {cause}."])


def as_json(keywords: Mapping[str, Any]) -> tuple[dict[str, Any], Callable[[], AnswerParser]]:
    """A request's options with JSON in place of types and functions, and what makes each reply's parser."""
    options = dict(keywords)
    schema, tools, choice = map(options.get, ("schema", "tools", "tool_choice"))
    parse: Callable[[str], Any] | None = None if schema is None else json.loads
    if is_type := isinstance(schema, type) or get_origin(schema) is not None:
        options["schema"], parse = typed_schema(schema, "schema")
    if isinstance(tools, list | tuple):
        options["tools"] = [tool_of(tool) if callable(tool) else tool for tool in tools]
    if callable(choice):
        options["tool_choice"] = tool_of(choice)
    if isinstance(sent := options.get("sent"), Sized) and len(sent):  # the reply lacks the answer's start
        parse = None
    return options, lambda: AnswerParser(parse, warns=is_type)
