"""The JSON that clients send, as structs, and its decoding."""

import re
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, Literal, TypeVar

import msgspec

from edge.daemon.config import Limits
from edge.daemon.openai.fields import fitted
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
# Where any dialect has images: a list of strings under `images`, or a data URL under `url` or `image_url`.
_IMAGES = re.compile(
    rb'"images"\s*+:\s*+\[(?:\s*+"[^"]*+"\s*+,?){1,256}|"(?:image_)?url"\s*+:\s*+"data:[^"]*+"'
)

JSON_DEPTH = 64


class ImageUrl(msgspec.Struct):
    url: str
    detail: str | None = None


class Part(msgspec.Struct, omit_defaults=True):
    type: str
    text: str | None = None
    image_url: str | ImageUrl | None = None


class Message(msgspec.Struct):
    role: str
    content: str | list[Part] | None = None
    images: list[str] | None = None
    reasoning_content: str | None = None
    tool_calls: list[Any] | None = None
    tool_call_id: str | None = None
    name: str | None = None
    function_call: Any = None


class _StreamOptions(msgspec.Struct):
    include_usage: bool | None = None


class _NamedSchema(msgspec.Struct):
    name: Any = None  # a label, which the model doesn't see
    schema: dict[str, Any] | None = None


class Format(_NamedSchema, kw_only=True):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: _NamedSchema | None = None


class Reasoning(msgspec.Struct):
    enabled: bool | None = None
    effort: _Effort | None = None


class Body(Options, dict=True):
    reasoning: bool | Reasoning | None = None  # type: ignore[assignment]  # a request makes it a bool
    reasoning_effort: _Effort | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    model: Any = None  # anything but a model's name means the default
    messages: list[Message] | None = None
    prompt: str | list[int | str | list[int]] | None = None
    raw: bool | None = None
    system: str | None = None
    images: list[str] | None = None  # for the last user message
    n: int | None = None
    max_completion_tokens: int | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    return_tokens: bool | None = None
    progress: bool | None = None
    response_format: Format | None = None
    json_schema: dict[str, Any] | None = None
    # The fields below are not supported. Ignoring them would change the answer, so they are refused.
    functions: Any = None
    grammar: Any = None
    best_of: int | None = None
    echo: bool | None = None
    suffix: str | None = None
    modalities: list[str] | None = None


def decode(data: bytes, kind: type[T], depth: int = JSON_DEPTH) -> T:
    """A struct that is declared with `dict=True` also keeps the fields that it lacks, for `ignored_in`."""
    if _is_deeper(data, depth):
        raise TooLargeError(
            f"the request's JSON is nested too deeply: over {depth} levels (limits.json_depth)"
        )
    try:
        value, ignored = fitted(msgspec.json.decode(data.decode("utf-8-sig").lstrip()), kind)
        body = msgspec.convert(value, kind)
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
    if hasattr(body, "__dict__"):
        vars(body)["ignored"] = ignored
    return body


def ignored_in(body: msgspec.Struct) -> list[str]:
    return list(vars(body).get("ignored", ()))


def check_size(data: bytes, limits: Limits) -> None:
    """Refuse JSON with more bytes of images, or of anything else, than the limits allow. It isn't parsed."""
    if len(data) <= limits.request_bytes:
        return
    check_length(len(data), limits)
    images = sum(found.end() - found.start() for found in _IMAGES.finditer(data))
    if len(data) - images > limits.request_bytes:
        raise TooLargeError.over(limits.request_bytes)
    if images > limits.image_bytes:
        raise TooLargeError(
            f"the request has {images} bytes of images, in base64;"
            f" the limit is {limits.image_bytes} (limits.image_bytes)"
        )


def check_length(length: int, limits: Limits) -> None:
    """Refuse a request that is too large whatever it holds."""
    if length > limits.request_bytes + limits.image_bytes:
        raise TooLargeError(
            f"{TooLargeError.over(limits.request_bytes)}"
            f" and {limits.image_bytes} more for images (limits.image_bytes)"
        )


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
