"""A board's place among the others: what it advertises, and when it is in the shared group. It has no I/O."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from edge.protocol.status import Status
from edge.util.version import __version__

log = logging.getLogger(__name__)

VERSION = 1  # of the status, and of what boards pass to each other; a status from before these has none
FIGURES_INTERVAL = 10.0  # seconds between statuses that differ only in speeds, temperature and counts
FULL_FOR = 0.5  # seconds at least, or a board at its limit would publish twice for each request

_URGENT = ("state", "room", "models", "settings")  # a change in these is announced at once


class Offer(Struct, frozen=True):
    name: str
    loaded: bool = False
    fingerprint: str | None = None


class Board(Struct, frozen=True, kw_only=True):
    """A daemon's retained status. The keys from `engine` to `settings` are those of its default model."""

    version: int = 0
    state: str
    node: str = ""
    room: bool = False
    running: int = 0
    waiting: int = 0
    engine: str | None = None
    model: str | None = None
    fingerprint: str | None = None
    context: int | None = None
    settings: dict[str, Any] | None = None
    models: list[Offer] = []
    prefill_speed: float | None = None
    decode_speed: float | None = None
    temperature: float | None = None
    step_down: int = 0
    release: str | None = None
    started: float = 0.0  # Unix time; it tells one run of a daemon from the next
    connection: int = 0  # counts a run's connections
    serial: int = 0  # counts its statuses

    @classmethod
    def read(cls, node: str, payload: bytes) -> "Board":
        """A status that was cleared, or isn't ours, counts as offline."""
        try:
            return msgspec.structs.replace(msgspec.json.decode(payload, type=cls), node=node)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return cls(state="offline", node=node)

    @property
    def online(self) -> bool:
        return self.state != "offline"

    def offers(self, model: str | None, fingerprint: str | None = None) -> bool:
        """A model that has never been loaded has no fingerprint yet, and may turn out to have this one."""
        offer = next((each for each in self.models if each.name == model), None)
        if fingerprint is None:
            return offer is not None
        return offer.fingerprint in (fingerprint, None) if offer else self.fingerprint == fingerprint


class Step(NamedTuple):
    """To be done in this order."""

    join: bool
    announcement: Board | None
    leave: bool


class Fleet:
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
        self.peers: dict[str, Board] = {}
        self.barred = False  # the broker won't have it in the group
        self.own: Board | None = None  # as last announced
        self._connection += 1
        self._member = False
        self._owed = False  # someone has missed the last announcement
        self._announced_at = self._full_at = -math.inf
        self._full_serial = self._echoed = 0

    def hear(self, board: Board, *, retained: bool) -> None:
        if retained:
            return
        if board.node == self.node:
            self._hear_own(board)
        elif board.online and board.version == VERSION:
            known = self.peers.get(board.node)
            self._owed |= not known or (known.started, known.connection) != (board.started, board.connection)
            self.peers[board.node] = board
        else:
            self.peers.pop(board.node, None)

    def step(self, status: Status) -> Step:
        now, own = self._clock(), self.own
        room = status.room and not self.barred and now >= self._full_at + FULL_FOR
        board = self.describe(status, room=room)
        urgent = not own or self._owed or any(getattr(board, key) != getattr(own, key) for key in _URGENT)
        announcement = None
        if urgent or (board != own and now >= self._announced_at + FIGURES_INTERVAL):
            self._serial += 1
            if not room and (not own or own.room):
                self._full_at, self._full_serial = now, self._serial
            announcement = self.own = msgspec.structs.replace(board, serial=self._serial)
            self._announced_at, self._owed = now, False

        elsewhere = any(peer.room for peer in self.peers.values())
        join = not self._member and (room or not elsewhere)
        leave = self._member and not status.room and elsewhere and self._echoed >= self._full_serial
        self._member = join or (self._member and not leave)
        return Step(join, announcement, leave)

    def describe(self, status: Status, *, room: bool) -> Board:
        model = status.default
        return Board(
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
            models=[Offer(each.name, each.loaded, each.fingerprint) for each in status.models],
            prefill_speed=status.prefill_speed and round(status.prefill_speed, 1),
            decode_speed=status.decode_speed and round(status.decode_speed, 1),
            temperature=status.temperature and round(status.temperature, 1),
            step_down=status.step_down,
            release=__version__,
            started=self.started,
            connection=self._connection,
            serial=self._serial,
        )

    def offline(self, status: Status) -> Board:
        gone = {"prefill_speed": None, "decode_speed": None, "temperature": None, "running": 0, "waiting": 0}
        return msgspec.structs.replace(self.describe(status, room=False), state="offline", **gone)

    def _hear_own(self, board: Board) -> None:
        if not board.online:  # the will of an earlier session, come late
            self._owed = True
        elif board.started == self.started:
            self._echoed = board.serial
        elif board.started != self._twin:
            self._twin = board.started
            log.error("another board is also called %s; give each its own mqtt.node", self.node)
