"""The JSON that clients send, as structs, and its decoding."""

import re
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, Literal, TypeVar

import msgspec

from edge.errors import RequestError
from edge.protocol.errors import TooLargeError
from edge.protocol.options import Options

T = TypeVar("T")
_Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]

# Matches any JSON escape. Group 1 matches only a lone surrogate.
_ESCAPE = re.compile(rb"\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f][0-9a-f]{2})|\\.", re.IGNORECASE)
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # opening brackets become 1, and closing ones -1
_OTHERS = bytes(set(range(256)) - set(b'[{]}"'))
_FORMS = ("schema", "regex", "choices", "tools")

JSON_DEPTH = 64


class Part(msgspec.Struct):
    type: str
    text: str | None = None


class Message(msgspec.Struct):
    role: str
    content: str | list[Part] | None = None
    reasoning_content: str | None = None
    tool_calls: list[Any] | None = None
    tool_call_id: str | None = None
    name: str | None = None
    function_call: Any = None


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _NamedSchema(msgspec.Struct):
    schema: dict[str, Any] | None = None


class _Format(_NamedSchema, kw_only=True):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _NamedSchema | None = None


class Reasoning(msgspec.Struct):
    enabled: bool | None = None
    effort: _Effort | None = None


class Body(Options):
    reasoning: bool | Reasoning | None = None  # type: ignore[assignment]  # a request makes it a bool
    reasoning_effort: _Effort | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    model: Any = None  # anything but a configured model's name means the default
    messages: list[Message] | None = None
    prompt: str | list[int | str | list[int]] | None = None
    raw: bool | None = None
    max_completion_tokens: int | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    return_tokens: bool | None = None
    progress: bool | None = None
    response_format: _Format | None = None
    json_schema: dict[str, Any] | None = None
    # The fields below are not supported. Ignoring them would change the answer, so they are refused.
    functions: Any = None
    grammar: Any = None
    n: int | None = None
    best_of: int | None = None
    logit_bias: Any = None
    echo: bool | None = None
    suffix: str | None = None
    modalities: list[str] | None = None


def decode(data: bytes, kind: type[T], depth: int = JSON_DEPTH) -> T:
    if _is_deeper(data, depth):
        raise TooLargeError(
            f"the request's JSON is nested too deeply: over {depth} levels (limits.json_depth)"
        )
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


def check_constraint_size(options: Mapping[str, Any], limit: int) -> None:
    """Refuse a request whose schema, regex, choices and tools together are over `limit` bytes of JSON."""
    sizes = {name: len(msgspec.json.encode(options[name])) for name in _FORMS if name in options}
    if (total := sum(sizes.values())) > limit:
        raise TooLargeError(
            f"the request has {total} bytes of {' and '.join(sizes)}; "
            f"the limit is {limit} (limits.schema_bytes)"
        )


def _is_deeper(data: bytes, depth: int) -> bool:
    """Whether the JSON nests deeper than `depth`. It counts brackets outside strings, without parsing."""
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_STEPS, _OTHERS)
    steps = b"".join(marks.split(b'"')[::2])
    return steps.count(1) > depth and depth + 1 in accumulate(memoryview(steps).cast("b"))
