"""Decides when a board publishes its status, and when it joins or leaves the shared subscription.

The broker sends each request for any board to one member of that subscription's group. This file does no I/O.
"""

import logging
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from edge.protocol.mqtt.rules import RuleKey
from edge.protocol.mqtt.status import VERSION, BoardStatus, ModelOffer
from edge.protocol.status import Status
from edge.util.version import __version__

log = logging.getLogger(__name__)

FIGURES_INTERVAL = 10.0  # seconds between statuses that differ only in speeds, temperature and counts
FULL_FOR = 0.5  # seconds; any shorter, and a board at its limit would publish twice for each request

_URGENT = ("state", "room", "models", "settings", "rules", "leads")  # a change in these is announced at once


class Step(NamedTuple):
    """What the caller must do, in this order."""

    join: bool
    announcement: BoardStatus | None
    leave: bool


class Membership:
    """This board's view of the fleet. Not thread-safe.

    Boards that fill up at the same moment must not all leave the group. So a board publishes that it is full,
    and waits for the broker to echo that before it checks whether a peer has room. By then it has seen every
    status that came before its own, so the last board to fill up sees that the others are full, and stays.
    """

    def __init__(self, node: str, clock: Callable[[], float] = time.monotonic) -> None:
        self.node = node
        self.started = time.time()
        self._clock = clock
        self._connection = self._serial = 0
        self._twin: float | None = None
        self.reset()

    def reset(self) -> None:
        """Start afresh on a new connection."""
        # Only boards that have published during this connection. A retained status doesn't count, since a
        # broker that restarts may retain `ready` for a board that has died.
        self.peers: dict[str, BoardStatus] = {}
        self.barred = False  # the broker refused the shared subscription
        self.own: BoardStatus | None = None  # as last announced
        self.rules: list[RuleKey] = []  # to advertise
        self.leads: list[RuleKey] = []  # likewise
        self._connection += 1
        self._member = False
        self._resend = False  # a peer has missed our last status, or a will has overwritten it
        self._announced_at = self._full_at = -math.inf
        self._full_serial = self._echoed = 0

    def receive(self, board: BoardStatus, *, retained: bool) -> None:
        if retained:
            return
        if board.node == self.node:
            self._receive_own(board)
        elif board.online and board.version == VERSION:
            known = self.peers.get(board.node)
            same = known and (known.started, known.connection) == (board.started, board.connection)
            self._resend |= not same
            self.peers[board.node] = board
        else:
            self.peers.pop(board.node, None)

    def step(self, status: Status) -> Step:
        now, own = self._clock(), self.own
        room = status.room and not self.barred and now >= self._full_at + FULL_FOR
        board = self.describe(status, room=room)
        urgent = not own or self._resend or any(getattr(board, key) != getattr(own, key) for key in _URGENT)
        announcement = None
        if urgent or (board != own and now >= self._announced_at + FIGURES_INTERVAL):
            self._serial += 1
            if not room and (not own or own.room):
                self._full_at, self._full_serial = now, self._serial
            announcement = self.own = msgspec.structs.replace(board, serial=self._serial)
            self._announced_at, self._resend = now, False

        elsewhere = any(peer.room for peer in self.peers.values())
        join = not self._member and (room or not elsewhere)
        leave = self._member and not status.room and elsewhere and self._echoed >= self._full_serial
        self._member = join or (self._member and not leave)
        return Step(join, announcement, leave)

    def describe(self, status: Status, *, room: bool) -> BoardStatus:
        model, budget = status.default, status.write_budget
        if budget:  # in whole MiB, or its steady growth would keep an idle board publishing
            budget = msgspec.structs.replace(budget, left=budget.left >> 20 << 20)
        return BoardStatus(
            version=VERSION,
            state=status.state,
            node=self.node,
            room=room,
            running=status.running,
            waiting=status.waiting,
            engine=model.engine,
            model=model.name,
            fingerprint=model.fingerprint,
            context=model.context,
            settings=model.settings,
            models=[
                ModelOffer(each.name, each.loaded, each.fingerprint, each.sees) for each in status.models
            ],
            rules=self.rules,
            leads=self.leads,
            prefill_speed=status.prefill_speed and round(status.prefill_speed, 1),
            decode_speed=status.decode_speed and round(status.decode_speed, 1),
            temperature=status.temperature and round(status.temperature, 1),
            step_down=status.step_down,
            write_budget=budget,
            release=__version__,
            follows_changes=True,
            started=self.started,
            connection=self._connection,
            serial=self._serial,
        )

    def offline(self, status: Status) -> BoardStatus:
        gone = {"prefill_speed": None, "decode_speed": None, "temperature": None, "running": 0, "waiting": 0}
        return msgspec.structs.replace(self.describe(status, room=False), state="offline", leads=[], **gone)

    def _receive_own(self, board: BoardStatus) -> None:
        if not board.online:  # the will of our previous session, delivered late
            self._resend = True
        elif board.started == self.started:
            self._echoed = board.serial
        elif board.started != self._twin:
            self._twin = board.started
            log.error("another board is also called %s; give each its own mqtt.node", self.node)
