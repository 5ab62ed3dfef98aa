"""The JSON that both of the client's transports send and read."""

import json
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec

from edge.daemon.errors import UnavailableError
from edge.daemon.requests import Options
from edge.errors import RequestError
from edge.generation.reply import Usage

T = TypeVar("T")

REACH = 3.0  # seconds to reach a broker, and then to hear of a daemon


class WireError(msgspec.Struct):
    code: str
    message: str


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
    if unknown := options.keys() - Options.__struct_fields__:  # a daemon would ignore them
        known = ", ".join(Options.__struct_fields__)
        raise RequestError(f"unknown option {', '.join(sorted(unknown))}; the options are {known}")
    chat = isinstance(prompt, list | tuple) and any(isinstance(item, Mapping) for item in prompt)
    body = {"messages": prompt} if chat else {"prompt": prompt, "raw": True}
    return body | options | {"stream": True, "stream_options": {"include_usage": True}, "return_tokens": True}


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


def silence(timeout: float) -> UnavailableError:
    return UnavailableError(
        f"the daemon sent nothing for {timeout:g} s; if it is only slow, raise the timeout"
    )
