"""Turns OpenAI's bodies into requests. The model checks the ranges of the values."""

from typing import Any

import msgspec

from edge.daemon.openai.bodies import Body, Message, Reasoning, ignored_in
from edge.daemon.openai.fields import ignoring
from edge.daemon.requests import Prompt, Request, with_images, with_system
from edge.errors import RequestError
from edge.protocol.errors import UnsupportedRequestError
from edge.protocol.limits import MAX_SEQUENCES
from edge.protocol.options import Options
from edge.text.chat.messages import is_chat

_SWITCHES = ("enable_thinking", "thinking")  # the keys of `chat_template_kwargs` that switch reasoning


def request_from(body: Body, prompt: Prompt) -> Request:
    """`prompt` is what the route made of the body's `messages` or `prompt`."""
    _refuse_unsupported(body)
    ignored = ignored_in(body)
    if is_chat(prompt) or (prompt == [] and body.conversation is not None):
        messages: Any = prompt
        prompt = with_images(with_system(messages, body.system), body.images)
        ignored += [name for name in ("prompt", "raw") if body.messages and getattr(body, name)]
        names = (each.name for each in body.messages or () if each.role != "tool")
        ignored += ["messages.name"] if any(names) else []
    elif body.images:
        raise RequestError("`images` can go only with a chat, and not with a text to continue")
    else:
        ignored += [name for name in ("system", "messages") if getattr(body, name)]
    if body.max_completion_tokens is not None:
        body.max_tokens = body.max_completion_tokens
    body.reasoning = _reasoning(body)
    body.schema = _schema(body)
    if not isinstance(body.logprobs, bool | None):
        body.logprobs, body.top_logprobs = True, body.logprobs
    given = {name: value for name in Options.__struct_fields__ if (value := getattr(body, name)) is not None}
    return Request(
        prompt,
        given,
        stream=bool(body.stream),
        include_usage=bool(body.stream_options and body.stream_options.include_usage),
        return_tokens=bool(body.return_tokens),
        progress=bool(body.progress),
        model=body.model if isinstance(body.model, str) else None,
        warnings=ignoring(ignored),
    )


def take_count(body: Body) -> int:
    """Take `n` out of the body, for a route that can give several replies."""
    count, body.n = 1 if body.n is None else body.n, None
    if not 1 <= count <= MAX_SEQUENCES:
        raise RequestError(f"n must be from 1 to {MAX_SEQUENCES}, not {count}")
    if count > 1 and body.conversation is not None:
        raise RequestError("a conversation takes one reply to a turn, so `n` must be 1")
    if body.best_of == count:  # all of them are returned
        body.best_of = None
    return count


def _schema(body: Body) -> dict[str, Any] | None:
    """The JSON schema, from Edge's `schema`, llama.cpp's `json_schema` or OpenAI's `response_format`."""
    given = [schema for schema in (body.schema, body.json_schema) if schema is not None]
    if (wanted := body.response_format) and wanted.type != "text":
        if (schema := (wanted.json_schema or wanted).schema) is not None:
            given.append(schema)
        elif wanted.type == "json_schema":
            raise RequestError("`response_format` has no `json_schema.schema`")
        elif not given:
            given.append({"type": "object"})
    if len(given) > 1:
        raise RequestError("give only one of `schema`, `json_schema` and `response_format`")
    return given[0] if given else None


def _reasoning(body: Body) -> bool | None:
    """Whether to reason. Clients have several fields for this, and the first that is set wins."""
    choices = [(body.chat_template_kwargs or {}).get(name) for name in _SWITCHES]
    if not all(isinstance(choice, bool | None) for choice in choices):
        raise RequestError(f"in `chat_template_kwargs`, {' and '.join(_SWITCHES)} must be true or false")
    asked = body.reasoning if isinstance(body.reasoning, Reasoning) else Reasoning(body.reasoning)
    choices += [
        asked.enabled,
        *(effort != "none" for effort in (asked.effort, body.reasoning_effort) if effort),
    ]
    return next((choice for choice in choices if choice is not None), None)


def _refuse_unsupported(body: Body) -> None:
    variables = (body.chat_template_kwargs or {}).keys() - _SWITCHES
    asked = {
        f"`chat_template_kwargs` other than {' and '.join(_SWITCHES)}": variables,
        "`functions` (use `tools`)": body.functions,
        "`grammar`": body.grammar,
        "`n` other than 1 here (only the HTTP routes for completions take it)": body.n not in (None, 1),
        "`best_of` other than `n`": body.best_of not in (None, 1),
        "`echo`": body.echo,
        "`suffix`": body.suffix,
        "`modalities` other than text": set(body.modalities or ()) - {"text"},
    }
    UnsupportedRequestError.refuse_any(asked)


def messages_of(body: Body) -> list[dict[str, Any]]:
    if not body.messages and body.conversation is None:
        raise RequestError("the request needs `messages`, with at least one message")
    return [_message(message, f"messages[{index}]") for index, message in enumerate(body.messages or ())]


def _message(message: Message, where: str) -> dict[str, Any]:
    if message.function_call or message.role == "function":
        raise UnsupportedRequestError(f"{where} has a function call in the old form; use `tool_calls`")
    role = "system" if message.role == "developer" else message.role
    if role not in ("system", "user", "assistant", "tool"):
        raise RequestError(f"{where} has the role {role[:40]!r}; use system, user, assistant or tool")
    names = (
        "images",
        "reasoning_content",
        "tool_calls",
        *(("tool_call_id", "name") if role == "tool" else ()),
    )
    more = {name: value for name in names if (value := getattr(message, name))}
    if message.content is None and not more.keys() & {"images", "reasoning_content", "tool_calls"}:
        raise RequestError(f"{where} has no `content`")
    if isinstance(message.content, list):
        for part in message.content:
            if part.type not in ("text", "image_url"):
                raise UnsupportedRequestError(
                    f"this release reads only text and images, but {where} has {part.type[:40]!r}"
                )
            if part.type == "text" and part.text is None:
                raise RequestError(f"{where} has a text part without `text`")
    return {"role": role, "content": msgspec.to_builtins(message.content)} | more


def raw_prompt(body: Body) -> str | list[int]:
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
