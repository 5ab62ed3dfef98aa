"""One request over MQTT, which is retried or moved to another board when a board or the broker fails."""

import math
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from edge.client.broker_session import BrokerSession, Subscribed
from edge.client.wire import WireError, decode, encode, timed_out
from edge.errors import EdgeError
from edge.protocol.errors import UnavailableError, error_from_code
from edge.protocol.mqtt.connection import Failure
from edge.protocol.mqtt.status import BoardStatus
from edge.protocol.mqtt.topics import Topics

STATUS_TIMEOUT = 3.0  # seconds to wait for a daemon's status after connecting to the broker
ACCEPT_TIMEOUT = 5.0  # seconds to wait for a board to accept the request, at first
MAX_LOSSES = 8  # give up after losing this many boards that had accepted it, with no new token in between

_RETRYABLE = ("busy", "rate_limited", "wrong_model")  # worth a retry once a reply has begun
_UNSURE = "; the conversation's messages show whether it was changed"


class Timeouts(NamedTuple):
    """In seconds."""

    timeout: float  # the longest wait for the next message of a reply
    patience: float  # the longest wait for a broker or a board, after losing one


class _Acceptance(msgspec.Struct):
    node: str
    started: float
    job: int


class _Addressed(msgspec.Struct):
    id: Any = None


class _Header(msgspec.Struct):
    seq: int
    done: bool
    tokens: list[int] = []
    accepted: _Acceptance | None = None
    pinned: dict[str, Any] | None = None
    error: WireError | None = None


class _Interrupted(Exception):
    """An attempt failed, but a retry may succeed. The argument is the error to raise if none does."""


class FailoverRequest:
    """Each attempt has its own id, and resumes after the tokens that have already arrived.

    A request on a conversation is sticky: it can't move to another board, and must not run twice. So it is
    sent again unchanged, and the board that has it replays its messages.
    """

    def __init__(
        self,
        session: BrokerSession,
        topics: Topics,
        node: str | None,
        body: dict[str, Any],
        timeouts: Timeouts,
    ) -> None:
        self._session = session
        self._topics = topics
        self._node = node
        self._body = body
        self._timeouts = timeouts
        self._sticky = body.get("conversation") is not None
        self._attempts = self._losses = self._seq = 0
        self._id = ""  # the id of the attempt that may be running, if any
        self._target = node
        self._accepted: _Acceptance | None = None
        self._tokens: list[int] = []
        self._pinned: dict[str, Any] | None = None
        self._give_up = math.inf
        self._accept_timeout = ACCEPT_TIMEOUT
        self._failures: Counter[str | None] = Counter()  # failed attempts, by node
        self._runs: dict[str, float] = {}  # each board's `started`, when first seen
        self._orphans: dict[str, str] = {}  # by node, the id of an attempt whose cancellation may be lost

    def messages(self, patient: bool) -> Iterator[bytes]:
        """The reply's messages, each once and in order.

        If there is no broker or no daemon at the start, this waits for one only when `patient` is true.
        """
        try:
            self._find_daemon()
        except UnavailableError as absence:
            if not patient or self._session.failure.refusal:
                raise
            self._recover(absence)
        while True:
            try:
                yield from self._attempt()
                return
            except _Interrupted as interrupted:
                error = interrupted.args[0]
            self._recover(error)

    def close(self) -> None:
        if self._id:
            self._cancel(self._id)
        self._session.close()

    def _find_daemon(self) -> None:
        """A broker silently discards a request that nobody subscribes to, so look at the statuses first."""
        session = self._session
        if not session.wait_connected():
            raise session.unreachable()
        deadline = time.monotonic() + STATUS_TIMEOUT
        while not any(board.online and self._node in (None, board.node) for board in session.boards.values()):
            if isinstance(self._next(deadline), Failure | None):
                raise self._no_daemon() if session.subscribed else session.unreachable()

    def _attempt(self) -> Iterator[bytes]:
        self._send()
        boards = self._session.boards
        heard = time.monotonic()
        begun = False  # messages before this attempt's first are left over from an earlier attempt
        while True:
            # An old daemon, whose status has no version, doesn't send `accepted`, so it is not expected to.
            acknowledges = all(board.version for board in boards.values() if board.online)
            wait = min(
                self._accept_timeout if acknowledges and not begun else math.inf, self._timeouts.timeout
            )
            event = self._next(heard + wait)
            if event is None and wait == self._timeouts.timeout:
                raise timed_out(wait)
            if event is None:
                # The boards may only be behind, and a crowd that repeated itself as often would keep them so.
                self._accept_timeout *= 2
                raise _Interrupted(UnavailableError(f"no board took the request within {wait:g} s"))
            if isinstance(event, Failure):
                raise _Interrupted(UnavailableError(f"lost the broker at {self._session.broker}"))
            if isinstance(event, BoardStatus) and self._is_lost(event, begun):
                lost = f"the board {event.node} went offline before the reply was complete"
                raise _Interrupted(UnavailableError(lost))
            if not (isinstance(event, bytes) and self._is_ours(event)):
                continue
            header = decode(event, _Header)
            if header.seq == 0:
                self._begin(header, again=begun)
                begun, heard = True, time.monotonic()
            if not begun or header.seq < self._seq:  # QoS 1 may deliver twice
                continue
            if header.seq > self._seq:
                raise _Interrupted(
                    UnavailableError("a part of the reply was lost on its way through the broker")
                )
            self._take(header)
            if not header.accepted:
                yield event
            if header.done:
                return
            heard = time.monotonic()

    def _send(self) -> None:
        self._attempts += 1
        self._id = f"{self._session.id}/{1 if self._sticky else self._attempts}"
        body = {"id": self._id} | self._body | {"resumable": True}
        if self._pinned:
            body["resume"] = self._pinned | {"tokens": self._tokens}
        if not self._sticky:
            self._seq, self._accepted = 0, None
        self._session.publish(self._topics.ask(self._session.name, self._target), encode(body))

    def _begin(self, header: _Header, again: bool) -> None:
        """Handle a message whose `seq` is 0. `again` is true if this attempt has already had one."""
        if header.accepted and self._accepted and header.accepted != self._accepted:
            if (
                header.accepted.started != self._accepted.started
                and header.accepted.node == self._accepted.node
                and again
            ):
                raise UnavailableError(
                    f"two boards are called {self._accepted.node}; give each its own mqtt.node"
                )
            if self._tokens or again:
                raise UnavailableError(f"the reply broke off, and can't be continued{_UNSURE * self._sticky}")
        if not again and (header.accepted is None or header.accepted != self._accepted):
            self._seq = 0
        if header.accepted:
            self._accepted, self._give_up = header.accepted, math.inf

    def _take(self, header: _Header) -> None:
        self._seq += 1
        if header.done:
            self._id = ""
        if header.error:
            error = error_from_code(header.error.code, header.error.message)
            if self._sticky:  # an error at the first attempt is final, since no outage can have caused it
                retryable = error.code == "unavailable" and self._attempts > 1 and not self._tokens
            else:
                retryable = error.code == "unavailable" or (error.code in _RETRYABLE and bool(self._tokens))
            raise _Interrupted(error) if retryable else error
        if header.tokens:
            self._tokens += header.tokens
            self._losses = 0
        if not self._sticky:
            self._pinned = self._pinned or header.pinned

    def _is_lost(self, board: BoardStatus, begun: bool) -> bool:
        if begun and (accepted := self._accepted):
            return board.node == accepted.node and (not board.online or board.started != accepted.started)
        alone = not any(each.online for each in self._session.boards.values())
        was_online = board.node in self._runs  # the broker may have sent it the request
        return not board.online and (
            alone or (not begun and was_online and self._target in (None, board.node))
        )

    def _recover(self, error: EdgeError) -> None:
        """Wait until there is a board for the next attempt, or raise if none comes in time."""
        now, session = time.monotonic(), self._session
        lost = self._accepted.node if self._accepted else self._target
        self._failures[lost] += 1
        self._losses += self._accepted is not None
        if self._id and not self._sticky:
            self._cancel(self._id)
            if lost and not session.subscribed:
                self._orphans[lost] = self._id
        if self._losses > MAX_LOSSES or (self._tokens and not self._sticky and not self._pinned):
            raise error
        self._give_up = min(self._give_up, now + min(self._timeouts))
        # Back off exponentially. The pause also gives the boards' statuses time to arrive.
        earliest = now + min(2.0, 0.05 * 2 ** min(self._failures[lost], 6)) * random.uniform(0.5, 1)
        while (now := time.monotonic()) < self._give_up:
            if now >= earliest and self._choose():
                return
            if isinstance(
                self._next(min(earliest if now < earliest else math.inf, self._give_up)), Subscribed
            ):
                earliest = max(earliest, time.monotonic() + 0.1)
        if not self._attempts:
            raise error
        cause = "no board could go on with it" if session.subscribed else "the broker did not come back"
        unsure = _UNSURE * (self._sticky and bool(self._id))
        raise error_from_code(error.code, f"{error}, and {cause} within {min(self._timeouts):g} s{unsure}")

    def _choose(self) -> bool:
        """Set the next attempt's target, if there is a board for it."""
        boards = [board for board in self._session.boards.values() if board.state == "ready"]
        if self._sticky and self._attempts:
            accepted = self._accepted
            for board in boards:
                first = accepted.started if accepted else self._runs[board.node]
                if board.started != first and (not accepted or board.node == accepted.node):
                    raise UnavailableError(f"the board {board.node} restarted during the request{_UNSURE}")
            self._target = accepted.node if accepted else self._node
            return any(self._target in (None, board.node) for board in boards)
        boards = [board for board in boards if self._node in (None, board.node)]
        if pinned := self._pinned:
            boards = [board for board in boards if board.offers(pinned["model"], pinned["fingerprint"])]
            random.shuffle(boards)
            if boards:
                self._target = min(
                    boards, key=lambda board: (self._failures[board.node], not board.room)
                ).node
        return bool(boards)

    def _next(self, deadline: float) -> object:
        event = self._session.next(deadline)
        if isinstance(event, BoardStatus) and event.online:
            self._runs.setdefault(event.node, event.started)
            if orphan := self._orphans.pop(event.node, None):
                self._cancel(orphan)
        return event

    def _is_ours(self, payload: bytes) -> bool:
        """Other programs may use the same client name, so the reply topic can carry their replies too."""
        with suppress(UnavailableError):
            return bool(decode(payload, _Addressed).id == self._id)
        return False

    def _cancel(self, identifier: str) -> None:
        self._session.publish(self._topics.cancel(self._session.name), identifier.encode())

    def _no_daemon(self) -> UnavailableError:
        broker = self._session.broker
        return UnavailableError(
            f"no daemon is ready on {self._topics.status(self._node or '+')} at {broker}; "
            f"start one with `edge serve --mqtt {broker}`"
        )
