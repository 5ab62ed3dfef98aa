"""The HTTP server, on an event loop in a thread of its own."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from functools import partial

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler

from edge.daemon.config import Config
from edge.daemon.http.access import KEY_PREFIX, Access, ForbiddenError, UnauthorizedError, without_key
from edge.daemon.http.connections import ConnectionPool
from edge.daemon.http.routes import (
    embeddings,
    kobold,
    monitoring,
    ollama,
    ollama_models,
    ollama_store,
    openai,
)
from edge.daemon.http.routes.common import STATE, AppState, connection_of, json_response
from edge.daemon.openai import replies
from edge.daemon.service.service import Service
from edge.errors import ConflictError, EdgeError, NotFoundError, RequestError
from edge.protocol.errors import BusyError, TooLargeError, UnavailableError, for_client

log = logging.getLogger(__name__)
# aiohttp would log each malformed request with its bytes, which may hold a prompt. Its sender gets a 400.
log.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))

_MODULES = (monitoring, openai, ollama, ollama_models, ollama_store, embeddings, kobold)
_ROUTES = [route for module in _MODULES for route in module.routes if isinstance(route, web.RouteDef)]

# The HTTP status for each class of error. The first match wins, so subclasses come first.
_STATUS = {
    UnauthorizedError: 401,
    ForbiddenError: 403,
    TooLargeError: 413,
    NotFoundError: 404,
    ConflictError: 409,
    RequestError: 400,
    BusyError: 429,
    UnavailableError: 503,
}
_LINGER = 2.0  # seconds for the last replies to leave when the daemon stops


class HttpServer:
    """Answers 503 until the service is ready. The `held` listeners accept nobody until `release`."""

    def __init__(
        self,
        listeners: Iterable[socket.socket],
        config: Config,
        service: Service,
        held: Collection[socket.socket] = (),
    ) -> None:
        listeners = list(listeners)
        self._hosts = [each.getsockname()[0] for each in listeners if each.family != socket.AF_UNIX]
        self._state = AppState(service, config.limits, int(time.time()))
        self.reload(config)
        app = web.Application(middlewares=[self._serve])
        app[STATE] = self._state
        app.add_routes(_ROUTES)
        app.add_routes(web.route(each.method, KEY_PREFIX + each.path, each.handler) for each in _ROUTES)
        app.on_response_prepare.append(self._allow_origin)
        self._runner = web.AppRunner(
            app,
            handler_cancellation=True,  # a client that disconnects cancels its handler, and so its job
            auto_decompress=False,  # aiohttp would inflate a body even after it was refused
            access_log=None,
            logger=log,
            shutdown_timeout=_LINGER,
        )
        self._loop = asyncio.new_event_loop()
        self._servers = self._loop.run_until_complete(self._listen(listeners, held))
        self._thread = threading.Thread(target=self._loop.run_forever, name="http", daemon=True)
        self._thread.start()

    def reload(self, config: Config) -> None:
        """Take the new limits, key and certificate. If this raises, nothing has changed."""
        access = Access(config)
        for host in self._hosts:
            access.check_listener(host)
        self._access, self._state.limits = access, config.limits

    def set_starting(self, starting: bool) -> None:
        """While this is set, /health says `loading`, whatever the service's state."""
        self._state.starting = starting

    def release(self) -> None:
        for server in self._servers:
            asyncio.run_coroutine_threadsafe(server.start_serving(), self._loop).result()

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(
        self, listeners: Iterable[socket.socket], held: Collection[socket.socket]
    ) -> dict[asyncio.Server, ConnectionPool]:
        await self._runner.setup()
        server = self._runner.server
        assert server
        server.request_handler = partial(_check_expectation, server.request_handler)
        servers = {}
        for listener in listeners:
            pool = ConnectionPool(server, lambda: self._state.limits, lambda: self._access.tls)
            made = await self._loop.create_server(
                pool.connection, sock=listener, backlog=128, start_serving=listener not in held
            )
            servers[made] = pool
        return servers

    async def _stop(self) -> None:
        for server in self._servers:
            server.close()
        await self._runner.cleanup()
        for pool in self._servers.values():
            for connection in list(pool.open):
                connection.drop(None)

    @web.middleware
    async def _serve(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            connection = connection_of(request)
            if connection.keeps_up():
                response = await self._respond(request, handler, connection.is_local)
                await response.prepare(request)
                await response.write_eof()
                connection.mark_idle()
                return response
        except ConnectionError:
            pass
        return web.Response(status=400)  # never sent: the client has gone

    async def _respond(self, http: web.Request, handler: Handler, is_local: bool) -> web.StreamResponse:
        path = without_key(http.raw_path)
        try:
            if http.method == "OPTIONS" and http.headers.get("Origin") in self._access.origins:
                return _preflight(http)
            if not is_local:
                self._access.check_request(http.raw_path, http.headers)
            return await handler(http)
        except EdgeError as error:
            return _refusal(
                path, error, next((_STATUS[kind] for kind in _STATUS if isinstance(error, kind)), 500)
            )
        except (web.HTTPNotFound, web.HTTPMethodNotAllowed) as refusal:
            known = ", ".join(f"{each.method} {each.path.replace(':.+', '')}" for each in _ROUTES)
            asked = ascii(f"{http.method} {path}"[:200])[1:-1]
            response = _refusal(
                path, RequestError(f"there is no route {asked}; the routes are {known}"), refusal.status
            )
            if allowed := refusal.headers.get("Allow"):
                response.headers["Allow"] = allowed
            return response
        except Exception as error:
            if isinstance(error, ConnectionError) or http.writer.output_size:
                raise
            return _refusal(path, for_client(error), 500)

    async def _allow_origin(self, http: web.Request, response: web.StreamResponse) -> None:
        if (origin := http.headers.get("Origin", "")) in self._access.origins:
            response.headers.update({"Access-Control-Allow-Origin": origin, "Vary": "Origin"})


async def _check_expectation(
    handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], http: web.BaseRequest
) -> web.StreamResponse:
    """Refuse a non-ASCII Expect header. aiohttp reads it before any middleware, and fails on quoting it."""
    if not http.headers.get("Expect", "").isascii():
        raise web.HTTPExpectationFailed
    return await handle(http)


def _preflight(http: web.Request) -> web.Response:
    """Answer a CORS preflight, which a browser sends without the key."""
    wanted = http.headers.get("Access-Control-Request-Headers", "")
    headers = {
        "Access-Control-Allow-Methods": "GET, POST, DELETE",
        "Access-Control-Allow-Headers": wanted if wanted.isascii() and wanted.isprintable() else "",
        "Access-Control-Allow-Private-Network": "true",
    }
    return web.Response(status=204, headers=headers)


def _refusal(path: str, error: EdgeError, status: int) -> web.Response:
    """An error response, in the format of the API that the path belongs to."""
    if path.startswith("/api/v1/"):
        response = json_response(kobold.error_body(error), 503 if status == 429 else status)
    else:
        response = json_response((ollama if path.startswith("/api/") else replies).error_body(error), status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif status in (429, 503):
        response.headers["Retry-After"] = "1"
    return response
