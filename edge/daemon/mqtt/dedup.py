"""Answers a duplicate request with the first one's reply: a broker may deliver twice, and a device may retry.

`ReplyCache` holds this board's replies. The broker may send the duplicate to another board, so each board
also publishes a `Claim` to every request that it has cached.
"""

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
MAX_BYTES = 4 << 20  # for all cached replies together
LIFETIME = 600.0  # seconds; kept short because a device that restarts may reuse its ids

_OVERHEAD = 104  # bytes that Python spends on keeping a payload


class Transcript:
    """Publishes a reply's messages, and keeps them so that they can be replayed. Thread-safe."""

    def __init__(self, address: Message, publish: Callable[[Message], None]) -> None:
        self.address = address  # the topic and correlation data, as a message with no payload
        self.created = time.monotonic()
        self.size = 0
        self._publish = publish
        self._sent: list[tuple[bytes, bytes | None]] | None = []  # the arguments of `send`
        self._lock = threading.RLock()

    def send(self, payload: bytes, substitute: bytes | None = None) -> None:
        """`substitute` is sent in the payload's place if the broker doesn't take that."""
        with self._lock:
            self._send(payload, substitute)
            if self._sent is not None:
                self._sent.append((payload, substitute))
                self.size += len(payload) + len(substitute or b"") + _OVERHEAD
            if self.size > MAX_BYTES // 4:
                self.discard()

    def replay(self, address: Message) -> bool:
        """Send the messages so far, and all later ones, to `address`. False if they were discarded."""
        with self._lock:
            if self._sent is None:
                return False
            self.address = address
            for each in self._sent:
                self._send(*each)
            return True

    def discard(self) -> None:
        with self._lock:
            self._sent, self.size = None, 0

    def message(self, payload: bytes) -> Message:
        return replace(self.address, payload=payload)

    def _send(self, payload: bytes, substitute: bytes | None) -> None:
        other = None if substitute is None else self.message(substitute)
        self._publish(replace(self.address, payload=payload, substitute=other))


class ReplyCache:
    """Transcripts, keyed by a request's client and whole payload. Thread-safe."""

    def __init__(self) -> None:
        self._known: dict[bytes, Transcript] = {}  # oldest first
        self._lock = threading.Lock()

    @staticmethod
    def key(client: str, payload: bytes) -> bytes:
        digest = hashlib.sha256(f"{client}/".encode())
        digest.update(payload)
        return digest.digest()

    def find(self, key: bytes) -> Transcript | None:
        known = self._known.get(key)
        return known if known and time.monotonic() < known.created + LIFETIME else None

    def remember(self, key: bytes, transcript: Transcript) -> None:
        """Over `MAX_BYTES`, the oldest entries lose their messages but still mark duplicates."""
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
    started: float  # the board's start time, since a restart empties its cache
    key: bytes  # from `ReplyCache.key`
    held: bool = True  # False withdraws the claim


class Claims:
    """The claims that other boards have published. Not thread-safe."""

    def __init__(self) -> None:
        self._known: dict[str, dict[Claim, float]] = {}  # by node: expiry times, oldest first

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
