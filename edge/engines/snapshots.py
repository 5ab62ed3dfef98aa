"""Sequences' states, set aside. A snapshot shares its pages, and takes none of the engine's sequences."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from edge._core import lib
from edge.engines.block_pool import BlockPool, Bytes
from edge.engines.block_table import BlockTable

PAGE: int = lib.EDGE_PAGE  # positions
_LEAST_PAGE = 64  # bytes that a page counts for, where a model has no attention


def pages_within(budget: int, page_bytes: int) -> int:
    return budget // max(page_bytes, _LEAST_PAGE)


@dataclass(frozen=True, eq=False)
class Snapshot:
    length: int
    pages: list[int]
    state: Bytes


class Snapshots:
    """The owner must drop snapshots whenever `size` passes `budget`, since the pool has no more pages."""

    def __init__(self, pages: BlockTable, states: BlockPool, budget: int, open: Callable[[], int]) -> None:
        self.budget = budget
        self.recurrent = bool(states.size)  # such a snapshot can't be resumed at a shorter length
        self.page_bytes = pages.pool.size
        self._pages, self._states, self._open = pages, states, open
        self._page_bytes = max(self.page_bytes, _LEAST_PAGE)
        self._references: Counter[int] = Counter()  # by page
        self._count = 0

    @property
    def size(self) -> int:
        """In bytes, with shared pages counted once."""
        return len(self._references) * self._page_bytes + self._count * self._states.size

    def take(self, sequence: int) -> Snapshot | None:
        """A snapshot of the sequence, cut to the length that the whole budget could hold."""
        whole = self._pages.lengths[sequence]
        room = pages_within(self.budget - self._states.size, self._page_bytes) * PAGE
        length = min(whole, room)
        if length <= 0 or (self.recurrent and length < whole):
            return None
        snapshot = Snapshot(length, self._pages.pin(sequence, length), self._states.read(sequence).copy())
        self._references.update(snapshot.pages)
        self._count += 1
        return snapshot

    def resume(self, snapshot: Snapshot | None, length: int) -> int:
        """Open a sequence that holds the snapshot's first `length` tokens."""
        sequence = self._open()
        if snapshot and length:
            assert length == snapshot.length or (length < snapshot.length and not self.recurrent)
            self._pages.adopt(sequence, snapshot.pages, length)
            self._states.write(sequence, snapshot.state)
        return sequence

    def release(self, sequence: int) -> None:
        self._pages.release(sequence)

    def blocks_of(self, snapshot: Snapshot, first_page: int, length: int) -> list[Bytes] | None:
        """Its pages' bytes, and then its state's. Any thread may read them until it is dropped.

        None if a GPU has been lost with part of them.
        """
        pages = snapshot.pages[first_page : -(-length // PAGE)] if self.page_bytes else []
        blocks = [*map(self._pages.pool.read, pages), snapshot.state]
        return None if self._pages.pool.failure or self._states.failure else blocks

    @contextmanager
    def filling(self, sequence: int, length: int) -> Iterator[tuple[dict[int, Bytes], Bytes]]:
        """Extend a sequence of whole pages to `length`. The caller must fill the new pages and the state."""
        start = self._pages.extend(sequence, length - self._pages.lengths[sequence])
        assert start % PAGE == 0
        store, pages = self._pages.pool, self._pages.pages_of(sequence) if self.page_bytes else []
        fresh = {index: store.read(pages[index]) for index in range(start // PAGE, len(pages))}
        state = self._states.read(sequence)
        yield fresh, state
        for index, page in fresh.items():
            store.write(pages[index], page)
        self._states.write(sequence, state)

    def drop(self, snapshot: Snapshot) -> None:
        self._pages.unpin(snapshot.pages)
        self._references -= Counter(snapshot.pages)
        self._count -= 1
