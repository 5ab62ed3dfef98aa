"""Narrows a request from Home Assistant to the one call that is due, or to speech."""

from typing import Any

from edge.protocol.reply import Focus
from edge.text.chat.messages import Messages
from edge.text.chat.tools import Tools
from edge.text.focus.commands import Command
from edge.text.focus.dialogue import Dialogue
from edge.text.focus.home_assistant import Home
from edge.text.focus.intents import FREE_TEXT, READ, Call
from edge.text.focus.planner import Planner
from edge.text.focus.ranking import relevant
from edge.text.focus.schemas import Schema, definitions_of, properties_of, required_of
from edge.text.focus.turn import Focused, Turn, last_turn

MAX_CALLS = 9  # Home Assistant allows ten requests for a command, and the last is for speech

# The outcomes that have a fixed reply, the most telling first.
_REFUSALS = ("not now", "unclear device", "no such device", "unsupported action")
_IF_NOTHING_ELSE = ("negation", "unclear action")


def focus_on_home(home: Home, messages: Messages, tools: Tools) -> Focused:
    turn = last_turn(messages)
    planner = Planner(home, [tool["function"] for tool in tools.described])
    dialogue = Dialogue(planner.devices, home.area, planner.suits)
    commands = dialogue.commands(messages)
    calls, reason = _plan(commands, planner, turn)
    shown = _messages(home, messages, turn.start)

    is_for_others = (
        reason in ("no such device", "no command", "question") and commands[-1].clause.mood != "negation"
    )
    if (
        is_for_others
        and not calls
        and (others := relevant(planner.other_tools(), messages[turn.start]["content"]))
    ):
        allowed = {each["name"]: tools.allowed[each["name"]] for each in others if not turn.calls}
        return Focused(shown, _tools(others, allowed, False), Focus("shared words", list(allowed)))

    # Every request of a turn describes the same tools, so that each finds the one before in the prefix cache.
    described = list(
        {call.intent: _described(planner.functions[call.intent], call) for call in calls}.values()
    )
    if any(call.failed for call in turn.calls):
        return Focused(shown, _tools(described, {}, False), Focus("failed call", []))
    if len(turn.calls) >= len(calls):
        return Focused(shown, _tools(described, {}, False), Focus(reason, []), dialogue.replies.get(reason))
    call = calls[len(turn.calls)]
    function = planner.functions[call.intent]
    values = {key: [_plain(value)] for key, value in call.arguments.items() if value is not FREE_TEXT}
    report = Focus("question" if reason == "question" else "command", [function["name"]], values)
    return Focused(shown, _tools(described, {function["name"]: _schema(function, call)}, True), report)


def _plan(commands: list[Command], planner: Planner, turn: Turn) -> tuple[list[Call], str]:
    """The turn's calls in order, and how the turn ends."""
    readings = (call.result for call in turn.calls if call.name.endswith(READ))
    calls: list[Call] = []
    outcomes = set()
    for command in commands:
        own = planner.calls(command, readings)
        outcomes.add("unsupported action" if command.outcome == "command" and not own else command.outcome)
        calls += own
    if len(calls) > MAX_CALLS:
        return [], "unclear device"
    order = (*_REFUSALS, "command", "question", *_IF_NOTHING_ELSE, "no command")
    return calls, next(each for each in order if each in outcomes)


def _messages(home: Home, messages: Messages, start: int) -> Messages:
    """What changes goes before the user's words, which every template puts after the tools."""
    said = messages[start] | {"content": "\n".join([*home.changing, messages[start]["content"]])}
    return [messages[0] | {"content": home.instructions}, *messages[1:start], said, *messages[start + 1 :]]


def _tools(functions: list[dict[str, Any]], allowed: dict[str, Schema], required: bool) -> Tools:
    return Tools([{"type": "function", "function": each} for each in functions], allowed, required, False)


def _arguments(function: dict[str, Any], call: Call) -> dict[str, Schema]:
    """The tool's own schemas for the call's arguments, and for any others that it requires."""
    parameters = function["parameters"]
    return {
        key: properties_of(parameters).get(key, {}) for key in (*call.arguments, *required_of(parameters))
    }


def _schema(function: dict[str, Any], call: Call) -> Schema:
    properties = _arguments(function, call) | {
        key: {"type": "string", "minLength": 1} if value is FREE_TEXT else {"const": _plain(value)}
        for key, value in call.arguments.items()
    }
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return schema | definitions_of(function["parameters"])


def _described(function: dict[str, Any], call: Call) -> dict[str, Any]:
    """Only the arguments in use, and not their values, so that other commands share its cached tokens."""
    summary = str(function.get("description", "")).split(". ")[0]
    parameters = {"type": "object", "properties": _arguments(function, call)}
    return {"name": function["name"], "description": summary, "parameters": parameters}


def _plain(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value
