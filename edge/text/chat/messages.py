"""Checks chat messages, and brings them into the form that templates expect."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from edge.errors import RequestError

# A closed set, because some templates build a control token's spelling from the role.
ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
MAX_DEPTH = 64


def check_text(text: object, what: str) -> str:
    if not isinstance(text, str):
        raise RequestError(f"{what} must be a string, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise RequestError(f"{what} has a lone surrogate at character {error.start}") from None
    return text


def check_messages(messages: Sequence[object]) -> list[dict[str, Any]]:
    return [_message(message, f"messages[{index}]") for index, message in enumerate(messages)]


def check_json(value: object, where: str) -> Any:
    """A copy in plain lists and dicts."""
    return _walk(value, lambda text: check_text(text, where), where)


def map_tools(tools: list[dict[str, Any]], change: Callable[[str], str]) -> list[dict[str, Any]]:
    return [_walk(tool, change, "a tool") for tool in tools]


def map_text(messages: list[dict[str, Any]], change: Callable[[str], str]) -> list[dict[str, Any]]:
    """Apply `change` to every string that the sender chose."""
    return [_walk(message, change, "a message") | {"role": message["role"]} for message in messages]


def without_system(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Each system message becomes the start of the user's message that follows it, or one of its own."""
    result: list[dict[str, Any]] = []
    for before, message in zip([None, *messages], messages, strict=False):
        turn = message | {"role": "user"} if message["role"] == "system" else message
        if before and before["role"] == "system" and turn["role"] == "user":
            turn = _joined(result.pop(), turn)
        result.append(turn)
    return result


def alternating(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Neighbours of one role become one message, unless that would lose a field."""
    result: list[dict[str, Any]] = []
    for message in messages:
        if result and result[-1]["role"] == message["role"] and result[-1].keys() == {"role", "content"}:
            result[-1] = _joined(result[-1], message)
        else:
            result.append(message)
    return result


def _joined(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    return second | {"content": "\n\n".join(filter(None, (first["content"], second["content"])))}


def _message(message: object, where: str) -> dict[str, Any]:
    if not isinstance(message, Mapping):
        raise RequestError(f"{where} must have a role and content, but is of type {type(message).__name__}")
    role = message.get("role")
    if not isinstance(role, str) or role not in ROLES:
        raise RequestError(f"{where}.role must be one of {', '.join(ROLES)}")
    content = message.get("content")
    if isinstance(content, list | tuple):
        content = "".join(_part(part, f"{where}.content[{index}]") for index, part in enumerate(content))
    elif content is None and (message.get("tool_calls") or message.get("reasoning_content")):
        content = ""
    elif not isinstance(content, str):
        raise RequestError(f"{where}.content must be a string or a list of text parts")
    fields = {key: value for key, value in message.items() if value is not None}
    check_text(fields.get("reasoning_content", ""), f"{where}.reasoning_content")
    fields |= {"role": ROLES[role], "content": content}
    checked: dict[str, Any] = check_json(fields, where)
    return checked


def _part(part: object, where: str) -> str:
    if not isinstance(part, Mapping) or part.get("type") != "text":
        raise RequestError(f'{where} must be {{"type": "text", "text": ...}}; Edge reads only text')
    return check_text(part.get("text"), f"{where}.text")


def _walk(value: object, change: Callable[[str], str], where: str, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise RequestError(f"{where} is nested more than {MAX_DEPTH} deep")
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {change(key): _walk(item, change, where, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_walk(item, change, where, depth + 1) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    raise RequestError(f"{where} may hold only JSON values, not {type(value).__name__}")
