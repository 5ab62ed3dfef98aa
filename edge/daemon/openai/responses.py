"""Turns a request of OpenAI's Responses API into a chat."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

from msgspec import Struct

from edge.daemon.openai.bodies import Body, Format, ImageUrl, Message, Part
from edge.daemon.openai.requests import messages_of, request_from
from edge.daemon.requests import Request
from edge.errors import RequestError
from edge.protocol.errors import UnsupportedRequestError
from edge.protocol.reply_json import Json

_TEXTS = ("input_text", "output_text", "text", "reasoning_text", "summary_text", "refusal")


class _Content(Struct, omit_defaults=True):
    type: str
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    detail: str | None = None


class Item(Struct, omit_defaults=True):
    """A message, a call, a call's result, some reasoning, or the id of an earlier output."""

    type: str | None = None
    id: str | None = None
    role: str | None = None
    content: str | list[_Content] | None = None
    summary: list[_Content] | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    output: str | list[_Content] | None = None


class _Text(Struct):
    format: Format | None = None


class _Stored(Struct):
    id: str


class ResponsesBody(Body):
    """It also takes a chat's fields, such as `seed`, `top_k` and `focus`."""

    input: str | list[Item] | None = None
    instructions: str | None = None
    previous_response_id: str | None = None
    conversation: str | _Stored | None = None  # type: ignore[assignment]  # a request makes it a name
    max_output_tokens: int | None = None
    text: _Text | None = None
    truncation: Literal["auto", "disabled"] | None = None
    include: list[str] | None = None
    store: bool | None = None
    metadata: Any = None
    # The fields below are not supported. Ignoring them would change the answer, so they are refused.
    prompt: Any = None
    background: bool | None = None


def input_items(body: ResponsesBody, output_item: Callable[[str], Item]) -> list[Item]:
    """`output_item` gives the item of an earlier response that has an id."""
    if body.input is None and body.previous_response_id is None and body.conversation is None:
        raise RequestError("the request needs `input`")
    if isinstance(body.input, str):
        return [Item(role="user", content=body.input)]
    items, seen = list(body.input or ()), set()
    for index, item in enumerate(items):
        if item.id and item.type in ("item_reference", None) and not item.role:
            if item.id in seen:
                raise RequestError(f"input[{index}] refers to an item for the second time")
            seen.add(item.id)
            items[index] = output_item(item.id)
    return items


def settings_of(body: ResponsesBody) -> Json:
    """The fields that a response repeats."""
    form = body.text and body.text.format
    text = {"type": form.type, "name": form.name, "schema": form.schema} if form else {"type": "text"}
    names = ("instructions", "max_output_tokens", "previous_response_id", "temperature", "top_p")
    return {name: getattr(body, name) for name in names} | {
        "metadata": body.metadata or {},
        "parallel_tool_calls": body.parallel_tool_calls is not False,
        "text": {"format": {key: value for key, value in text.items() if value is not None}},
        "tool_choice": body.tool_choice or "auto",
        "tools": body.tools or [],
        "truncation": body.truncation or "disabled",
    }


def responses_request(body: ResponsesBody, items: Sequence[Item]) -> Request:
    """`items` are those of the previous response, and then the request's own. This changes `body`."""
    asked = {
        "`prompt` (a stored template)": body.prompt,
        "`background`": body.background,
        "`messages` on this route (use `input`)": body.messages,
    }
    UnsupportedRequestError.refuse_any(asked)
    if body.previous_response_id is not None and body.conversation is not None:
        raise RequestError("give only one of `previous_response_id` and `conversation`")
    if isinstance(body.conversation, _Stored):
        body.conversation = body.conversation.id
    if body.max_output_tokens is not None:
        body.max_tokens = body.max_output_tokens
    if "message.output_text.logprobs" in (body.include or ()):
        body.logprobs = True
    if body.text and body.text.format:
        body.response_format = body.text.format
    if body.tools:
        body.tools = [_function(tool, f"tools[{index}]") for index, tool in enumerate(body.tools)]
    if isinstance(body.tool_choice, dict):
        body.tool_choice = _function(body.tool_choice, "tool_choice")
    body.system = "\n\n".join(filter(None, (body.instructions, body.system)))
    body.messages = _messages(items)
    if not body.messages and body.conversation is None:
        raise RequestError("`input` is empty")
    return replace(request_from(body, messages_of(body)), truncate=body.truncation == "auto")


def _function(tool: Any, where: str) -> Json:
    """A function's fields are at the top here, and one level down in a chat."""
    if not isinstance(tool, dict):
        raise RequestError(f"{where} must be an object")
    if (kind := tool.get("type", "function")) != "function":
        raise UnsupportedRequestError(
            f"Edge calls only functions, but {where} has the type {str(kind)[:40]!r}"
        )
    own = {key: value for key, value in tool.items() if key != "type"}
    return {"type": "function", "function": own.get("function", own)}


def _messages(items: Sequence[Item]) -> list[Message]:
    """The assistant's reasoning, text and calls are an item each here, and one message in a chat."""
    messages: list[Message] = []

    def assistants(has_room: Callable[[Message], bool]) -> Message:
        if not (messages and messages[-1].role == "assistant" and has_room(messages[-1])):
            messages.append(Message("assistant", ""))
        return messages[-1]

    for index, item in enumerate(items):
        where = f"input[{index}]"
        match item.type or "message":
            case "message" if item.role == "assistant":
                assistants(lambda last: not last.content).content = _parts(item.content, where)
            case "message":
                messages.append(Message(_needed(item.role, "role", where), _parts(item.content, where)))
            case "reasoning":
                if text := _text(item.content or item.summary or "", where):
                    fresh = assistants(lambda last: last == Message("assistant", ""))
                    fresh.reasoning_content = text
            case "function_call":
                function = {"name": _needed(item.name, "name", where), "arguments": item.arguments or "{}"}
                call = {
                    "id": _needed(item.call_id, "call_id", where),
                    "type": "function",
                    "function": function,
                }
                turn = assistants(lambda last: True)
                turn.tool_calls = [*(turn.tool_calls or ()), call]
            case "function_call_output":
                call_id = _needed(item.call_id, "call_id", where)
                messages.append(Message("tool", _parts(item.output, where), tool_call_id=call_id))
            case kind:
                raise UnsupportedRequestError(f"this release does not support {where}, a {kind[:40]!r}")
    return messages


def _needed(value: str | None, name: str, where: str) -> str:
    if value is None:
        raise RequestError(f"{where} has no `{name}`")
    return value


def _parts(content: str | list[_Content] | None, where: str) -> str | list[Part]:
    if content is None:
        raise RequestError(f"{where} has no content")
    return content if isinstance(content, str) else [_part(each, where) for each in content]


def _part(content: _Content, where: str) -> Part:
    if content.type in _TEXTS:
        return Part("text", _needed(content.refusal or content.text, "text", f"a part of {where}"))
    if content.type != "input_image":
        raise UnsupportedRequestError(
            f"this release reads only text and images, but {where} has {content.type[:40]!r}"
        )
    url = _needed(content.image_url, "image_url", f"an image in {where}")
    return Part(
        "image_url", image_url=ImageUrl(url, "high" if content.detail == "original" else content.detail)
    )


def _text(content: str | list[_Content], where: str) -> str:
    return content if isinstance(content, str) else "".join(_part(each, where).text or "" for each in content)
