"""Asks a daemon on its Unix socket, or on TCP."""

import os
import socket
import ssl
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from time import monotonic
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec

from edge.client.wire import Notice, OnProgress, decode, encode, piece_of, result_of, timed_out
from edge.errors import SettingsError
from edge.protocol.addresses import socket_path
from edge.protocol.cancellation import Cancellation
from edge.protocol.errors import UnavailableError, error_from_code
from edge.protocol.reply import Piece, ToolCall
from edge.protocol.reply_json import Json
from edge.protocol.status import Status
from edge.util.paths import service_socket


class _Delta(msgspec.Struct):
    content: str | None = None
    reasoning_content: str = ""
    tool_calls: list[ToolCall] = []


class _Logprobs(msgspec.Struct):
    content: list[Json]


class _Choice(msgspec.Struct):
    text: str = ""
    delta: _Delta | None = None
    tokens: list[int] = []
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None


class _Chunk(Notice):
    choices: tuple[_Choice, ...] = ()


class _Address(NamedTuple):
    host: str
    port: int
    tls: bool


class HttpTransport:
    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        url: str | None,
        key: str | None,
        timeout: float,
        ca_file: str | None,
    ) -> None:
        self._address = None if url is None else _address(url)
        self._tls = _tls_context(ca_file) if self._address and self._address.tls else None
        if ca_file is not None and not self._tls:
            raise SettingsError("ca_file is for TLS, so the daemon's address needs https://")
        self._where = (
            os.fspath(socket_path(service_socket() if path is None else path)) if url is None else url
        )
        self._timeout = timeout
        self._headers = {"Content-Type": "application/json"}
        if key is not None:
            if not (key and key.isascii() and key.isprintable()):
                raise SettingsError("the HTTP key must be printable ASCII")
            self._headers["Authorization"] = f"Bearer {key}"

    def stream(
        self, body: Json, on_progress: OnProgress, cancel: Cancellation
    ) -> Generator[Piece, None, None]:
        route = "/v1/chat/completions" if "messages" in body else "/v1/completions"
        with self._ask(route, body, cancel) as response:
            yield from _pieces(response, on_progress, self._timeout)

    def perform(self, body: Json) -> Json:
        with self._ask("/v1/conversations", body) as response:
            return result_of(response.read())

    def encode(self, body: Json) -> Json:
        """The `vectors`, and the indices of any texts that were `truncated`."""
        with self._ask("/v1/rerank" if "query" in body else "/v1/embeddings", body) as response:
            result = result_of(response.read())
        if "query" not in body:
            return result | {"vectors": [each["embedding"] for each in result["data"]]}
        in_order = sorted(result["results"], key=lambda each: each["index"])
        return result | {"vectors": [[each["relevance_score"]] for each in in_order]}

    def status(self) -> Status:
        with self._ask("/status", None) as response:
            result_of(data := response.read())
            return decode(data, Status)

    @contextmanager
    def _ask(
        self, route: str, body: Json | None, cancel: Cancellation | None = None
    ) -> Iterator[HTTPResponse]:
        data = None if body is None else encode(body)
        # A TLS server hangs up on plain text without a word.
        advice = "; if it uses TLS, give https://" if self._address and not self._tls else ""
        with closing(self._connect()) as connection:
            if cancel:
                cancel.on_set(partial(_hang_up, connection.sock))
            try:
                # The daemon may refuse and hang up before the whole request is sent. Its answer is still
                # read.
                with suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                    connection.request("GET" if data is None else "POST", route, data, self._headers)
                with connection.getresponse() as response:
                    advice = ""
                    yield response
            except TimeoutError:
                raise timed_out(self._timeout) from None
            except (OSError, HTTPException) as error:
                raise UnavailableError(f"lost the daemon at {self._where}: {error}{advice}") from None

    def _connect(self) -> HTTPConnection:
        host, port, _ = self._address or ("localhost", None, False)
        kind = partial(HTTPSConnection, context=self._tls) if self._tls else HTTPConnection
        connection: HTTPConnection = kind(host, port, timeout=self._timeout)
        try:
            if self._address:
                connection.connect()
            else:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(self._timeout)
                connection.sock.connect(self._where)
        except ssl.SSLCertVerificationError as error:
            raise SettingsError(
                f"the certificate of {self._where} was refused ({error.verify_message}); it must name that"
                " host, and come from an authority that the system or `ca_file` has"
            ) from None
        except ssl.SSLError as error:
            raise UnavailableError(
                f"TLS with {self._where} failed ({error.reason}); if the daemon has no certificate, use http://"
            ) from None
        except OSError as error:
            connection.close()
            denied = isinstance(error, PermissionError)
            advice = "only its owner and group may use it" if denied else "start one with `edge serve`"
            raise UnavailableError(
                f"no daemon answers at {self._where} ({error.strerror or error}); {advice}"
            ) from None
        return connection


def _tls_context(ca_file: str | None) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=ca_file and os.path.expanduser(ca_file))
    except (OSError, ValueError) as error:
        raise SettingsError(f"ca_file {ca_file} can't be used: {getattr(error, 'strerror', error)}") from None
    context.verify_flags &= (
        ~ssl.VERIFY_X509_STRICT
    )  # since Python 3.13, it refuses most home-made authorities
    return context


def _hang_up(connection: socket.socket) -> None:
    """Ends another thread's read. An `SSLSocket`'s own `shutdown` would take away the state that it uses."""
    with suppress(OSError):
        socket.socket.shutdown(connection, socket.SHUT_RDWR)


def _address(url: str) -> _Address:
    """Parse HOST:PORT, or a base URL as OpenAI's clients take it."""
    with suppress(ValueError):
        parts = urlsplit(url if "://" in url else f"http://{url}")
        host = (parts.hostname or "").encode("idna").decode()
        plain = parts.path.strip("/") in ("", "v1") and not (parts.username or parts.query or " " in host)
        if host and host.isprintable() and plain and parts.scheme in ("http", "https"):
            tls = parts.scheme == "https"
            return _Address(host, parts.port or (443 if tls else 80), tls)
    raise SettingsError(
        "the daemon's address must be HOST:PORT or http://HOST:PORT, or https://HOST:PORT for TLS"
    )


def _pieces(response: HTTPResponse, on_progress: OnProgress, timeout: float) -> Generator[Piece, None, None]:
    """Reads server-sent events. The reply's ending is spread over several, and becomes one last piece.

    Empty chunks only keep the connection open, so they give no piece and don't put off the timeout.
    """
    heard = monotonic()
    events = (line.removeprefix(b"data:") for line in response if line.startswith(b"data:"))
    last: Json = {"text": "", "finish_reason": None, "tool_calls": []}
    for data in events if response.status == 200 else [response.read()]:
        chunk = decode(data, _Chunk)
        if chunk.error is not None:
            raise error_from_code(chunk.error.code, chunk.error.message)
        if chunk.progress is not None:
            on_progress(chunk.progress.read, chunk.progress.total)
            heard = monotonic()
        for choice in chunk.choices:
            delta = choice.delta or _Delta(choice.text)
            last["finish_reason"] = choice.finish_reason or last["finish_reason"]
            last["tool_calls"] += [
                {k: v for k, v in call.items() if k != "index"} for call in delta.tool_calls
            ]
            if delta.content or delta.reasoning_content or choice.tokens:
                said = {"text": delta.content or "", "reasoning": delta.reasoning_content}
                logprobs = choice.logprobs.content if choice.logprobs else []
                yield piece_of(said | {"tokens": choice.tokens, "logprobs": logprobs})
                heard = monotonic()
        if last["finish_reason"] is not None:
            last |= decode(data, Json)
            if last.get("usage"):
                yield piece_of(last)
                return
        elif monotonic() > heard + timeout and not last["tool_calls"]:
            raise timed_out(timeout)
    raise UnavailableError("the daemon went away before the reply was complete")
