"""Limits a listener's connections: their number, their idle time and the bytes that they buffer."""

import asyncio
import socket
import ssl
import struct
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import msgspec

from edge.daemon.config import Limits
from edge.daemon.openai import replies as openai
from edge.protocol.errors import UnavailableError

IDLE_TIMEOUT = 60.0  # seconds for a client to read the rest of a reply and send all of its next request
# A listener may buffer this many times `request_bytes` and `image_bytes`, plus one reply buffer.
HELD_REQUESTS, HELD_IMAGES = 16, 4

_FEW_BYTES = 1 << 14  # smaller buffers are not counted, since `limits.connections` bounds their sum


class ConnectionPool:
    """One for each listener, so that a flood on the TCP port can't lock clients out of the Unix socket."""

    def __init__(
        self,
        handler: Callable[[], asyncio.Protocol],
        limits: Callable[[], Limits],
        tls: Callable[[], ssl.SSLContext | None],
    ) -> None:
        self._handler = handler
        self.limits, self.tls = limits, tls
        self.open: set[Connection] = set()

    def connection(self) -> "Connection":
        return Connection(self, self._handler())

    def admit(self, new: "Connection") -> None:
        """Over the limit, drop the longest-idle connection of the client that has the most."""
        self.open.add(new)
        if len(self.open) > (most := self.limits().connections):
            counts = Counter(each.client for each in self.open)
            idle = [each for each in self.open if each.idle_since is not None]
            victim = max(
                idle, key=lambda each: (each is not new, counts[each.client], -(each.idle_since or 0))
            )
            cause = f"there are more than {most} connections (limits.connections); ask again later"
            victim.drop(cause if victim is new or victim.received else None)

    def trim(self) -> None:
        limits = self.limits()
        most = (
            HELD_REQUESTS * limits.request_bytes
            + HELD_IMAGES * limits.image_bytes
            + limits.reply_buffer_bytes
        )
        held = {each: each.held for each in self.open if each.held > _FEW_BYTES}
        while len(held) > 1 and sum(held.values()) > most:
            victim = max(held, key=held.__getitem__)
            del held[victim]
            victim.drop(f"unfinished requests and replies hold more than {most} bytes; ask again later")


class Connection(asyncio.Protocol):
    """Wraps aiohttp's protocol, to count a connection's bytes and time its silence."""

    def __init__(self, pool: ConnectionPool, inner: asyncio.Protocol) -> None:
        self._pool = pool
        self._inner = inner
        self._timer: asyncio.TimerHandle | None = None
        self._handshake: asyncio.Task[None] | None = None  # until TLS is set up
        self._early: list[bytes] = []  # what arrived with the handshake's end
        self.idle_since: float | None = None  # None while a request is being answered
        self.received = 0  # bytes of requests that have not reached the service's queue

    @property
    def held(self) -> int:
        return self.received + self._transport.get_write_buffer_size()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        peer = transport.get_extra_info("socket")
        self.is_local: bool = peer.family == socket.AF_UNIX
        if self.is_local:
            process, user, _ = struct.unpack(
                "iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            )
            self.client = f"http/{user}/{process}"
        else:
            self.client = f"http/{(transport.get_extra_info('peername') or ['gone'])[0]}"
        # TLS starts here, not in the listener, so that the limits count a connection during its handshake.
        if not self.is_local and (context := self._pool.tls()):
            self._handshake = asyncio.create_task(self._start_tls(context))
        else:
            self._serve()
        self._start_idle_timer()
        self._pool.admit(self)

    def data_received(self, data: bytes) -> None:
        self.hold(len(data))
        if self._handshake:
            self._early.append(data)
        elif self in self._pool.open:
            self._inner.data_received(data)

    def connection_lost(self, error: Exception | None) -> None:
        self._pool.open.discard(self)
        self.mark_busy()
        if not self._handshake:
            self._inner.connection_lost(error)

    def hold(self, count: int) -> None:
        self.received += count
        if self.held > _FEW_BYTES:
            self._pool.trim()

    def mark_busy(self) -> None:
        """Stop the idle timer: the request has arrived whole, and its answer may take any time."""
        self.idle_since = None
        if self._timer:
            self._timer.cancel()

    def mark_idle(self) -> None:
        """Restart the idle timer: the reply is written, though the client may not have read it yet."""
        self.received = 0
        if self in self._pool.open:
            self._start_idle_timer()
            self.hold(0)

    def keeps_up(self) -> bool:
        """Call before each write. Drops a client that reads too slowly, and returns False if it is gone."""
        if self._transport.get_write_buffer_size() > self._pool.limits().reply_buffer_bytes:
            self.drop(None)
        self.hold(0)
        return self in self._pool.open

    def drop(self, cause: str | None) -> None:
        """Close the connection. `cause` is sent as a 503, unless that would land inside another reply."""
        self._pool.open.discard(self)
        is_quiet = self.idle_since is not None and not (
            self._handshake or self._transport.get_write_buffer_size()
        )
        if cause and is_quiet:
            body = msgspec.json.encode(openai.error_body(UnavailableError(cause)))
            head = b"HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Type: application/json"
            self._transport.write(b"%s\r\nContent-Length: %d\r\n\r\n%s" % (head, len(body), body))
        self._transport.abort()

    def _serve(self) -> None:
        self._transport.set_write_buffer_limits(1 << 40)  # never block; `keeps_up` enforces the limit
        self._inner.connection_made(self._transport)

    async def _start_tls(self, context: ssl.SSLContext) -> None:
        secure = None
        if self in self._pool.open:
            with suppress(OSError):  # the client spoke plain HTTP, refused the certificate or went away
                secure = await asyncio.get_running_loop().start_tls(
                    self._transport, self, context, server_side=True
                )
        if secure is None or self not in self._pool.open:
            self.drop(None)
            self.mark_busy()
            return
        self._transport, self._handshake = secure, None
        self._serve()
        while self._early:
            self._inner.data_received(self._early.pop(0))

    def _start_idle_timer(self) -> None:
        self.mark_busy()
        loop = asyncio.get_running_loop()
        self.idle_since = loop.time()
        self._timer = loop.call_later(IDLE_TIMEOUT, self._expire)

    def _expire(self) -> None:
        self.drop(f"the request did not arrive whole within {IDLE_TIMEOUT:g} s" if self.received else None)
