"""Decides which board should answer a request that has reached this one."""

import hashlib
from collections.abc import Iterable

from edge.daemon.mqtt.conversation_index import ConversationIndex
from edge.daemon.mqtt.membership import Membership
from edge.daemon.requests import Request
from edge.generation.conversations.file_names import digest
from edge.protocol.errors import UnavailableError
from edge.protocol.mqtt.status import BoardStatus
from edge.protocol.status import Status


class Router:
    """Each public method returns the name of the board to forward to, or None to answer here."""

    def __init__(self, membership: Membership, index: ConversationIndex) -> None:
        self._membership = membership
        self._index = index

    def for_conversation(
        self, name: str, request: Request | None, status: Status, *, shared: bool
    ) -> str | None:
        """`shared` is true if the request was sent to any board, and not to this one by name."""
        membership = self._membership
        here, others = digest(name) in self._index.own, self._index.others_with(name)
        if here and not shared:
            return None
        # If several boards hold the conversation, every board must choose the same one.
        if holders := [node for node in others if node in membership.peers] + [membership.node] * here:
            return self._other(min(holders))
        if others:
            raise UnavailableError(f"the conversation is on the board {others[0]}, which is offline")
        # All boards agree on where a new conversation starts, so two quick turns can't start it twice.
        eligible = [board.node for board in self._eligible(request or Request(""), status)]
        return self._other(rendezvous(eligible, name.encode())) if shared else None

    def for_request(self, request: Request, payload: bytes, status: Status) -> str | None:
        """Route a request for any board. The broker chose this one without regard to models or load."""
        eligible = self._eligible(request, status)
        roomy = [board for board in eligible if board.room]
        for boards in (roomy, eligible):
            nodes = [board.node for board in boards]
            if self._membership.node in nodes:
                return None
            if nodes:
                return rendezvous(nodes, payload)  # so a duplicate goes to the same board
        return None

    def _eligible(self, request: Request, status: Status) -> list[BoardStatus]:
        boards = [self._membership.describe(status, room=status.room), *self._membership.peers.values()]
        ready = [board for board in boards if board.state == "ready"]
        offering = [board for board in ready if board.offers(request.model, request.fingerprint)] or ready
        seeing = [board for board in offering if board.sees(request.model)] if _has_images(request) else []
        return seeing or offering or boards[:1]

    def _other(self, node: str) -> str | None:
        return None if node == self._membership.node else node


def rendezvous(nodes: Iterable[str], key: bytes) -> str:
    """Choose by rendezvous hashing, so that a board that comes or goes changes only its own share of keys."""
    short = hashlib.sha256(key).digest()
    return max(nodes, key=lambda node: hashlib.sha256(short + node.encode()).digest())


def _has_images(request: Request) -> bool:
    messages = [] if isinstance(request.prompt, str) else [m for m in request.prompt if isinstance(m, dict)]
    parts = [part for each in messages if isinstance(each["content"], list) for part in each["content"]]
    return any(each.get("images") for each in messages) or any(part["type"] != "text" for part in parts)
