"""Sequences' states, set aside. A snapshot shares its pages, and takes none of the engine's sequences."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from edge.engines.block_pool import BlockPool, Bytes
from edge.engines.block_table import Pages
from edge.engines.kv_cache import KVCache
from edge.models.cache_group import PAGE, pages_for

_LEAST_PAGE = 64  # bytes that a page counts for, where a group has no layers


def pages_within(budget: int, page_bytes: int) -> int:
    return budget // max(page_bytes, _LEAST_PAGE)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """It can be resumed at any length from `earliest` to `length`.

    `earliest` is 0 with full attention, `length` with a recurrent state, and in between with sliding windows.
    """

    earliest: int
    length: int
    pages: list[Pages]  # for each group
    state: Bytes


class Blocks(NamedTuple):
    pages: list[dict[int, Bytes]]  # for each group, by their index in the sequence
    state: Bytes


class Snapshots:
    """The owner must drop snapshots whenever `size` passes `budget`, since the pools have no more pages."""

    def __init__(
        self,
        cache: KVCache,
        states: BlockPool,
        budget: int,
        open: Callable[[], int],
        commit: Callable[[int], None],
    ) -> None:
        """`open` starts a sequence, and `commit` brings one's recurrent state up to its length."""
        self._commit = commit
        self.budget = budget
        self.groups = [table.group for table in cache.tables]
        self.state_bytes = states.size
        self._cache, self._states, self._open = cache, states, open
        self._references: list[Counter[int]] = [Counter() for _ in self.groups]  # by page
        self._count = 0

    @property
    def size(self) -> int:
        """In bytes, with shared pages counted once."""
        return self._bytes([len(each) for each in self._references], self._count)

    def earliest(self, length: int) -> int:
        """That of a snapshot which is taken when a prefill from the start has reached `length`."""
        if self.state_bytes:
            return length
        return max(group.earliest(group.first_kept(length)) for group in self.groups)

    def take(self, sequence: int) -> Snapshot | None:
        """A snapshot of the sequence, cut to the length that the whole budget could hold."""
        whole = self._cache.lengths[sequence]
        earliest = whole if self.state_bytes else self._cache.earliest(sequence)
        firsts = [group.first_seen(earliest) for group in self.groups]

        def size(length: int) -> int:
            return self._bytes([pages_for(length) - first for first in firsts], 1)

        length = bisect_right(range(whole + 1), self.budget, key=size) - 1
        if length < max(earliest, 1):
            return None
        pages = []
        for table, first, references in zip(self._cache.tables, firsts, self._references, strict=True):
            pages.append(own := table.pages_of(sequence, range(first, pages_for(length))))
            table.pin(own.values())
            references.update(own.values())
        self._count += 1
        self._commit(sequence)
        return Snapshot(earliest, length, pages, self._states.read(sequence).copy())

    def resume(self, snapshot: Snapshot, length: int) -> int:
        """Open a sequence that holds the snapshot's first `length` tokens."""
        assert snapshot.earliest <= length <= snapshot.length
        sequence = self._open()
        for table, pages in zip(self._cache.tables, snapshot.pages, strict=True):
            first = table.group.first_seen(snapshot.earliest)
            table.assign(sequence, range(first, pages_for(length)), pages)
        self._cache.lengths[sequence] = length
        self._states.write(sequence, snapshot.state)
        return sequence

    def release(self, sequence: int) -> None:
        self._cache.release(sequence)

    def blocks_of(self, snapshot: Snapshot, indices: Sequence[range]) -> Blocks | None:
        """The bytes of its state, and of its pages at each group's `indices`. Any thread may read them until
        it is dropped. None if a GPU has been lost with part of them.
        """
        pages = [
            {index: table.pool.read(own[index]) for index in wanted if table.pool.size}
            for table, own, wanted in zip(self._cache.tables, snapshot.pages, indices, strict=True)
        ]
        return None if self._cache.failure or self._states.failure else Blocks(pages, snapshot.state)

    @contextmanager
    def filling(
        self, length: int, firsts: Sequence[int], base: Snapshot | None, shared: int
    ) -> Iterator[tuple[int, Blocks]]:
        """Open a sequence of `length` tokens, with each group's pages from the index in `firsts` on.

        Where `base` has a page that lies within its first `shared` tokens, that is used. The caller must fill
        the other pages and the state.
        """
        sequence, tables, new = self._open(), self._cache.tables, []
        for number, (table, first) in enumerate(zip(tables, firsts, strict=True)):
            pages = base.pages[number] if base else {}
            usable = {index: page for index, page in pages.items() if index < shared // PAGE}
            new.append(table.assign(sequence, range(first, pages_for(length)), usable))
        self._cache.lengths[sequence] = length
        blank = [
            {index: table.pool.read(page) for index, page in own.items() if table.pool.size}
            for table, own in zip(tables, new, strict=True)
        ]
        state = self._states.read(sequence)
        yield sequence, Blocks(blank, state)
        for table, own, filled in zip(tables, new, blank, strict=True):
            for index, block in filled.items():
                table.pool.write(own[index], block)
        self._states.write(sequence, state)

    def drop(self, snapshot: Snapshot) -> None:
        for table, pages, references in zip(
            self._cache.tables, snapshot.pages, self._references, strict=True
        ):
            table.unpin(pages.values())
            references -= Counter(pages.values())
        self._count -= 1

    def _bytes(self, pages: Sequence[int], states: int) -> int:
        """`pages` has a count for each group."""
        sizes = (max(group.page_bytes, _LEAST_PAGE) for group in self.groups)
        return states * self.state_bytes + sum(count * size for count, size in zip(pages, sizes, strict=True))
