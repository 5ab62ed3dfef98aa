"""Sequences' states, set aside. A snapshot shares its pages, and takes none of the engine's sequences."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge._core import lib
from edge.engines.pages import Pages

PAGE: int = lib.EDGE_PAGE  # positions
_LEAST_PAGE = 64  # bytes that a page counts for, where a model has no attention


def pages_within(budget: int, page_bytes: int) -> int:
    return budget // max(page_bytes, _LEAST_PAGE)


@dataclass(frozen=True, eq=False)
class Snapshot:
    length: int
    pages: list[int]
    state: NDArray[np.uint8]


class Snapshots:
    """The owner must drop some whenever `size` is past `budget`: the engine has spare pages for no more."""

    def __init__(
        self, pages: Pages, page_bytes: int, states: NDArray[np.uint8], budget: int, open: Callable[[], int]
    ) -> None:
        """`states` is [sequence, byte]."""
        self.budget = budget
        self.recurrent = bool(states.size)  # then a snapshot is of use only whole
        self.page_bytes = page_bytes
        self._pages, self._states, self._open = pages, states, open
        self._page_bytes = max(page_bytes, _LEAST_PAGE)
        self._holders: Counter[int] = Counter()  # by page
        self._count = 0

    @property
    def size(self) -> int:
        """In bytes, with shared pages counted once."""
        return len(self._holders) * self._page_bytes + self._count * int(self._states.shape[1])

    def take(self, sequence: int) -> Snapshot | None:
        """Of as much of the sequence as the whole budget could hold."""
        whole = self._pages.lengths[sequence]
        room = pages_within(self.budget - self._states.shape[1], self._page_bytes) * PAGE
        length = min(whole, room)
        if length <= 0 or (self.recurrent and length < whole):
            return None
        snapshot = Snapshot(length, self._pages.hold(sequence, length), self._states[sequence].copy())
        self._holders.update(snapshot.pages)
        self._count += 1
        return snapshot

    def resume(self, snapshot: Snapshot | None, length: int) -> int:
        """Open a sequence that holds the snapshot's first `length` tokens."""
        sequence = self._open()
        if snapshot and length:
            assert length == snapshot.length or (length < snapshot.length and not self.recurrent)
            self._pages.adopt(sequence, snapshot.pages, length)
            self._states[sequence] = snapshot.state
        return sequence

    def release(self, sequence: int) -> None:
        self._pages.release(sequence)

    def pages_of(self, snapshot: Snapshot) -> list[NDArray[np.uint8]]:
        """They stay as they are until it is dropped, so any thread may read them."""
        return [self._pages.memory[page] for page in snapshot.pages] if self.page_bytes else []

    def extend(self, sequence: int, length: int) -> tuple[dict[int, NDArray[np.uint8]], NDArray[np.uint8]]:
        """Bring a sequence of whole pages to `length`. The caller must fill its new pages, and its state."""
        start = self._pages.extend(sequence, length - self._pages.lengths[sequence])
        assert start % PAGE == 0
        pages = self._pages.held(sequence) if self.page_bytes else []
        fresh = {index: self._pages.memory[pages[index]] for index in range(start // PAGE, len(pages))}
        return fresh, self._states[sequence]

    def drop(self, snapshot: Snapshot) -> None:
        self._pages.let_go(snapshot.pages)
        self._holders -= Counter(snapshot.pages)
        self._count -= 1
