"""Turns Ollama's bodies into requests. The model checks the ranges of the values."""

import re
from typing import Any, Literal

from msgspec import Struct, field

from edge.daemon.openai.bodies import ignored_in
from edge.daemon.openai.fields import ignoring
from edge.daemon.requests import Prompt, Request, conversation, with_images, with_system
from edge.errors import RequestError
from edge.protocol.errors import UnsupportedRequestError

_AS_THEY_ARE = ("temperature", "top_p", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty")
_NO_TIME = re.compile(r"[+-]?(0+(\.0*)?[a-zµ]{0,2})+")  # as a number, or as a duration such as 0m0s


class _Options(Struct):
    """A negative whole number means unset."""

    num_ctx: int | None = None
    num_predict: int | None = None
    seed: int | None = None
    top_k: int | None = None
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

    @property
    def wanted(self) -> str:
        return self.model or self.name or ""


class Common(Named, dict=True):
    format: Literal["", "json"] | dict[str, Any] | None = None
    options: _Options | None = None
    think: bool | Literal["low", "medium", "high", "max"] | None = None
    truncate: bool | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = None
    keep_alive: float | str | None = None
    focus: bool | None = None
    system: str | None = None
    images: list[str] | None = None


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
    raw: bool | None = None
    # The fields below are not supported. Ignoring them would change the answer, so they are refused.
    suffix: str | None = None
    template: str | None = None
    earlier: list[int] | None = field(default=None, name="context")


def is_no_time(keep_alive: float | str | None) -> bool:
    """Whether `keep_alive` asks for the model to be unloaded."""
    return bool(_NO_TIME.fullmatch(str(keep_alive)[:100]))


def chat_request(body: ChatBody) -> Request:
    messages = with_system([_message(each) for each in body.messages or ()], body.system)
    messages = with_images(messages, body.images)
    last = messages[-1]
    continues = last["role"] == "assistant" and "tool_calls" not in last
    tools = [_tool(tool) for tool in body.tools] if body.tools else None
    return _request(body, messages, {"tools": tools, "continue_final_message": continues or None})


def generate_request(body: GenerateBody) -> Request:
    asked = {
        "`suffix`": body.suffix,
        "`template`": body.template,
        "`context` (send the earlier turns to /api/chat)": body.earlier,
    }
    UnsupportedRequestError.refuse_any(asked)
    prompt = body.prompt or ""
    if not body.raw:
        return _request(body, with_images(conversation(prompt, body.system), body.images), {})
    if body.system or body.images:
        raise RequestError("a `raw` prompt is continued as it is, so it can't have `system` or `images`")
    return _request(body, prompt, {})


def load_request(body: Common) -> Request:
    """The smallest request that makes the service load a model."""
    context = _set((body.options or _Options()).num_ctx) or None
    return Request([0], {"max_tokens": 1}, model=body.wanted, context=context)


def _request(body: Common, prompt: Prompt, more: dict[str, Any]) -> Request:
    asked = body.options or _Options()
    options = {name: getattr(asked, name) for name in _AS_THEY_ARE} | {
        "seed": _set(asked.seed),
        "top_k": _set(asked.top_k),
        "stop": asked.stop or None,
        "schema": {"type": "object"} if body.format == "json" else None if body.format == "" else body.format,
        "max_tokens": _set(asked.num_predict) or None,
        "focus": body.focus,
        "reasoning": None if body.think is None else bool(body.think),
        "logprobs": body.logprobs,
        "top_logprobs": body.top_logprobs,
    }
    return Request(
        prompt,
        {name: value for name, value in (options | more).items() if value is not None},
        stream=body.stream is not False,
        model=body.wanted,
        context=_set(asked.num_ctx) or None,
        truncate=body.truncate is not False,
        warnings=ignoring(ignored_in(body)),
        unload=is_no_time(body.keep_alive),
    )


def _set(number: int | None) -> int | None:
    return None if number is None or number < 0 else min(number, 2**63)


def _message(message: _Message) -> dict[str, Any]:
    more = {
        "images": message.images,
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
