"""The JSON that both of the client's transports send and read."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from edge.errors import RequestError
from edge.protocol.errors import UnavailableError, error_from_code
from edge.protocol.images import inlined
from edge.protocol.options import Options
from edge.protocol.reply import Piece
from edge.protocol.reply_json import Json, decode_piece

T = TypeVar("T")
OnProgress = Callable[[int, int], object]  # (tokens prefilled, tokens in the prompt)

_OPTIONS = (*Options.__struct_fields__, "model")
_NOT_EDGE = "what answered is not an Edge daemon"

_STREAMED = {
    "stream": True,
    "stream_options": {"include_usage": True},
    "return_tokens": True,
    "progress": True,
}


class WireError(msgspec.Struct):
    code: str
    message: str


class _Progress(msgspec.Struct):
    read: int
    total: int


class Notice(msgspec.Struct):
    """What a daemon may send in place of a piece or a result."""

    error: WireError | None = None
    progress: _Progress | None = None


def request_body(prompt: Any, options: Json) -> Json:
    """The request is always streamed, so that the timeout applies to silence and not to the whole reply."""
    if unknown := options.keys() - _OPTIONS:  # a daemon would ignore them
        known = ", ".join(_OPTIONS)
        raise RequestError(f"unknown option {', '.join(sorted(unknown))}; the options are {known}")
    chat = isinstance(prompt, list | tuple) and (
        options.get("conversation") is not None or any(isinstance(item, Mapping) for item in prompt)
    )
    if isinstance(biases := options.get("logit_bias"), Mapping):  # `json` takes no NumPy integer as a key
        options = options | {"logit_bias": {str(token): bias for token, bias in biases.items()}}
    body = {"messages": inlined(prompt)} if chat else {"prompt": prompt, "raw": True}
    return body | options | _STREAMED


def encode(body: Json) -> bytes:
    # Not msgspec, which would send NaN as null and bytes as base64, and so change the request unseen.
    try:
        return json.dumps(
            body, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
        ).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(f"the request can't be written as JSON: {error}") from None


def _plain(value: Any) -> Any:
    """Convert the types that a loaded model accepts but `json` doesn't."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):  # NumPy's arrays and scalars, without importing it
        return value.tolist()
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def decode(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UnavailableError(f"{_NOT_EDGE}: {error}") from None


def piece_of(message: Json) -> Piece:
    try:
        return decode_piece(message)
    except (msgspec.ValidationError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise UnavailableError(f"{_NOT_EDGE}: {error}") from None


def result_of(data: bytes) -> Json:
    """Decode the answer to a conversation action or a status request, and raise if it is an error."""
    if error := decode(data, Notice).error:
        raise error_from_code(error.code, error.message)
    return decode(data, Json)


def timed_out(timeout: float) -> UnavailableError:
    return UnavailableError(
        f"the daemon sent nothing for {timeout:g} s; if it is only slow, raise the timeout"
    )
