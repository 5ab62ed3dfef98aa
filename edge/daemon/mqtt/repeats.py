"""Remembers replies by their requests, since a broker may deliver one twice and a device may ask again."""

import hashlib
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from edge.protocol.mqtt.packets import Message

MOST = 1024
MOST_BYTES = 4 << 20  # of all their messages
LIFETIME = 600.0  # seconds; after a restart, a device may count its ids afresh

_OVERHEAD = 48  # bytes that Python spends on keeping a payload


class Transcript:
    """Where a request's replies go, and those so far. Any thread may call it."""

    def __init__(self, address: Message, publish: Callable[[Message], None]) -> None:
        self.address = address  # a message without its payload
        self.came = time.monotonic()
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
            if self.size > MOST_BYTES // 4:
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


class Repeats:
    """A request is known by its client and its whole payload. Any thread may call it."""

    def __init__(self) -> None:
        self._known: dict[bytes, Transcript] = {}  # oldest first
        self._lock = threading.Lock()

    @staticmethod
    def key(client: str, payload: bytes) -> bytes:
        return hashlib.sha256(f"{client}/".encode() + payload).digest()

    def find(self, key: bytes) -> Transcript | None:
        known = self._known.get(key)
        return known if known and time.monotonic() < known.came + LIFETIME else None

    def remember(self, key: bytes, transcript: Transcript) -> None:
        """Past the bytes, the oldest requests are still known, but their messages go."""
        with self._lock:
            self._known.pop(key, None)
            if len(self._known) == MOST:
                del self._known[next(iter(self._known))]
            excess = sum(each.size for each in self._known.values()) - MOST_BYTES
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
