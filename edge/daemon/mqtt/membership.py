"""A board's place among the others: what it advertises, and when it is in the shared group. It has no I/O."""

import logging
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from edge.protocol.mqtt.status import VERSION, BoardStatus, ModelOffer
from edge.protocol.status import Status
from edge.util.version import __version__

log = logging.getLogger(__name__)

FIGURES_INTERVAL = 10.0  # seconds between statuses that differ only in speeds, temperature and counts
FULL_FOR = 0.5  # seconds at least, or a board at its limit would publish twice for each request

_URGENT = ("state", "room", "models", "settings")  # a change in these is announced at once


class Step(NamedTuple):
    """To be done in this order."""

    join: bool
    announcement: BoardStatus | None
    leave: bool


class Membership:
    """For one thread.

    Boards that fill up at the same moment must not all leave. So a board says that it is full, and waits to
    hear that back before it looks for room elsewhere. The broker has then shown it every status that came
    before its own, so the last board to fill up sees that the others are full, and stays.
    """

    def __init__(self, node: str, clock: Callable[[], float] = time.monotonic) -> None:
        self.node = node
        self.started = time.time()
        self._clock = clock
        self._connection = self._serial = 0
        self._twin: float | None = None
        self.reset()

    def reset(self) -> None:
        """For a new connection."""
        # Only those heard from on it: a broker that restarts may retain `ready` for a board that has died.
        self.peers: dict[str, BoardStatus] = {}
        self.barred = False  # the broker won't have it in the group
        self.own: BoardStatus | None = None  # as last announced
        self._connection += 1
        self._member = False
        self._must_announce = False  # someone has missed the last announcement
        self._announced_at = self._full_at = -math.inf
        self._full_serial = self._echoed = 0

    def receive(self, board: BoardStatus, *, retained: bool) -> None:
        if retained:
            return
        if board.node == self.node:
            self._receive_own(board)
        elif board.online and board.version == VERSION:
            known = self.peers.get(board.node)
            self._must_announce |= not known or (known.started, known.connection) != (
                board.started,
                board.connection,
            )
            self.peers[board.node] = board
        else:
            self.peers.pop(board.node, None)

    def step(self, status: Status) -> Step:
        now, own = self._clock(), self.own
        room = status.room and not self.barred and now >= self._full_at + FULL_FOR
        board = self.describe(status, room=room)
        urgent = (
            not own or self._must_announce or any(getattr(board, key) != getattr(own, key) for key in _URGENT)
        )
        announcement = None
        if urgent or (board != own and now >= self._announced_at + FIGURES_INTERVAL):
            self._serial += 1
            if not room and (not own or own.room):
                self._full_at, self._full_serial = now, self._serial
            announcement = self.own = msgspec.structs.replace(board, serial=self._serial)
            self._announced_at, self._must_announce = now, False

        elsewhere = any(peer.room for peer in self.peers.values())
        join = not self._member and (room or not elsewhere)
        leave = self._member and not status.room and elsewhere and self._echoed >= self._full_serial
        self._member = join or (self._member and not leave)
        return Step(join, announcement, leave)

    def describe(self, status: Status, *, room: bool) -> BoardStatus:
        model = status.default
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
            models=[ModelOffer(each.name, each.loaded, each.fingerprint) for each in status.models],
            prefill_speed=status.prefill_speed and round(status.prefill_speed, 1),
            decode_speed=status.decode_speed and round(status.decode_speed, 1),
            temperature=status.temperature and round(status.temperature, 1),
            step_down=status.step_down,
            release=__version__,
            started=self.started,
            connection=self._connection,
            serial=self._serial,
        )

    def offline(self, status: Status) -> BoardStatus:
        gone = {"prefill_speed": None, "decode_speed": None, "temperature": None, "running": 0, "waiting": 0}
        return msgspec.structs.replace(self.describe(status, room=False), state="offline", **gone)

    def _receive_own(self, board: BoardStatus) -> None:
        if not board.online:  # the will of an earlier session, come late
            self._must_announce = True
        elif board.started == self.started:
            self._echoed = board.serial
        elif board.started != self._twin:
            self._twin = board.started
            log.error("another board is also called %s; give each its own mqtt.node", self.node)
