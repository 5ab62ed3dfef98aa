"""Which board remembers a request's reply. The broker deals a repeat to any board, not to the same one."""

import time
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from edge.daemon.mqtt.fleet import VERSION, Board
from edge.daemon.mqtt.repeats import LIFETIME, MOST


class Claim(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION
    started: float  # a board's memory ends with its run
    key: bytes  # as `Repeats.key`
    held: bool = True  # False takes it back


class Claims:
    """Those of the other boards. For one thread."""

    def __init__(self) -> None:
        self._known: dict[str, dict[Claim, float]] = {}  # by node, with when they lapse, oldest first

    def hear(self, node: str, payload: bytes) -> None:
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            claim, known = msgspec.json.decode(payload, type=Claim), self._known.setdefault(node, {})
            known.pop(msgspec.structs.replace(claim, held=True), None)
            if claim.held:
                known[claim] = time.monotonic() + LIFETIME
            if len(known) > MOST:
                del known[next(iter(known))]

    def holder(self, key: bytes, peers: Mapping[str, Board]) -> str | None:
        for node, board in peers.items():
            if time.monotonic() < self._known.get(node, {}).get(Claim(started=board.started, key=key), 0):
                return node
        return None
