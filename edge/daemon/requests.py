"""Turns the JSON that clients send into requests. The model checks the ranges of the values."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import msgspec

from edge.daemon.errors import UnsupportedRequestError
from edge.errors import RequestError

Prompt = str | list[int] | list[dict[str, Any]]
T = TypeVar("T")
_Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
_SWITCHES = ("enable_thinking", "thinking")  # in `chat_template_kwargs`

# A JSON escape. The group holds half of a surrogate pair that lacks its other half.
_ESCAPE = re.compile(rb"\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][0-9a-f]{2})|\\.", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    prompt: Prompt
    options: dict[str, Any] = field(default_factory=dict)  # keywords for `model.stream`
    stream: bool = False
    include_usage: bool = False
    return_tokens: bool = False


class Options(msgspec.Struct):
    """The fields that go to `model.stream` under their own names. Null means left out."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    min_p: float | None = None
    repeat_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    seed: int | None = None
    stop: str | list[str] | None = None
    ignore_eos: bool | None = None
    reasoning: bool | None = None


class _Part(msgspec.Struct):
    type: str
    text: str | None = None


class _Message(msgspec.Struct):
    role: str
    content: str | list[_Part] | None = None
    reasoning_content: str | None = None
    tool_calls: Any = None
    function_call: Any = None


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _Format(msgspec.Struct):
    type: str


class _Reasoning(msgspec.Struct):
    enabled: bool | None = None
    effort: _Effort | None = None


class _Body(Options):
    reasoning: bool | _Reasoning | None = None  # type: ignore[assignment]  # `_reasoning` makes it a bool
    reasoning_effort: _Effort | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    messages: list[_Message] | None = None
    prompt: str | list[int | str | list[int]] | None = None
    raw: bool | None = None
    max_completion_tokens: int | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    return_tokens: bool | None = None
    # The rest would change the answer, so they are read in order to be refused.
    tools: Any = None
    tool_choice: Any = None
    functions: Any = None
    response_format: _Format | None = None
    json_schema: Any = None
    grammar: Any = None
    n: int | None = None
    best_of: int | None = None
    logprobs: bool | int | None = None
    top_logprobs: int | None = None
    logit_bias: Any = None
    echo: bool | None = None
    suffix: str | None = None
    modalities: list[str] | None = None


def decode(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data.decode("utf-8-sig").lstrip(), type=kind)
    except msgspec.ValidationError as error:
        raise RequestError(f"the request has a wrong field: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        # msgspec may report this as truncated input.
        if lone := next((escape for escape in _ESCAPE.finditer(data) if escape[1]), None):
            raise RequestError(
                f"the request has a lone surrogate, {lone[1].decode()}, at byte {lone.start()}: "
                "half of a character, as when a string is cut inside an emoji"
            ) from None
        raise RequestError(f"the request is not valid JSON: {error}") from None
    except RecursionError:
        raise RequestError("the request's JSON is nested too deeply") from None


def parse_chat(data: bytes) -> Request:
    """The body of /v1/chat/completions."""
    body = decode(data, _Body)
    return _request(body, _messages(body))


def parse_completion(data: bytes) -> Request:
    """The body of /v1/completions."""
    body = decode(data, _Body)
    return _request(body, _raw_prompt(body))


def parse_ask(data: bytes) -> Request:
    """A JSON request over MQTT: a chat body, or `prompt`, which is a user's message unless `raw` is true."""
    body = decode(data, _Body)
    if (body.prompt is None) == (body.messages is None):
        raise RequestError("the request needs either `messages` or `prompt`, and not both")
    if body.raw:
        return _request(body, _raw_prompt(body))
    if body.prompt is None:
        return _request(body, _messages(body))
    if not isinstance(body.prompt, str):
        raise RequestError("`prompt` must be a string, unless `raw` is true")
    return _request(body, conversation(body.prompt))


def conversation(text: str, system: str | None = None) -> list[dict[str, Any]]:
    """One user's message, after the system prompt if there is one."""
    opening = [{"role": "system", "content": system}] if system else []
    return [*opening, {"role": "user", "content": text}]


def _request(body: _Body, prompt: Prompt) -> Request:
    _refuse_unsupported(body)
    if body.max_completion_tokens is not None:
        body.max_tokens = body.max_completion_tokens
    body.reasoning = _reasoning(body)
    given = {name: value for name in Options.__struct_fields__ if (value := getattr(body, name)) is not None}
    return Request(
        prompt,
        {"temperature": 0.0, "max_tokens": None} | given,
        stream=bool(body.stream),
        include_usage=bool(body.stream_options and body.stream_options.include_usage),
        return_tokens=bool(body.return_tokens),
    )


def _reasoning(body: _Body) -> bool | None:
    """Clients have several ways to say it. The first that is given counts."""
    choices = [(body.chat_template_kwargs or {}).get(name) for name in _SWITCHES]
    if not all(isinstance(choice, bool | None) for choice in choices):
        raise RequestError(f"in `chat_template_kwargs`, {' and '.join(_SWITCHES)} must be true or false")
    asked = body.reasoning if isinstance(body.reasoning, _Reasoning) else _Reasoning(body.reasoning)
    choices += [
        asked.enabled,
        *(effort != "none" for effort in (asked.effort, body.reasoning_effort) if effort),
    ]
    return next((choice for choice in choices if choice is not None), None)


def _refuse_unsupported(body: _Body) -> None:
    variables = (body.chat_template_kwargs or {}).keys() - _SWITCHES
    asked = {
        f"`chat_template_kwargs` other than {' and '.join(_SWITCHES)}": variables,
        "`tools`": body.tools,
        "`tool_choice`": body.tool_choice not in (None, "none", "auto"),
        "`functions`": body.functions,
        "a `response_format` other than text": body.response_format and body.response_format.type != "text",
        "`json_schema`": body.json_schema is not None,
        "`grammar`": body.grammar,
        "`n` other than 1": body.n not in (None, 1),
        "`best_of` other than 1": body.best_of not in (None, 1),
        # On /v1/completions, 0 asks for the chosen token's log-probability.
        "`logprobs`": body.logprobs is not None and body.logprobs is not False,
        "`top_logprobs`": body.top_logprobs,
        "`logit_bias`": body.logit_bias,
        "`echo`": body.echo,
        "`suffix`": body.suffix,
        "`modalities` other than text": set(body.modalities or ()) - {"text"},
    }
    if unsupported := [name for name, wanted in asked.items() if wanted]:
        raise UnsupportedRequestError(f"this release does not support {', '.join(unsupported)}")


def _messages(body: _Body) -> list[dict[str, Any]]:
    if not body.messages:
        raise RequestError("the request needs `messages`, with at least one message")
    return [_message(message, f"messages[{index}]") for index, message in enumerate(body.messages)]


def _message(message: _Message, where: str) -> dict[str, Any]:
    if message.tool_calls or message.function_call or message.role in ("tool", "function"):
        raise UnsupportedRequestError(
            f"this release does not support tool calls or their results, as in {where}"
        )
    role = "system" if message.role == "developer" else message.role
    if role not in ("system", "user", "assistant"):
        raise RequestError(f"{where} has the role {role[:40]!r}; use system, user or assistant")
    reasoning = {"reasoning_content": message.reasoning_content} if message.reasoning_content else {}
    if message.content is None and not reasoning:
        raise RequestError(f"{where} has no `content`")
    if isinstance(message.content, list):
        for part in message.content:
            if part.type != "text":
                raise UnsupportedRequestError(
                    f"this release reads only text, but {where} has {part.type[:40]!r}"
                )
            if part.text is None:
                raise RequestError(f"{where} has a text part without `text`")
    return {"role": role, "content": msgspec.to_builtins(message.content)} | reasoning


def _raw_prompt(body: _Body) -> str | list[int]:
    if body.prompt is None:
        raise RequestError("the request needs `prompt`")
    if isinstance(body.prompt, str):
        return body.prompt
    tokens = [item for item in body.prompt if isinstance(item, int)]
    if len(tokens) == len(body.prompt):
        return tokens
    # OpenAI's batch form, in which some clients send even a single prompt.
    first, *others = body.prompt
    if others or isinstance(first, int):
        raise UnsupportedRequestError(
            "this release takes one `prompt` in a request: a string or a list of tokens"
        )
    return first
