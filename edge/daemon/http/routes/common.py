"""What the handlers of every API share: reading a body, running a job and sending its reply."""

import asyncio
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from edge.daemon.coalesce import WHOLE, Coalescer
from edge.daemon.config import Limits
from edge.daemon.http.connections import Connection
from edge.daemon.openai.bodies import check_constraint_size, decode
from edge.daemon.requests import Event, Job, Progress, Request, Served
from edge.daemon.service.service import Service
from edge.errors import EdgeError, RequestError
from edge.protocol.errors import TooLargeError, UnavailableError, UnsupportedRequestError
from edge.protocol.reply import Piece
from edge.protocol.reply_json import Json
from edge.protocol.status import Status

T = TypeVar("T")


@dataclass
class AppState:
    """What all handlers share. They find it at `http.app[STATE]`."""

    service: Service
    limits: Limits
    started: int  # Unix time
    starting: bool = False  # until MQTT has subscribed too, /health must not say that the daemon is ready


STATE = web.AppKey("state", AppState)


class ReplyFormat(Protocol):
    """Writes one reply in an API's own format, whole or as a stream."""

    stream_type: str

    def whole(self, piece: Piece) -> Json: ...

    def events(self, event: Event) -> Iterator[bytes]: ...


def json_response(body: object, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


def connection_of(http: web.Request) -> Connection:
    protocol = http.transport and http.transport.get_protocol()
    if not isinstance(protocol, Connection):
        raise ConnectionResetError
    return protocol


def loaded_status(http: web.Request) -> Status:
    status = http.app[STATE].service.status()
    if status.state == "loading":
        raise UnavailableError("the daemon is still loading its model; ask again shortly")
    return status


async def read(http: web.Request, kind: type[T]) -> T:
    connection, limit = connection_of(http), http.app[STATE].limits.request_bytes
    if (http.content_length or 0) > limit:
        raise TooLargeError.over(limit)
    body = bytearray()
    try:
        async for chunk in http.content.iter_any():
            body += chunk
            if len(body) > limit:
                raise TooLargeError.over(limit)
    except (web.RequestPayloadError, HttpProcessingError):
        raise RequestError("the request's body can't be read: its chunks are malformed") from None
    data = _inflated(bytes(body), http.headers.get("Content-Encoding", "identity").lower(), limit)
    connection.hold(max(0, len(data) - len(body)))
    connection.mark_busy()
    return decode(data, kind, http.app[STATE].limits.json_depth)


async def answer(
    http: web.Request, request: Request, form: Callable[[Served], ReplyFormat]
) -> web.StreamResponse:
    if not request.stream:
        served, piece = await complete(http, request)
        return json_response(form(served).whole(piece))
    run = _Run(http, request)
    try:
        # Send no headers before the first event, so that an early failure gets its own HTTP status.
        served, event = await run.start()
        return await _stream(http, form(served), event, run.events)
    finally:
        http.app[STATE].service.cancel(run.job)


async def complete(http: web.Request, request: Request) -> tuple[Served, Piece]:
    """Run a request that is not streamed, and return its whole reply as one piece."""
    run = _Run(http, request)
    try:
        served, piece = await run.start()
    finally:
        http.app[STATE].service.cancel(run.job)
    assert isinstance(piece, Piece)
    return served, piece


class _Run:
    """Submits a job, and passes its events from the service's thread to the event loop."""

    def __init__(self, http: web.Request, request: Request) -> None:
        check_constraint_size(request.options, http.app[STATE].limits.schema_bytes)
        self._service, self._connection = http.app[STATE].service, connection_of(http)
        self._submitted, self._first_piece = time.monotonic_ns(), 0
        self._coalescer = Coalescer(0.0 if request.stream else WHOLE)
        self._loop = asyncio.get_running_loop()
        self.events: asyncio.Queue[Event] = asyncio.Queue()  # stays short: writes never block
        self.job = Job(request, self._listen, self._connection.client)

    async def start(self) -> tuple[Served, Event]:
        job = self.job
        await asyncio.to_thread(self._service.submit, job)  # a long prompt takes a while to check
        self._connection.received = 0  # the request now counts against `limits.queue` instead
        if isinstance(event := await self.events.get(), EdgeError):
            raise event
        model = self._service.status().model(job.request.model)
        name, engine = (job.pinned.model, job.pinned.engine) if job.pinned else (model.name, model.engine)
        return Served(job.request, name, engine or "", self._submitted, self._first_piece), event

    def _listen(self, event: Event) -> None:
        due: Event | None = event
        if isinstance(event, Piece):
            self._first_piece = self._first_piece or time.monotonic_ns()
            due = self._coalescer.add(event)
        if due is None or self._loop.is_closed():
            return
        if self.job.request.stream or not isinstance(due, Progress):
            self._loop.call_soon_threadsafe(self.events.put_nowait, due)


async def _stream(
    http: web.Request, form: ReplyFormat, event: Event, events: asyncio.Queue[Event]
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": form.stream_type, "Cache-Control": "no-cache"})
    await response.prepare(http)
    while connection_of(http).keeps_up():
        if data := b"".join(form.events(event)):
            await response.write(data)
        if isinstance(event, EdgeError) or (isinstance(event, Piece) and event.finish_reason):
            return response
        event = await events.get()
    raise ConnectionResetError


def _inflated(data: bytes, encoding: str, limit: int) -> bytes:
    if encoding == "identity":
        return data
    if encoding not in ("gzip", "deflate"):
        raise UnsupportedRequestError(f"a body may be in gzip or deflate, but not in {encoding[:40]!a}")
    try:
        data = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, limit + 1)  # 32: gzip or zlib header
    except zlib.error as error:
        raise RequestError(f"the request's body can't be read as {encoding}: {error}") from None
    if len(data) > limit:
        raise TooLargeError.over(limit)
    return data
