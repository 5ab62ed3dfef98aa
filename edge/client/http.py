"""Asks a daemon on its Unix socket."""

import os
import socket
from collections.abc import Generator, Iterable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any

import msgspec

from edge.client.wire import WireError, WireUsage, decode, encode, silence
from edge.daemon.errors import UnavailableError, rebuild
from edge.daemon.listeners import socket_path
from edge.generation.reply import Piece


class _Delta(msgspec.Struct):
    content: str = ""
    reasoning_content: str = ""


class _Choice(msgspec.Struct):
    text: str = ""
    delta: _Delta | None = None
    tokens: list[int] = []
    finish_reason: str | None = None


class _Chunk(msgspec.Struct):
    choices: list[_Choice] = []
    engine: str | None = None
    usage: WireUsage | None = None
    error: WireError | None = None


class HttpTransport:
    def __init__(self, path: str | os.PathLike[str] | None, timeout: float) -> None:
        self._path = socket_path(path)
        self._timeout = timeout

    def stream(self, body: dict[str, Any]) -> Generator[Piece, None, None]:
        route = "/v1/chat/completions" if "messages" in body else "/v1/completions"
        data = encode(body)
        with closing(self._connect()) as connection:
            try:
                with suppress(BrokenPipeError):  # a refusal can come before the whole request has left
                    connection.request("POST", route, data, {"Content-Type": "application/json"})
                with connection.getresponse() as response:
                    yield from _pieces(_chunks(response))
            except TimeoutError:
                raise silence(self._timeout) from None
            except (OSError, HTTPException) as error:
                raise UnavailableError(f"lost the daemon at {self._path}: {error}") from None

    def _connect(self) -> HTTPConnection:
        connection = HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(self._timeout)
        try:
            connection.sock.connect(os.fspath(self._path))
        except OSError as error:
            connection.close()
            denied = isinstance(error, PermissionError)
            advice = "only its owner and group may use it" if denied else "start one with `edge serve`"
            raise UnavailableError(
                f"no daemon answers at {self._path} ({error.strerror}); {advice}"
            ) from None
        return connection


def _chunks(response: HTTPResponse) -> Iterable[_Chunk]:
    if response.status != 200:
        return [decode(response.read(), _Chunk)]
    return (decode(line.removeprefix(b"data:"), _Chunk) for line in response if line.startswith(b"data:"))


def _pieces(chunks: Iterable[_Chunk]) -> Generator[Piece, None, None]:
    finish_reason = None
    for chunk in chunks:
        if chunk.error is not None:
            raise rebuild(chunk.error.code, chunk.error.message)
        for choice in chunk.choices:
            finish_reason = choice.finish_reason
            delta = choice.delta or _Delta(choice.text)
            if delta.content or delta.reasoning_content or choice.tokens:
                yield Piece(delta.content, choice.tokens, reasoning=delta.reasoning_content)
        if chunk.usage is not None and finish_reason is not None:
            yield Piece("", [], finish_reason, chunk.usage.usage(), engine=chunk.engine)
            return
    raise UnavailableError("the daemon went away before the reply was complete")
