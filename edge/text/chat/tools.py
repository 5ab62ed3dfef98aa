"""Checks tools, and the past calls in a chat's messages. Both are in OpenAI's form."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from edge.errors import RequestError
from edge.text.chat.messages import Messages, check_json

MAX_TOOLS = 128
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,128}")  # these need no escape in any family's syntax
_NO_JSON = re.compile(r"(\b(no|not|never|without|avoid)|n't)\b[^.\n]{0,60}json")
_CHOICES = ("auto", "required", "none")


@dataclass(frozen=True)
class Tools:
    described: list[dict[str, Any]]  # all of them, for the prompt
    allowed: dict[str, dict[str, Any]]  # by name, the parameter schemas of the tools that may be called
    required: bool
    parallel: bool


def check_tools(tools: object, choice: object, parallel: bool | None) -> Tools | None:
    if not isinstance(tools, list | tuple):
        raise RequestError(f"tools must be a list, not {type(tools).__name__}")
    if len(tools) > MAX_TOOLS:
        raise RequestError(f"tools has {len(tools)} entries; the most is {MAX_TOOLS}")
    described, schemas = [], {}
    for index, tool in enumerate(check_json(tools, "tools")):
        function = _function(tool, f"tools[{index}]")
        name, schema = function["name"], function.get("parameters", {})
        if name in schemas:
            raise RequestError(f"two tools have the name {name}")
        if not isinstance(schema, dict) or schema.get("type", "object") not in ("object", "dict"):
            raise RequestError(f"the parameters of the tool {name} must be the JSON Schema of an object")
        schemas[name] = schema | {"type": "object"} if schema else {"type": "object", "properties": {}}
        function.setdefault("parameters", schemas[name])
        described.append({"type": "function", "function": function})

    if isinstance(choice, Mapping):
        name = _function(choice, "tool_choice")["name"]
        if name not in schemas:
            raise RequestError(f"tool_choice names {name}, which is not among the tools")
        return Tools(described, {name: schemas[name]}, required=True, parallel=False)
    if not isinstance(choice, str) or choice not in _CHOICES:
        raise RequestError(f"tool_choice must be {', '.join(_CHOICES)}, or a function with its name")
    if not described:
        if choice == "required":
            raise RequestError("tool_choice is required, but there are no tools")
        return None
    return Tools(described, {} if choice == "none" else schemas, choice == "required", parallel is not False)


def with_parsed_calls(messages: Messages) -> Messages:
    """Parse each call's arguments, and drop an empty `tool_calls`, which templates mistake for calls."""
    result = []
    for index, message in enumerate(messages):
        where, message = f"messages[{index}].tool_calls", dict(message)
        calls = message.pop("tool_calls", [])
        if not isinstance(calls, list) or (calls and message["role"] != "assistant"):
            raise RequestError(f"{where} must be a list, in an assistant's message")
        if calls:
            message["tool_calls"] = [_call(call, f"{where}[{number}]") for number, call in enumerate(calls)]
        result.append(message)
    return result


def echoes(messages: Messages) -> list[str]:
    """How an answer would start if it repeated the tool results that the chat ends with.

    Where the chat speaks of JSON, and not to forbid it, an answer in JSON may be what it asks for.
    """
    results = [each["content"].lstrip() for each in takewhile(lambda m: m["role"] == "tool", messages[::-1])]
    if not results:
        return []
    starts = {result[0] for result in results if result.startswith(("{", "["))}
    asked = (each["content"].lower() for each in messages if each["role"] in ("system", "user"))
    if any("json" in _NO_JSON.sub("", text) for text in asked):
        starts.clear()
    fenced = [f"```{language}\n{start}" for start in starts for language in ("", "json")]
    return sorted(["<tool_response>", *starts, *fenced])


def _call(call: Any, where: str) -> dict[str, Any]:
    function = _function(call, where)
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        try:
            arguments = check_json(json.loads(arguments), where)
        except (ValueError, RecursionError) as error:
            raise RequestError(f"the arguments of {where} are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise RequestError(f"the arguments of {where} must be a JSON object")
    return {**call, "function": function | {"arguments": arguments}}


def _function(tool: object, where: str) -> dict[str, Any]:
    function = tool.get("function") if isinstance(tool, Mapping) else None
    if not isinstance(function, Mapping):
        raise RequestError(f'{where} must be {{"type": "function", "function": {{"name": ...}}}}')
    name = function.get("name")
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise RequestError(f"the name in {where} must be 1 to 128 of the characters A-Z a-z 0-9 _ . -")
    return {key: value for key, value in function.items() if value is not None}
