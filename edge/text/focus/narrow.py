"""Narrows any client's tools. A request from Home Assistant goes to home.py, which knows more."""

from dataclasses import replace
from typing import Any

from edge.protocol.reply import Focus
from edge.text.chat.messages import Messages
from edge.text.chat.tools import Tools, with_parsed_calls
from edge.text.focus.home import focus_on_home
from edge.text.focus.home_assistant import read_home
from edge.text.focus.ranking import MOST_TOOLS, relevant
from edge.text.focus.spelling import singular, words_of
from edge.text.focus.turn import Call, Focused, last_turn

Schema = dict[str, Any]

LONG_ENUM = 16  # values; a shorter list is left whole
_RECENT = 2  # messages from the user that say what the conversation is about
_LONGEST_TEXT = 1 << 13  # characters that are read from the end of each


def focused(messages: Messages, tools: Tools) -> Focused:
    """The same messages and tools always give the same result. A `tool_choice` is always obeyed."""
    if not tools.allowed or not any(message["role"] == "user" for message in messages):
        return Focused(messages, tools, None)
    parsed = with_parsed_calls(messages)
    if parsed[0]["role"] == "system" and not tools.required and (home := read_home(parsed[0]["content"])):
        return focus_on_home(home, parsed, tools)

    texts = [each["content"][-_LONGEST_TEXT:] for each in parsed if each["role"] == "user"][-_RECENT:]
    functions = [tool["function"] for tool in tools.described]
    kept = set(tools.allowed)
    if len(kept) > MOST_TOOLS and (
        found := [each["name"] for text in texts for each in relevant(functions, text)]
    ):
        kept &= {
            *found,
            *(call["function"]["name"] for each in parsed for call in each.get("tool_calls", ())),
        }

    said = {
        singular(word)
        for each in parsed
        for word in words_of(each["content"][-_LONGEST_TEXT:])
        if each["role"] != "system"
    }
    values: dict[str, list[Any]] = {}
    described, allowed = [], {}
    failed = [call for call in last_turn(parsed).calls if call.failed]
    for function in (each for each in functions if each["name"] in kept):
        name = function["name"]
        enums = _mentioned(tools.allowed[name], said)
        values |= {key: schema["enum"] for key, schema in enums.items()}
        schema = _with_properties(tools.allowed[name], enums)
        described.append(
            {"type": "function", "function": function | ({"parameters": schema} if enums else {})}
        )
        if retry := _retry(schema, [call for call in failed if call.name == name]):
            allowed[name] = retry
    if allowed == tools.allowed:
        return Focused(messages, tools, None)
    narrowed = replace(tools, described=described, allowed=allowed, required=tools.required and bool(allowed))
    return Focused(
        messages, narrowed, Focus("failed call" if failed else "shared words", list(allowed), values)
    )


def _properties(schema: Schema) -> dict[str, Schema]:
    listed = schema.get("properties")
    return (
        {key: each for key, each in listed.items() if isinstance(each, dict)}
        if isinstance(listed, dict)
        else {}
    )


def _with_properties(schema: Schema, changed: dict[str, Schema]) -> Schema:
    return schema | {"properties": schema["properties"] | changed} if changed else schema


def _mentioned(schema: Schema, said: set[str]) -> dict[str, Schema]:
    """The arguments with a long `enum` of which the chat names some, each with only those.

    Where two arguments share a list, as "from" and "to" do, a name can't be told to belong to either.
    """
    enums = {
        key: each["enum"] for key, each in _properties(schema).items() if isinstance(each.get("enum"), list)
    }
    result = {}
    for key, listed in enums.items():
        if len(listed) >= LONG_ENUM and list(enums.values()).count(listed) == 1:
            words = {each: set(map(singular, words_of(each))) for each in listed if isinstance(each, str)}
            if named := [each for each, own in words.items() if own <= said and len("".join(own)) > 2]:
                result[key] = schema["properties"][key] | {"enum": named}
    return result


def _retry(schema: Schema, failed: list[Call]) -> Schema | None:
    """What a tool may be called with after these failures: once more, with an argument changed."""
    if not failed:
        return schema
    if len(failed) > 1 or schema.keys() & {"anyOf", "oneOf", "allOf", "$ref"}:
        return None
    arguments, required = failed[0].arguments, schema.get("required", [])
    cases = []
    for key, own in _properties(schema).items():
        if (other := _other_than(own, arguments[key]) if key in arguments else own) is not None:
            cases.append(
                _with_properties(schema, {key: other}) | {"required": list(dict.fromkeys([*required, key]))}
            )
        if key in arguments and key not in required:
            cases.append(
                schema | {"properties": {k: each for k, each in schema["properties"].items() if k != key}}
            )
    shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    return {"type": "object", "anyOf": cases} | shared if cases else None


def _other_than(schema: Schema, value: object) -> Schema | None:
    """None if there is no other value, or no schema for the others."""
    if isinstance(schema.get("enum"), list) or schema.get("type") == "boolean":
        others = [each for each in schema.get("enum", [True, False]) if each != value]
        return schema | {"enum": others} if others else None
    if schema.get("type") in ("integer", "number") and isinstance(value, int | float):
        return {"allOf": [schema, {"anyOf": [{"exclusiveMaximum": value}, {"exclusiveMinimum": value}]}]}
    if (
        schema.get("type") == "string"
        and isinstance(value, str)
        and len(value) < 64
        and "pattern" not in schema
    ):
        pattern = "(?s:.+)"  # the text goes on, or stops short, or differs at some character
        for character in reversed(value):
            code = rf"\x{{{ord(character):x}}}"
            pattern = f"(|[^{code}](?s:.*)|{code}{pattern})"
        return schema | {"pattern": f"^{pattern}$"}
    return None
