"""Turns Ollama's bodies into requests. The model checks the ranges of the values."""

from typing import Any, Literal

from msgspec import Struct, field

from edge.daemon.requests import Prompt, Request, conversation
from edge.errors import RequestError
from edge.protocol.errors import UnsupportedRequestError

_AS_THEY_ARE = ("temperature", "top_p", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty")


class _Options(Struct):
    """Integers may come as floats (Home Assistant sends 8192.0). A negative one means unset."""

    num_ctx: int | float | None = None
    num_predict: int | float | None = None
    seed: int | float | None = None
    top_k: int | float | None = None
    temperature: float | None = None
    top_p: float | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop: str | list[str] | None = None


class Named(Struct):
    model: str | None = None
    name: str | None = None  # older clients send this in place of `model`
    stream: bool | None = None


class Common(Named):
    format: Literal["", "json"] | dict[str, Any] | None = None
    options: _Options | None = None
    think: bool | Literal["low", "medium", "high", "max"] | None = None
    truncate: bool | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = None
    keep_alive: float | str | None = None
    focus: bool | None = None


class _Function(Struct):
    name: str
    arguments: dict[str, Any] | str | None = None


class _Call(Struct):
    function: _Function
    id: str | None = None


class _Message(Struct):
    role: str
    content: str | None = None
    thinking: str | None = None
    images: list[str] | None = None
    tool_calls: list[_Call] | None = None
    tool_name: str | None = None
    tool_call_id: str | None = None


class ChatBody(Common):
    messages: list[_Message] | None = None
    tools: list[dict[str, Any]] | None = None


class GenerateBody(Common):
    prompt: str | None = None
    system: str | None = None
    raw: bool | None = None
    # The fields below are not supported. Ignoring them would change the answer, so they are refused.
    suffix: str | None = None
    template: str | None = None
    images: list[str] | None = None
    earlier: list[int] | None = field(default=None, name="context")


def chat_request(body: ChatBody, model: str) -> Request:
    messages = [_message(each, f"messages[{index}]") for index, each in enumerate(body.messages or ())]
    return _request(body, model, messages, [_tool(tool) for tool in body.tools] if body.tools else None)


def generate_request(body: GenerateBody, model: str) -> Request:
    asked = {
        "`suffix`": body.suffix,
        "`template`": body.template,
        "`images`": body.images,
        "`context` (send the earlier turns to /api/chat)": body.earlier,
    }
    UnsupportedRequestError.refuse_any(asked)
    if body.raw and body.system:
        raise RequestError("a `raw` prompt is continued as it is, so it can't have `system`")
    prompt = body.prompt or ""
    return _request(body, model, prompt if body.raw else conversation(prompt, body.system), None)


def load_request(body: Common, model: str) -> Request:
    """The smallest request that makes the service load a model."""
    return Request(
        [0], {"max_tokens": 1}, model=model, context=_whole((body.options or _Options()).num_ctx) or None
    )


def _request(body: Common, model: str, prompt: Prompt, tools: list[dict[str, Any]] | None) -> Request:
    asked = body.options or _Options()
    options = {name: getattr(asked, name) for name in _AS_THEY_ARE} | {
        "seed": _whole(asked.seed),
        "top_k": _whole(asked.top_k),
        "stop": asked.stop or None,
        "schema": {"type": "object"} if body.format == "json" else None if body.format == "" else body.format,
        "tools": tools,
        "focus": body.focus,
        "reasoning": None if body.think is None else bool(body.think),
        "logprobs": body.logprobs,
        "top_logprobs": body.top_logprobs,
    }
    defaults = {"temperature": 0.0, "max_tokens": _whole(asked.num_predict) or None}
    return Request(
        prompt,
        defaults | {name: value for name, value in options.items() if value is not None},
        stream=body.stream is not False,
        model=model,
        context=_whole(asked.num_ctx) or None,
        truncate=body.truncate is not False,
    )


def _whole(number: int | float | None) -> int | None:
    return None if number is None or number < 0 else min(int(number), 2**63)


def _message(message: _Message, where: str) -> dict[str, Any]:
    if message.images:
        raise UnsupportedRequestError(f"this release reads only text, but {where} has `images`")
    more = {
        "reasoning_content": message.thinking,
        "tool_calls": [_call(call) for call in message.tool_calls or ()],
        "tool_call_id": message.tool_call_id,
        "name": message.tool_name,
    }
    given = {name: value for name, value in more.items() if value}
    return {"role": message.role.lower(), "content": message.content or ""} | given


def _call(call: _Call) -> dict[str, Any]:
    function = {"name": call.function.name, "arguments": call.function.arguments or {}}
    return ({"id": call.id} if call.id else {}) | {"type": "function", "function": function}


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    """Ollama's Go client sends null or an empty type for what a tool's parameters omit. Remove those."""
    function = tool.get("function")
    if not (isinstance(function, dict) and isinstance(function.get("parameters"), dict)):
        return tool
    parameters = {key: value for key, value in function["parameters"].items() if value not in (None, "")}
    if parameters.keys() <= {"type", "required"} and not parameters.get("required"):
        parameters["properties"] = {}
    return tool | {"function": function | {"parameters": parameters}}
