"""Checks chat messages, and brings them into the form that templates expect."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeGuard

from edge.errors import RequestError
from edge.text.chat.image_parts import Part, check_image, check_totals

Messages = list[dict[str, Any]]

# Other roles are refused, because some templates build a control token's spelling from the role.
ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
MAX_DEPTH = 64


def is_chat(prompt: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(prompt, list | tuple) and bool(prompt) and isinstance(prompt[0], Mapping)


def check_text(text: object, what: str) -> str:
    """Returns a plain `str`. JSON encoders refuse its subclasses, such as NumPy's."""
    if not isinstance(text, str):
        raise RequestError(f"{what} must be a string, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise RequestError(f"{what} has a lone surrogate at character {error.start}") from None
    return str.__str__(text)


def check_messages(messages: Sequence[object]) -> Messages:
    checked = [_message(message, f"messages[{index}]") for index, message in enumerate(messages)]
    check_totals(checked)
    return checked


def check_json(value: object, where: str) -> Any:
    """Check that `value` holds only JSON values, and return a copy in plain lists and dicts."""
    return map_strings(value, lambda text: check_text(text, where), where)


def map_messages(messages: Messages, change: Callable[[str], str]) -> Messages:
    """Apply `change` to every string in the messages, except their roles."""
    return [map_strings(message, change, "a message") | {"role": message["role"]} for message in messages]


def without_system(messages: Messages) -> Messages:
    """Join each system message to the user message that follows it, or else make it a user message.

    One that follows a tool's result joins that, since some templates allow only the assistant to speak next.
    """
    result: Messages = []
    for before, message in zip([None, *messages], messages, strict=False):
        turn = message | {"role": "user"} if message["role"] == "system" else message
        if result and result[-1]["role"] == "tool" and message["role"] == "system":
            turn = result[-1] | {"content": _joined(result.pop(), turn)["content"]}
        elif before and before["role"] == "system" and turn["role"] == result[-1]["role"] == "user":
            turn = _joined(result.pop(), turn)
        result.append(turn)
    return result


def opening_system(messages: Messages) -> int:
    """How many system messages the chat starts with."""
    return next((at for at, each in enumerate(messages) if each["role"] != "system"), len(messages))


def alternating(messages: Messages) -> Messages:
    """A chat that a strict template takes: system text only at the start, then the user, and turns in turn.

    Consecutive messages of the same role are joined, unless that would lose a field.
    """
    count = opening_system(messages)
    turns = without_system(messages[count:])
    if turns and turns[0]["role"] == "assistant":
        turns.insert(0, {"role": "user", "content": ""})
    result: Messages = []
    for message in messages[:count] + turns:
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
    content, images = message.get("content"), message.get("images") or ()
    if not isinstance(images, list | tuple):
        raise RequestError(f"{where}.images must be a list")
    if content is None and (images or message.get("tool_calls") or message.get("reasoning_content")):
        content = ""
    if not isinstance(content, str | list | tuple):
        raise RequestError(f"{where}.content must be a string or a list of parts")
    parts = [check_image(image, f"{where}.images[{index}]") for index, image in enumerate(images)]
    if isinstance(content, str):
        parts += [{"type": "text", "text": content}]
    else:
        parts += [_part(part, f"{where}.content[{index}]") for index, part in enumerate(content)]
    if all(part["type"] == "text" for part in parts):
        content = "".join(part["text"] for part in parts)
    elif role == "user":
        content = parts
    else:
        raise RequestError(f"{where} has an image, which only a user's message may have")
    fields = {key: value for key, value in message.items() if value is not None and key != "images"}
    check_text(fields.get("reasoning_content", ""), f"{where}.reasoning_content")
    fields |= {"role": ROLES[role], "content": content}
    checked: dict[str, Any] = check_json(fields, where)
    return checked


def _part(part: object, where: str) -> Part:
    if isinstance(part, Mapping) and part.get("type") == "image_url":
        return check_image(part.get("image_url"), f"{where}.image_url")
    if not isinstance(part, Mapping) or part.get("type") != "text":
        raise RequestError(f'{where} must be of the type "text" or "image_url"; Edge reads only those')
    if part.get("image_url"):
        raise RequestError(f'{where} has an image_url but is of the type "text"; give the image its own part')
    return {"type": "text", "text": check_text(part.get("text"), f"{where}.text")}


def map_strings(value: object, change: Callable[[str], str], where: str, depth: int = 0) -> Any:
    """Copy a JSON value, with `change` applied to every key and string. `where` names it in errors."""
    if depth > MAX_DEPTH:
        raise RequestError(f"{where} is nested more than {MAX_DEPTH} deep")
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Mapping):
        return {change(key): map_strings(item, change, where, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change, where, depth + 1) for item in value]
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)  # and not a subclass
    raise RequestError(f"{where} may hold only JSON values, not {type(value).__name__}")
