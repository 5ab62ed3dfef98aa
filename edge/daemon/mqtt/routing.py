"""Which board should answer a request that has reached this one."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress

import msgspec

from edge.daemon.mqtt.membership import Membership
from edge.daemon.requests import Request
from edge.generation.conversations.storage import Records, digest
from edge.protocol.errors import UnavailableError
from edge.protocol.mqtt.status import VERSION, BoardStatus
from edge.protocol.status import Status


class _Listed(msgspec.Struct):
    version: int
    digests: frozenset[str]


class ConversationIndex:
    """The conversations of each board, by the digests of their names."""

    def __init__(self) -> None:
        self.own: frozenset[str] = frozenset()
        self._others: dict[str, frozenset[str]] = {}  # kept while a board, or the broker, is away
        self._records = Records()
        self._stored: frozenset[str] = frozenset()
        self._active: frozenset[str] = frozenset()
        self._modified: int | None = None

    def invalidate(self) -> None:
        """A conversation may have come or gone. Other processes' changes show in the folder's time."""
        self._modified = None

    def refresh(self, under_way: Iterable[str]) -> bool:
        """Whether `own` has changed. A conversation counts from when its first turn is accepted."""
        opened, modified = frozenset(map(digest, under_way)), 0
        with suppress(OSError):
            modified = self._records.folder.stat().st_mtime_ns
        if (modified, opened) == (self._modified, self._active):
            return False
        if modified != self._modified:
            self._modified = modified
            self._stored = frozenset(self._records.digests())
        before, self._active, self.own = self.own, opened, self._stored | opened
        return self.own != before

    def listed(self) -> bytes:
        """An empty message clears the retained one."""
        return msgspec.json.encode(_Listed(VERSION, self.own)) if self.own else b""

    def receive(self, node: str, payload: bytes) -> None:
        self._others.pop(node, None)
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            self._others[node] = msgspec.json.decode(payload, type=_Listed).digests

    def others_with(self, name: str) -> list[str]:
        key = digest(name)
        return sorted(node for node, held in self._others.items() if key in held)


class Router:
    """Each method gives another board's name, or None for this one."""

    def __init__(self, membership: Membership, index: ConversationIndex) -> None:
        self._membership = membership
        self._index = index

    def for_conversation(self, name: str, model: str | None, status: Status, *, shared: bool) -> str | None:
        """`shared` is whether the request was for any board."""
        membership = self._membership
        here, others = digest(name) in self._index.own, self._index.others_with(name)
        if here and not shared:
            return None
        # Where several have one, every board must choose the same.
        if holders := [node for node in others if node in membership.peers] + [membership.node] * here:
            return self._other(min(holders))
        if others:
            raise UnavailableError(f"the conversation is on the board {others[0]}, which is offline")
        # Boards also agree on where a new one starts, so two quick turns can't start it in two places.
        return (
            self._other(_rendezvous(self._candidates(model, None, status), name.encode())) if shared else None
        )

    def for_request(self, request: Request, payload: bytes, status: Status) -> str | None:
        """Of a request for any board. The broker deals those blind to models, and to load."""
        candidates = self._candidates(request.model, request.fingerprint, status)
        roomy = [board for board in candidates if board.room]
        for boards in (roomy, candidates):
            if any(board.node == self._membership.node for board in boards):
                return None
            if boards:
                return _rendezvous(boards, payload)  # a repeat then goes the same way
        return None

    def _candidates(self, model: str | None, fingerprint: str | None, status: Status) -> list[BoardStatus]:
        boards = [self._membership.describe(status, room=status.room), *self._membership.peers.values()]
        ready = [board for board in boards if board.state == "ready"]
        return [board for board in ready if board.offers(model, fingerprint)] or ready or boards[:1]

    def _other(self, node: str) -> str | None:
        return None if node == self._membership.node else node


def _rendezvous(boards: list[BoardStatus], key: bytes) -> str:
    """By rendezvous hashing: a board that comes or goes changes only the choices that fall on it."""
    short = hashlib.sha256(key).digest()
    return max(
        (board.node for board in boards), key=lambda node: hashlib.sha256(short + node.encode()).digest()
    )
