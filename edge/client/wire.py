"""The JSON that both of the client's transports send and read."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from edge.errors import RequestError
from edge.protocol.errors import UnavailableError, error_from_code
from edge.protocol.options import Options
from edge.protocol.reply import Logprob, Usage

T = TypeVar("T")

_OPTIONS = (*Options.__struct_fields__, "model")

_STREAMED = {
    "stream": True,
    "stream_options": {"include_usage": True},
    "return_tokens": True,
    "progress": True,
}


class WireError(msgspec.Struct):
    code: str
    message: str


class _Outcome(msgspec.Struct):
    error: WireError | None = None


OnProgress = Callable[[int, int], object]


class WireProgress(msgspec.Struct):
    read: int
    total: int


class WireLogprob(msgspec.Struct):
    id: int
    data: list[int] = msgspec.field(name="bytes")
    value: float = msgspec.field(name="logprob")
    top_logprobs: "list[WireLogprob]" = []

    def logprob(self) -> Logprob:
        return Logprob(self.id, bytes(self.data), self.value, [each.logprob() for each in self.top_logprobs])


class _Details(msgspec.Struct):
    cached_tokens: int


class WireUsage(msgspec.Struct):
    prompt_tokens: int
    completion_tokens: int
    prompt_tokens_details: _Details

    def usage(self) -> Usage:
        return Usage(self.prompt_tokens, self.prompt_tokens_details.cached_tokens, self.completion_tokens)


def request_body(prompt: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Always streamed, so that a timeout measures silence and not a reply's length."""
    if unknown := options.keys() - _OPTIONS:  # a daemon would ignore them
        known = ", ".join(_OPTIONS)
        raise RequestError(f"unknown option {', '.join(sorted(unknown))}; the options are {known}")
    chat = isinstance(prompt, list | tuple) and (
        options.get("conversation") is not None or any(isinstance(item, Mapping) for item in prompt)
    )
    body = {"messages": prompt} if chat else {"prompt": prompt, "raw": True}
    return body | options | _STREAMED


def encode(body: dict[str, Any]) -> bytes:
    # Not msgspec, which would send NaN as null and bytes as base64, and so change the request unseen.
    try:
        return json.dumps(
            body, ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain
        ).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise RequestError(f"the request can't be written as JSON: {error}") from None


def _plain(value: Any) -> Any:
    """The other types that a loaded model takes."""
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
        raise UnavailableError(f"what answered is not an Edge daemon: {error}") from None


def result_of(data: bytes) -> dict[str, Any]:
    """Of a request that is not for a reply."""
    if error := decode(data, _Outcome).error:
        raise error_from_code(error.code, error.message)
    return decode(data, dict[str, Any])


def timed_out(timeout: float) -> UnavailableError:
    return UnavailableError(
        f"the daemon sent nothing for {timeout:g} s; if it is only slow, raise the timeout"
    )
