"""Which board holds which conversation, by the digests of their names. This file does no network I/O.

A board retains its whole list on the broker. Once that is long, it retains the changes since then beside it,
and publishes the list again only when those have grown. A board of the first release knows only the lists, so
while the fleet has one, every change publishes the whole list.
"""

import math
import secrets
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from edge.generation.conversations.file_names import digest
from edge.generation.conversations.storage import Records
from edge.protocol.mqtt.status import VERSION, BoardStatus

_SHORT = 64  # conversations in a list that is always published whole


class _Listed(msgspec.Struct):
    version: int
    digests: frozenset[str]
    id: str = ""


class _Changes(msgspec.Struct):
    version: int
    since: str  # the id of the list that they apply to
    added: frozenset[str]
    removed: frozenset[str]


class Update(NamedTuple):
    whole: bool  # whether it is the list, or the changes
    payload: bytes


class ConversationIndex:
    """Only `invalidate` may be called from another thread."""

    def __init__(self) -> None:
        self.own: frozenset[str] = frozenset()  # replaced only when it changes, so `is` compares it
        self._lists: dict[str, _Listed] = {}  # the others', kept even while a board or the broker is offline
        self._changes: dict[str, _Changes] = {}
        self._needing_lists: set[str] = set()  # the boards that don't follow changes
        self._records = Records()
        self._stored: frozenset[str] = frozenset()
        self._unsaved: frozenset[str] = frozenset()
        self._modified: int | None = None
        self._published = _Listed(VERSION, self.own)
        self._advertised = self.own  # that list with the changes that were published since

    def invalidate(self) -> None:
        """Make `refresh` read the folder again. Other processes' changes are noticed by its mtime."""
        self._modified = None

    def refresh(self, under_way: Iterable[str]) -> None:
        """Update `own`. It includes first turns that are not yet saved."""
        stored, unsaved, modified = self._stored, self._unsaved, 0
        with suppress(OSError):
            modified = self._records.folder.stat().st_mtime_ns
        if modified != self._modified:
            self._modified = modified
            self._stored = self._records.digests()
        self._unsaved = frozenset(map(digest, under_way)) - self._stored
        if self._stored is not stored or self._unsaved != unsaved:
            own = self._stored | self._unsaved
            self.own = self.own if own == self.own else own

    def listed(self) -> Update:
        """All of `own`, to which later changes refer. An empty payload clears the retained message."""
        self._published, self._advertised = _Listed(VERSION, self.own, secrets.token_hex(8)), self.own
        return Update(True, msgspec.json.encode(self._published) if self.own else b"")

    def update(self) -> Update | None:
        """What to publish now."""
        before = self._published.digests
        if self.own is (before if self._needing_lists else self._advertised):
            return None
        added, removed = self.own - before, before - self.own
        # At this many, the changes and the lists cost the same bytes, and their sum is least.
        most = math.isqrt(2 * len(self.own))
        if self._needing_lists or len(before) <= _SHORT or len(added) + len(removed) > most:
            return self.listed()
        self._advertised = self.own
        return Update(False, msgspec.json.encode(_Changes(VERSION, self._published.id, added, removed)))

    def receive(self, node: str, update: Update) -> None:
        (self._lists if update.whole else self._changes).pop(node, None)
        with suppress(msgspec.DecodeError, ValueError, RecursionError):
            if update.whole:
                self._lists[node] = msgspec.json.decode(update.payload, type=_Listed)
            else:
                self._changes[node] = msgspec.json.decode(update.payload, type=_Changes)

    def receive_status(self, board: BoardStatus) -> None:
        """An offline board counts too: it may come back while this one is away, and trust the last list."""
        if board.version and not board.follows_changes:
            self._needing_lists.add(board.node)
        else:
            self._needing_lists.discard(board.node)

    def others_with(self, name: str) -> list[str]:
        key = digest(name)
        return sorted(node for node in self._lists if self._holds(node, key))

    def _holds(self, node: str, key: str) -> bool:
        listed, changes = self._lists[node], self._changes.get(node)
        if changes and changes.since == listed.id:
            return key in changes.added or (key in listed.digests and key not in changes.removed)
        return key in listed.digests
