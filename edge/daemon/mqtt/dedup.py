"""Remembers replies by their requests, since a broker may deliver one twice and a device may ask again."""

import hashlib
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import msgspec

from edge.protocol.mqtt.packets import Message
from edge.protocol.mqtt.status import VERSION, BoardStatus

MAX_ENTRIES = 1024
MAX_BYTES = 4 << 20  # of all their messages
LIFETIME = 600.0  # seconds; after a restart, a device may count its ids afresh

_OVERHEAD = 48  # bytes that Python spends on keeping a payload


class Transcript:
    """Where a request's replies go, and those so far. Any thread may call it."""

    def __init__(self, address: Message, publish: Callable[[Message], None]) -> None:
        self.address = address  # a message without its payload
        self.created = time.monotonic()
        self.size = 0
        self._publish = publish
        self._sent: list[bytes] | None = []
        self._lock = threading.RLock()

    def send(self, payload: bytes) -> None:
        with self._lock:
            self._publish(replace(self.address, payload=payload))
            if self._sent is not None:
                self._sent.append(payload)
                self.size += len(payload) + _OVERHEAD
            if self.size > MAX_BYTES // 4:
                self.discard()

    def replay(self, address: Message) -> bool:
        """False if the messages are no longer kept. Those still to come go to the new address too."""
        with self._lock:
            if self._sent is None:
                return False
            self.address = address
            for payload in self._sent:
                self._publish(replace(address, payload=payload))
            return True

    def discard(self) -> None:
        with self._lock:
            self._sent, self.size = None, 0


class ReplyCache:
    """A request is known by its client and its whole payload. Any thread may call it."""

    def __init__(self) -> None:
        self._known: dict[bytes, Transcript] = {}  # oldest first
        self._lock = threading.Lock()

    @staticmethod
    def key(client: str, payload: bytes) -> bytes:
        return hashlib.sha256(f"{client}/".encode() + payload).digest()

    def find(self, key: bytes) -> Transcript | None:
        known = self._known.get(key)
        return known if known and time.monotonic() < known.created + LIFETIME else None

    def remember(self, key: bytes, transcript: Transcript) -> None:
        """Past the bytes, the oldest requests are still known, but their messages go."""
        with self._lock:
            self._known.pop(key, None)
            if len(self._known) == MAX_ENTRIES:
                del self._known[next(iter(self._known))]
            excess = sum(each.size for each in self._known.values()) - MAX_BYTES
            for each in self._known.values():
                if excess <= 0:
                    break
                excess -= each.size
                each.discard()
            self._known[key] = transcript

    def forget(self, key: bytes, transcript: Transcript) -> None:
        with self._lock:
            if self._known.get(key) is transcript:
                del self._known[key]


class Claim(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    started: float  # a board's memory ends with its run
    key: bytes  # as `ReplyCache.key`
    held: bool = True  # False takes it back


class Claims:
    """Those of the other boards. For one thread."""

    def __init__(self) -> None:
        self._known: dict[str, dict[Claim, float]] = {}  # by node, with when they lapse, oldest first

    def receive(self, node: str, payload: bytes) -> None:
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            claim, known = msgspec.json.decode(payload, type=Claim), self._known.setdefault(node, {})
            known.pop(msgspec.structs.replace(claim, held=True), None)
            if claim.held:
                known[claim] = time.monotonic() + LIFETIME
            if len(known) > MAX_ENTRIES:
                del known[next(iter(known))]

    def holder(self, key: bytes, peers: Mapping[str, BoardStatus]) -> str | None:
        for node, board in peers.items():
            if time.monotonic() < self._known.get(node, {}).get(Claim(started=board.started, key=key), 0):
                return node
        return None
