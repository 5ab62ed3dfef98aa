"""What the handlers of every API share: reading a body, running a job and sending its reply."""

import asyncio
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from edge.daemon.coalesce import WHOLE, Coalescer
from edge.daemon.config import Limits
from edge.daemon.http.connections import Connection
from edge.daemon.openai.bodies import check_constraint_size, check_length, check_size, decode
from edge.daemon.openai.responses_store import ResponseStore
from edge.daemon.requests import Event, Job, Request, Served
from edge.daemon.service.service import Service
from edge.errors import EdgeError, RequestError
from edge.protocol.errors import UnavailableError, UnsupportedRequestError
from edge.protocol.reply import Piece
from edge.protocol.reply_json import Json
from edge.protocol.status import Status

T = TypeVar("T")

KEEP_ALIVE = 1.0  # seconds of silence after which a stream gets an empty chunk
# Seconds that a stream's headers wait for the model to check the request, so that a wrong one gets its own
# HTTP status. That takes longer only while a model loads, or behind a conversation's earlier turn.
CHECK_WAIT = 2.0


@dataclass
class AppState:
    """What all handlers share. They find it at `http.app[STATE]`."""

    service: Service
    limits: Limits
    started: int  # Unix time
    starting: bool = False  # until MQTT has subscribed too, /health must not say that the daemon is ready
    responses: ResponseStore = field(default_factory=ResponseStore)
    store_lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # for one pull or deletion at a time


STATE = web.AppKey("state", AppState)


class ReplyFormat(Protocol):
    """Writes a request's replies in an API's own format, whole or as a stream. Most have only one."""

    stream_type: str

    def whole(self, pieces: Sequence[Piece]) -> Json: ...

    def events(self, event: Event, index: int) -> Iterator[bytes]: ...

    def empty_chunk(self) -> bytes:
        """Starts a stream, and fills its silences. It adds nothing to the reply."""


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
    connection, limits = connection_of(http), http.app[STATE].limits
    check_length(http.content_length or 0, limits)
    body = bytearray()
    try:
        async for chunk in http.content.iter_any():
            body += chunk
            check_length(len(body), limits)
    except (web.RequestPayloadError, HttpProcessingError):
        raise RequestError("the request's body can't be read: its chunks are malformed") from None
    encoding = http.headers.get("Content-Encoding", "identity").lower()
    data = _inflated(bytes(body), encoding, limits.request_bytes + limits.image_bytes + 1)
    check_size(data, limits)
    connection.hold(max(0, len(data) - len(body)))
    connection.mark_busy()
    return decode(data, kind, limits.json_depth)


async def answer(
    http: web.Request, request: Request, form: Callable[[Served], ReplyFormat], count: int = 1
) -> web.StreamResponse:
    """`count` is the number of replies to make, each with another seed."""
    with closing(_Run(http, request, count)) as run:
        await run.submit()
        if request.stream:
            await run.checked()
            return await _stream(http, form(run.served), run)
        pieces = await run.whole()
        return json_response(form(run.served).whole(pieces))


async def complete(http: web.Request, request: Request) -> tuple[Served, Piece]:
    """Run a request that is not streamed, and return its whole reply as one piece."""
    with closing(_Run(http, request, 1)) as run:
        await run.submit()
        return run.served, (await run.whole())[0]


async def start_stream(http: web.Request, content_type: str) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": content_type, "Cache-Control": "no-cache"})
    await response.prepare(http)
    return response


class _Run:
    """Submits a request's jobs, and passes their events from the service's thread to the event loop."""

    def __init__(self, http: web.Request, request: Request, count: int) -> None:
        check_constraint_size(request.options, http.app[STATE].limits.schema_bytes)
        self._service, self._connection = http.app[STATE].service, connection_of(http)
        self._loop = asyncio.get_running_loop()
        self._checked: asyncio.Future[EdgeError | None] = self._loop.create_future()
        self.served = Served(request, time.monotonic_ns(), count=count)
        self.events: asyncio.Queue[tuple[Event, int]] = asyncio.Queue()  # stays short: writes never block
        self._jobs = [
            Job(
                replace(request, variant=index, warnings=[] if index else request.warnings),
                partial(self._listen, Coalescer(0.0 if request.stream else WHOLE), index),
                self._connection.client,
                on_checked=partial(self._soon, self._set_checked, None),
            )
            for index in range(count)
        ]

    async def submit(self) -> None:
        for job in self._jobs:
            await asyncio.to_thread(self._service.submit, job)  # a long prompt takes a while to check
        self._connection.received = 0  # the request now counts against `limits.queue` instead
        self.served.model = self.served.model or self._jobs[0].model

    async def checked(self) -> None:
        await asyncio.wait([self._checked], timeout=CHECK_WAIT)
        if self._checked.done() and (error := self._checked.result()):
            raise error

    async def whole(self) -> list[Piece]:
        pieces: dict[int, Piece] = {}
        while len(pieces) < len(self._jobs):
            event, index = await self.events.get()
            if isinstance(event, EdgeError):
                raise event
            if isinstance(event, Piece):
                pieces[index] = event
        return [pieces[index] for index in sorted(pieces)]

    def close(self) -> None:
        for job in self._jobs:
            self._service.cancel(job)

    def _listen(self, coalescer: Coalescer, index: int, event: Event) -> None:
        due: Event | None = event
        if isinstance(event, Piece):
            self.served.first_piece = self.served.first_piece or time.monotonic_ns()
            due = coalescer.add(event)
        if due is not None:
            self._soon(self._put, due, index)

    def _soon(self, function: Callable[..., None], *arguments: object) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(function, *arguments)

    def _put(self, event: Event, index: int) -> None:
        self._set_checked(event if isinstance(event, EdgeError) else None)
        self.events.put_nowait((event, index))

    def _set_checked(self, error: EdgeError | None) -> None:
        if pinned := self._jobs[0].pinned:
            self.served.model, self.served.engine = pinned.model, pinned.engine
        if not self._checked.done():
            self._checked.set_result(error)


async def _stream(http: web.Request, form: ReplyFormat, run: _Run) -> web.StreamResponse:
    response, loop = await start_stream(http, form.stream_type), asyncio.get_running_loop()
    data, unfinished, silent_until = form.empty_chunk(), run.served.count, 0.0
    while connection_of(http).keeps_up():
        if data:
            await response.write(data)
            silent_until = loop.time() + KEEP_ALIVE
        if not unfinished:
            return response
        try:
            async with asyncio.timeout_at(silent_until):
                event, index = await run.events.get()
        except TimeoutError:
            data = form.empty_chunk()
            continue
        data = b"".join(form.events(event, index))
        if isinstance(event, EdgeError):
            unfinished = 0
        elif isinstance(event, Piece) and event.finish_reason:
            unfinished -= 1
    raise ConnectionResetError


def _inflated(data: bytes, encoding: str, most: int) -> bytes:
    if encoding == "identity":
        return data
    if encoding not in ("gzip", "deflate"):
        raise UnsupportedRequestError(f"a body may be in gzip or deflate, but not in {encoding[:40]!a}")
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(data, most)  # 32: gzip or zlib header
    except zlib.error as error:
        raise RequestError(f"the request's body can't be read as {encoding}: {error}") from None
