"""The HTTP routes, on an event loop in a thread of their own."""

import asyncio
import socket
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from edge.daemon import openai
from edge.daemon.bodies import decode
from edge.daemon.config import Config
from edge.daemon.errors import BusyError, TooLargeError, UnavailableError
from edge.daemon.gather import WHOLE, Gatherer
from edge.daemon.openai_requests import parse_chat, parse_completion
from edge.daemon.requests import Event, Job, Progress, Request
from edge.daemon.service import Service
from edge.errors import ConflictError, EdgeError, NotFoundError, RequestError
from edge.generation.reply import Piece

# The first match wins.
_STATUS = {
    TooLargeError: 413,
    NotFoundError: 404,
    ConflictError: 409,
    RequestError: 400,
    BusyError: 429,
    UnavailableError: 503,
}
_LINGER = 2.0  # seconds for the last replies to leave when the daemon stops


class HttpServer:
    """Answers 503 until the service is ready."""

    def __init__(self, listeners: Iterable[socket.socket], config: Config, service: Service) -> None:
        self.service = service
        self._request_bytes = request_bytes = config.limits.request_bytes
        self._started = int(time.time())
        app = web.Application(client_max_size=request_bytes, middlewares=[_errors_as_json])
        app.router.add_get("/health", self._health)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/v1/models/{name:.+}", self._model)  # a hub name has a slash
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_post("/v1/completions", self._completion)
        app.router.add_get("/v1/conversations", self._conversations)
        app.router.add_post("/v1/conversations", self._conversations)
        app.router.add_get("/v1/conversations/{name:.+}", self._conversation)
        app.router.add_delete("/v1/conversations/{name:.+}", self._conversation)
        # A client that disconnects cancels its handler, and the handler then cancels its job.
        self._runner = web.AppRunner(
            app, handler_cancellation=True, access_log=None, shutdown_timeout=_LINGER
        )
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(self._listen(listeners))
        self._thread = threading.Thread(target=self._loop.run_forever, name="http", daemon=True)
        self._thread.start()

    def reload(self, config: Config) -> None:
        self._request_bytes = config.limits.request_bytes

    def drain(self) -> None:
        """The service refuses new requests itself, and /health says so."""

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(self, listeners: Iterable[socket.socket]) -> None:
        await self._runner.setup()
        for listener in listeners:
            await web.SockSite(self._runner, listener).start()

    def _ready_service(self) -> Service:
        if self.service.status().state == "loading":
            raise UnavailableError("the daemon is still loading its model; ask again shortly")
        return self.service

    async def _health(self, _: web.Request) -> web.Response:
        status = self.service.status()
        if status.state != "ready":
            return _json({"state": status.state}, 503)
        about = {"model": status.default.name, "engine": status.default.engine}
        return _json({"state": "ready", **about, "requests": status.running + status.waiting})

    async def _models(self, _: web.Request) -> web.Response:
        return _json({"object": "list", "data": [self._model_body()]})

    async def _model(self, http: web.Request) -> web.Response:
        body, name = self._model_body(), http.match_info["name"]
        if name == body["id"]:
            return _json(body)
        unknown = RequestError(f"there is no model {name!r}; this daemon serves {body['id']}")
        return _json(openai.error_body(unknown), 404)

    def _model_body(self) -> openai.Json:
        model = self._ready_service().status().default
        return openai.model_body(model.name, model.engine or "", self._started)

    async def _chat(self, http: web.Request) -> web.StreamResponse:
        return await self._answer(http, parse_chat(await self._read(http)), chat=True)

    async def _completion(self, http: web.Request) -> web.StreamResponse:
        return await self._answer(http, parse_completion(await self._read(http)), chat=False)

    async def _conversations(self, http: web.Request) -> web.Response:
        fields = (
            decode(await self._read(http), dict[str, Any]) if http.method == "POST" else {"action": "list"}
        )
        return _json(await asyncio.to_thread(self._ready_service().perform, fields))

    async def _conversation(self, http: web.Request) -> web.Response:
        fields = {
            "action": "delete" if http.method == "DELETE" else "show",
            "conversation": http.match_info["name"],
        }
        return _json(await asyncio.to_thread(self._ready_service().perform, fields))

    async def _read(self, http: web.Request) -> bytes:
        if (http.content_length or 0) > self._request_bytes:
            raise TooLargeError.over(self._request_bytes)
        try:
            return await http.read()
        except web.HTTPRequestEntityTooLarge:
            raise TooLargeError.over(self._request_bytes) from None
        except web.RequestPayloadError as error:
            raise RequestError(f"the request's body can't be read: {' '.join(str(error).split())}") from None

    async def _answer(self, http: web.Request, request: Request, *, chat: bool) -> web.StreamResponse:
        service = self._ready_service()
        model = service.status().model(request.model)
        completion = openai.Completion(request, model.name, model.engine or "", chat=chat)
        events: asyncio.Queue[Event] = asyncio.Queue()  # never more than one context's worth of tokens
        job = Job(request, self._listener(events, 0.0 if request.stream else WHOLE))
        try:
            await asyncio.to_thread(service.submit, job)  # a long conversation takes a while to encode
            # Headers wait for the first event, so that a job that fails before it gets its status.
            first = await events.get()
            while isinstance(first, Progress) and not request.stream:
                first = await events.get()
            if isinstance(first, EdgeError):
                raise first
            if request.stream or isinstance(first, Progress):
                return await _stream(http, completion, first, events)
            return _json(completion.whole(first))
        finally:
            service.cancel(job)

    def _listener(self, events: asyncio.Queue[Event], interval: float) -> Callable[[Event], None]:
        gatherer = Gatherer(interval)

        def listen(event: Event) -> None:
            due = gatherer.add(event) if isinstance(event, Piece) else event
            if due is not None:
                self._loop.call_soon_threadsafe(events.put_nowait, due)

        return listen


async def _stream(
    http: web.Request, completion: openai.Completion, event: Event, events: asyncio.Queue[Event]
) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache"})
    try:
        await response.prepare(http)
        while True:
            await response.write(b"".join(completion.events(event)))
            if isinstance(event, EdgeError) or (isinstance(event, Piece) and event.finish_reason):
                return response
            event = await events.get()
    except ConnectionError:
        return response


def _json(body: openai.Json, status: int = 200) -> web.Response:
    return web.Response(body=msgspec.json.encode(body), status=status, content_type="application/json")


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except EdgeError as error:
        status = next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 500)
        return _json(openai.error_body(error), status)
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as refusal:
        routes = [route for route in request.app.router.routes() if route.method != "HEAD"]
        known = ", ".join(f"{route.method} {route.resource.canonical}" for route in routes if route.resource)
        unknown = RequestError(
            f"there is no route {request.method} {request.raw_path}; the routes are {known}"
        )
        response = _json(openai.error_body(unknown), refusal.status)
        if allowed := refusal.headers.get("Allow"):
            response.headers["Allow"] = allowed
        return response
