"""Remembers the requests that change a conversation, since a broker may deliver one twice."""

import hashlib
import threading
import time

MOST = 256
LIFETIME = 600.0  # seconds; after a restart, a device may count its ids afresh


class Repeats:
    """A request is known by its client and its whole payload. Any thread may call it."""

    def __init__(self) -> None:
        self._known: dict[
            bytes, tuple[float, list[bytes]]
        ] = {}  # when it came, and its replies; oldest first
        self._lock = threading.Lock()

    def replies(self, client: str, payload: bytes) -> list[bytes] | None:
        """What has been sent so far, if the request is known."""
        came, sent = self._known.get(_key(client, payload), (-LIFETIME, None))
        return list(sent) if sent is not None and time.monotonic() < came + LIFETIME else None

    def remember(self, client: str, payload: bytes, sent: list[bytes]) -> None:
        """`sent` may still grow."""
        self.forget(client, payload)
        with self._lock:
            self._known[_key(client, payload)] = (time.monotonic(), sent)
            if len(self._known) > MOST:
                del self._known[next(iter(self._known))]

    def forget(self, client: str, payload: bytes) -> None:
        with self._lock:
            self._known.pop(_key(client, payload), None)


def _key(client: str, payload: bytes) -> bytes:
    return hashlib.sha256(f"{client}/".encode() + payload).digest()
