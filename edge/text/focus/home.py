"""Narrows a request from Home Assistant to the one call that is due, or to speech."""

from typing import Any

from edge.protocol.reply import Focus
from edge.text.chat.messages import Messages
from edge.text.chat.tools import Tools
from edge.text.focus.commands import Command, Dialogue
from edge.text.focus.home_assistant import Home
from edge.text.focus.intents import READ, Arguments, Intents, Schema, Step
from edge.text.focus.ranking import relevant
from edge.text.focus.turn import Focused, Turn, last_turn

MAX_CALLS = 9  # Home Assistant allows ten requests for a command, and the last is for speech

# The outcomes that have a fixed reply, the most telling first.
_REFUSALS = ("not now", "unclear device", "no such device", "unsupported action", "negation")


def focus_on_home(home: Home, messages: Messages, tools: Tools) -> Focused:
    turn = last_turn(messages)
    intents = Intents(home, [tool["function"] for tool in tools.described])
    dialogue = Dialogue(intents.devices, home.area, intents.suits)
    commands = dialogue.commands(messages)
    steps, refusal = _plan(commands, intents, turn)
    failed = any(call.failed for call in turn.calls)
    step = steps[len(turn.calls)] if len(turn.calls) < len(steps) and not failed else None

    # Every request of a turn describes the same tools, so that each finds the one before in the prefix cache.
    functions = intents.functions
    described = {name: _described(functions[name], each) for s in steps for name, each in s.tools.items()}
    due = step.tools if step else {}
    allowed = {functions[name]["name"]: _schema(functions[name], each) for name, each in due.items()}
    if not steps and refusal in (None, "no such device") and commands[-1].clause.mood != "negation":
        described = {
            each["name"]: each for each in relevant(intents.others(), messages[turn.start]["content"])
        }
        allowed = {name: tools.allowed[name] for name in described if not turn.calls}
        refusal = None if described else refusal
    listed = [{"type": "function", "function": function} for function in described.values()]
    narrowed = Tools(listed, allowed, required=bool(step and step.required), parallel=False)

    speech = dialogue.replies[refusal] if refusal and not step and not failed else None
    outcomes = {command.outcome for command in commands}
    asked = "command" if outcomes & {"act", "guess"} else "question" if "read" in outcomes else "no command"
    reason = "failed call" if failed else refusal if refusal and speech else asked
    report = Focus(reason, list(allowed), _values(step))
    return Focused(_messages(home, messages, turn.start), narrowed, report, speech)


def _plan(commands: list[Command], intents: Intents, turn: Turn) -> tuple[list[Step], str | None]:
    """The turn's calls in order, and why something that was asked for is not among them."""
    readings = [call.result for call in turn.calls if call.name.endswith(READ)]
    steps: list[Step] = []
    outcomes = set()
    for command in commands:
        own = list(intents.steps(command, "".join(readings[-1:])))
        outcomes.add(
            "unsupported action" if command.outcome in ("act", "guess") and not own else command.outcome
        )
        steps += own
    if len(steps) > MAX_CALLS:
        return [], "unclear device"
    return steps, next((each for each in _REFUSALS[: -1 if steps else None] if each in outcomes), None)


def _messages(home: Home, messages: Messages, start: int) -> Messages:
    """What changes goes before the user's words, which every template puts after the tools."""
    said = messages[start] | {"content": "\n".join([*home.changing, messages[start]["content"]])}
    return [messages[0] | {"content": home.instructions}, *messages[1:start], said, *messages[start + 1 :]]


def _taken(function: dict[str, Any], arguments: Arguments) -> Arguments:
    """Those of the arguments that the tool has, and any others that it requires, as for a script's fields."""
    parameters = function["parameters"]
    own = parameters.get("properties", {})
    required = {key: own.get(key, {}) for key in parameters.get("required", ())}
    return {key: schema for key, schema in arguments.items() if key in own} | {
        key: schema for key, schema in required.items() if key not in arguments
    }


def _schema(function: dict[str, Any], arguments: Arguments) -> Schema:
    properties = _taken(function, arguments)
    return {"type": "object", "properties": properties, "required": list(properties)}


def _described(function: dict[str, Any], arguments: Arguments) -> dict[str, Any]:
    """Only the arguments in use, and not their values, so that other commands share its cached tokens."""
    own = function["parameters"].get("properties", {})
    properties = {key: own.get(key, {}) for key in _taken(function, arguments)}
    summary = str(function.get("description", "")).split(". ")[0]
    return {
        "name": function["name"],
        "description": summary,
        "parameters": {"type": "object", "properties": properties},
    }


def _values(step: Step | None) -> dict[str, list[Any]]:
    arguments = next(iter(step.tools.values())) if step else {}
    return {key: [schema["const"]] for key, schema in arguments.items() if "const" in schema}
