"""One request over MQTT, asked again as often as boards and the broker make it necessary."""

import math
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from edge.client.watch import Subscribed, Watch
from edge.client.wire import WireError, decode, encode, silence
from edge.daemon.mqtt.fleet import Board
from edge.errors import EdgeError
from edge.protocol.errors import UnavailableError, rebuild
from edge.protocol.mqtt.connection import Trouble
from edge.protocol.mqtt.topics import Topics

HEAR = 3.0  # seconds to hear of a daemon, once the broker is reached
ACCEPT = 5.0  # seconds for a board to say that it has the request
MOST_LOSSES = 8  # of boards that took it, with no token in between

_GO_ON = ("busy", "rate_limited", "wrong_model")  # refusals that another board, or a later try, may not give
_UNSURE = "; the conversation's messages show whether it was changed"


class Waits(NamedTuple):
    """In seconds."""

    timeout: float  # for the next sign of a reply
    patience: float  # for a broker or a board, after losing one


class _Taker(msgspec.Struct):
    node: str
    started: float
    job: int


class _Addressed(msgspec.Struct):
    id: Any = None


class _Head(msgspec.Struct):
    seq: int
    done: bool
    tokens: list[int] = []
    accepted: _Taker | None = None
    pinned: dict[str, Any] | None = None
    error: WireError | None = None


class _Interrupted(Exception):
    """An attempt is over, and another may do better. Its argument is the error, if none does."""


class Asking:
    """Each attempt has an id of its own, and goes on after the tokens that have arrived.

    A request on a conversation can't move, nor be done twice. So it is sent again unchanged, and the board
    that has it repeats its messages.
    """

    def __init__(
        self, watch: Watch, topics: Topics, node: str | None, body: dict[str, Any], waits: Waits
    ) -> None:
        self._watch = watch
        self._topics = topics
        self._node = node
        self._body = body
        self._waits = waits
        self._stays = body.get("conversation") is not None
        self._attempts = self._losses = self._seq = 0
        self._id = ""  # while an attempt may be running
        self._target = node
        self._taker: _Taker | None = None
        self._tokens: list[int] = []
        self._pinned: dict[str, Any] | None = None
        self._give_up = math.inf
        self._failures: Counter[str | None] = Counter()  # by node
        self._runs: dict[str, float] = {}  # each board's `started`, when first seen
        self._orphans: dict[str, str] = {}  # by node, the attempts whose cancellation it may have missed

    def messages(self, patient: bool) -> Iterator[bytes]:
        """The reply's, each once and in order. Unless `patient`, an absent broker or daemon fails it."""
        try:
            self._find_daemon()
        except UnavailableError as absence:
            if not patient or self._watch.trouble.refusal:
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
        self._watch.close()

    def _find_daemon(self) -> None:
        """A broker silently discards a request that nobody subscribes to, so look at the statuses first."""
        watch = self._watch
        if not watch.reach():
            raise watch.absence()
        deadline = time.monotonic() + HEAR
        while not any(board.online and self._node in (None, board.node) for board in watch.boards.values()):
            if isinstance(self._next(deadline), Trouble | None):
                raise self._nobody() if watch.subscribed else watch.absence()

    def _attempt(self) -> Iterator[bytes]:
        self._send()
        boards = self._watch.boards
        heard = time.monotonic()
        begun = False  # its first message has come; any before that are left over from an earlier attempt
        while True:
            # A daemon from before statuses had a version says nothing until the reply.
            prompt = not begun and all(board.version for board in boards.values() if board.online)
            wait = min(ACCEPT if prompt else math.inf, self._waits.timeout)
            event = self._next(heard + wait)
            if event is None and wait == self._waits.timeout:
                raise silence(wait)
            if event is None:
                raise _Interrupted(UnavailableError(f"no board took the request within {ACCEPT:g} s"))
            if isinstance(event, Trouble):
                raise _Interrupted(UnavailableError(f"lost the broker at {self._watch.broker}"))
            if isinstance(event, Board) and self._is_lost(event, begun):
                lost = f"the board {event.node} went offline before the reply was complete"
                raise _Interrupted(UnavailableError(lost))
            if not (isinstance(event, bytes) and self._is_ours(event)):
                continue
            head = decode(event, _Head)
            if head.seq == 0:
                self._begin(head, again=begun)
                begun, heard = True, time.monotonic()
            if not begun or head.seq < self._seq:  # QoS 1 may deliver twice
                continue
            if head.seq > self._seq:
                raise _Interrupted(
                    UnavailableError("a part of the reply was lost on its way through the broker")
                )
            self._take(head)
            if not head.accepted:
                yield event
            if head.done:
                return
            heard = time.monotonic()

    def _send(self) -> None:
        self._attempts += 1
        self._id = f"{self._watch.id}/{1 if self._stays else self._attempts}"
        body = {"id": self._id} | self._body | {"resumable": True}
        if self._pinned:
            body["resume"] = self._pinned | {"tokens": self._tokens}
        if not self._stays:
            self._seq, self._taker = 0, None
        self._watch.publish(self._topics.ask(self._watch.name, self._target), encode(body))

    def _begin(self, head: _Head, again: bool) -> None:
        """At a message with the number 0."""
        if head.accepted and self._taker and head.accepted != self._taker:
            if (
                head.accepted.started != self._taker.started
                and head.accepted.node == self._taker.node
                and again
            ):
                raise UnavailableError(
                    f"two boards are called {self._taker.node}; give each its own mqtt.node"
                )
            if self._tokens or again:
                raise UnavailableError(f"the reply broke off, and can't be continued{_UNSURE * self._stays}")
        if not again and (head.accepted is None or head.accepted != self._taker):
            self._seq = 0
        if head.accepted:
            self._taker, self._give_up = head.accepted, math.inf

    def _take(self, head: _Head) -> None:
        self._seq += 1
        if head.done:
            self._id = ""
        if head.error:
            error = rebuild(head.error.code, head.error.message)
            if self._stays:  # a board that was reached at once knows best
                passing = error.code == "unavailable" and self._attempts > 1 and not self._tokens
            else:
                passing = error.code == "unavailable" or (error.code in _GO_ON and bool(self._tokens))
            raise _Interrupted(error) if passing else error
        if head.tokens:
            self._tokens += head.tokens
            self._losses = 0
        if not self._stays:
            self._pinned = self._pinned or head.pinned

    def _is_lost(self, board: Board, begun: bool) -> bool:
        if begun and (taker := self._taker):
            return board.node == taker.node and (not board.online or board.started != taker.started)
        alone = not any(each.online for each in self._watch.boards.values())
        was_online = board.node in self._runs  # the broker may have dealt it the request
        return not board.online and (
            alone or (not begun and was_online and self._target in (None, board.node))
        )

    def _recover(self, error: EdgeError) -> None:
        """Wait for a board to ask next, or raise."""
        now, watch = time.monotonic(), self._watch
        lost = self._taker.node if self._taker else self._target
        self._failures[lost] += 1
        self._losses += self._taker is not None
        if self._id and not self._stays:
            self._cancel(self._id)
            if lost and not watch.subscribed:
                self._orphans[lost] = self._id
        if self._losses > MOST_LOSSES or (self._tokens and not self._stays and not self._pinned):
            raise error
        self._give_up = min(self._give_up, now + min(self._waits))
        # A pause only where asking again at once has not helped. It also lets the statuses come in.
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
        cause = "no board could go on with it" if watch.subscribed else "the broker did not come back"
        unsure = _UNSURE * (self._stays and bool(self._id))
        raise rebuild(error.code, f"{error}, and {cause} within {min(self._waits):g} s{unsure}")

    def _choose(self) -> bool:
        """Set the next attempt's target, if there is a board for it."""
        boards = [board for board in self._watch.boards.values() if board.state == "ready"]
        if self._stays and self._attempts:
            taker = self._taker
            for board in boards:
                first = taker.started if taker else self._runs[board.node]
                if board.started != first and (not taker or board.node == taker.node):
                    raise UnavailableError(f"the board {board.node} restarted during the request{_UNSURE}")
            self._target = taker.node if taker else self._node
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
        event = self._watch.next(deadline)
        if isinstance(event, Board) and event.online:
            self._runs.setdefault(event.node, event.started)
            if orphan := self._orphans.pop(event.node, None):
                self._cancel(orphan)
        return event

    def _is_ours(self, payload: bytes) -> bool:
        """Others may ask under the same name, in plain text too."""
        with suppress(UnavailableError):
            return bool(decode(payload, _Addressed).id == self._id)
        return False

    def _cancel(self, identifier: str) -> None:
        self._watch.publish(self._topics.cancel(self._watch.name), identifier.encode())

    def _nobody(self) -> UnavailableError:
        broker = self._watch.broker
        return UnavailableError(
            f"no daemon is ready on {self._topics.status(self._node or '+')} at {broker}; "
            f"start one with `edge serve --mqtt {broker}`"
        )
