"""Narrows any client's tools. A request from Home Assistant goes to home.py, which knows more."""

from dataclasses import replace
from typing import Any

from edge.protocol.reply import Focus
from edge.text.chat.messages import Messages
from edge.text.chat.tools import Tools, with_parsed_calls
from edge.text.focus.home import focus_on_home
from edge.text.focus.home_assistant import read_home
from edge.text.focus.ranking import LONGEST_TEXT, MOST_TOOLS, names_a_subject, relevant
from edge.text.focus.schemas import Schema, properties_of, with_properties, without_arguments
from edge.text.focus.spelling import singular, words_of
from edge.text.focus.turn import Focused, last_turn

LONG_ENUM = 16  # values; a shorter list is left whole
_RECENT = 2  # messages from the user that say what the conversation is about


def focused(messages: Messages, tools: Tools) -> Focused:
    """The same messages and tools always give the same result. A `tool_choice` is always obeyed."""
    if not tools.allowed or not any(message["role"] == "user" for message in messages):
        return Focused(messages, tools, None)
    parsed = with_parsed_calls(messages)
    if parsed[0]["role"] == "system" and not tools.required and (home := read_home(parsed[0]["content"])):
        return focus_on_home(home, parsed, tools)

    functions = _on_topic([tool["function"] for tool in tools.described], parsed, tools)
    failed = [call for call in last_turn(parsed).calls if call.failed]
    texts = (each["content"][-LONGEST_TEXT:] for each in parsed if each["role"] != "system")
    said = {singular(word) for text in texts for word in words_of(text)}
    described, allowed, values = [], {}, dict[str, list[Any]]()
    for function in functions:
        name, schema = function["name"], tools.allowed[function["name"]]
        # Only the description is narrowed: a value that the chat names may not be the one that it asks for.
        enums = _mentioned(function["parameters"], said)
        values |= {key: each["enum"] for key, each in enums.items()}
        parameters = with_properties(function["parameters"], enums)
        described.append({"type": "function", "function": function | {"parameters": parameters}})
        failures = [call.arguments for call in failed if call.name == name]
        if not failures:
            allowed[name] = schema
        elif len(failures) == 1 and (changed := without_arguments(schema, failures[0])):
            allowed[name] = changed
    if (allowed == tools.allowed and not values) or (tools.required and not allowed):
        return Focused(messages, tools, None)
    report = Focus("failed call" if failed else "shared words", list(allowed), values)
    return Focused(messages, replace(tools, described=described, allowed=allowed), report)


def _on_topic(functions: list[dict[str, Any]], messages: Messages, tools: Tools) -> list[dict[str, Any]]:
    """Those that the latest messages share words with, and those that the chat has called."""
    functions = [each for each in functions if each["name"] in tools.allowed]
    texts = [each["content"] for each in messages if each["role"] == "user"][-_RECENT:]
    if len(functions) <= MOST_TOOLS:
        return functions
    found = [each for text in texts for each in relevant(functions, text)]
    if not found and not names_a_subject(texts[-1]):
        return functions
    called = {call["function"]["name"] for each in messages for call in each.get("tool_calls", ())}
    return [each for each in functions if each in found or each["name"] in called]


def _mentioned(schema: Schema, said: set[str]) -> dict[str, Schema]:
    """The arguments with a long `enum` of which the chat names some values, each with only those."""
    result = {}
    for key, own in properties_of(schema).items():
        if isinstance(listed := own.get("enum"), list) and len(listed) >= LONG_ENUM:
            words = {each: set(map(singular, words_of(each))) for each in listed if isinstance(each, str)}
            if named := [each for each, its in words.items() if its <= said and len("".join(its)) > 2]:
                result[key] = own | {"enum": named}
    return result
