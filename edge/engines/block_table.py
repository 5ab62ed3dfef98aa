"""Which pages of one group of layers each sequence holds. A shared page is copied before it is written."""

import heapq
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from edge.engines.block_pool import BlockPool, Part
from edge.models.cache_group import PAGE, CacheGroup, pages_for

Pages = Mapping[int, int]  # the pool's page numbers, by their index in a sequence


class BlockTable:
    def __init__(self, group: CacheGroup, table: NDArray[np.uint32], pool: BlockPool) -> None:
        """`table` is [sequence, index]. The pool has at least a page for each entry."""
        self.group = group
        self.pool = pool
        self.held = [range(0)] * len(table)  # for each sequence, the indices at which it has a page
        self._table = table
        self._references: list[int] = []  # a count for each page that has ever been used
        self._free: list[int] = []  # a heap, so that pages which are already in memory are reused first

    def pages_of(self, sequence: int, indices: Iterable[int] | None = None) -> Pages:
        indices = self.held[sequence] if indices is None else indices
        return {index: self._table.item(sequence, index) for index in indices}

    def assign(self, sequence: int, indices: range, shared: Pages) -> Pages:
        """Give an empty sequence its pages: those that `shared` has, and new ones, which are returned."""
        self.pin(shared[index] for index in indices if index in shared)
        new = {index: self._take() for index in indices if index not in shared}
        self._table[sequence, indices.start : indices.stop] = [
            (new if i in new else shared)[i] for i in indices
        ]
        self.held[sequence] = indices
        return new

    def pin(self, pages: Iterable[int]) -> None:
        """They stay as they are until `unpin`."""
        for page in pages:
            self._references[page] += 1

    def unpin(self, pages: Iterable[int]) -> None:
        for page in pages:
            self._references[page] -= 1
            if not self._references[page]:
                heapq.heappush(self._free, page)

    def extend(self, sequence: int, start: int, end: int) -> None:
        """Make room for the positions from `start` to `end`, and free the pages that have left the window."""
        held = self.held[sequence]
        first = max(held.start, min(self.group.first_kept(end), self.group.first_seen(start)))
        if first > held.start:
            self.unpin(self.pages_of(sequence, range(held.start, first)).values())
        index, slot = divmod(start, PAGE)
        if slot and self._references[shared := self._table.item(sequence, index)] > 1:
            self._references[shared] -= 1
            self._table[sequence, index] = own = self._take()
            self.pool.copy(own, shared)
        self.held[sequence] = range(first, stop := pages_for(end))
        for index in range(held.stop, stop):
            self._table[sequence, index] = self._take()

    def truncate(self, sequence: int, length: int) -> None:
        held, stop = self.held[sequence], pages_for(length)
        self.unpin(self.pages_of(sequence, range(max(held.start, stop), held.stop)).values())
        self.held[sequence] = range(min(held.start, stop), stop)

    def move(self, table: NDArray[np.uint32], parts: Sequence[Part], with_contents: bool) -> None:
        for sequence, held in enumerate(self.held):
            table[sequence, held.start : held.stop] = self._table[sequence, held.start : held.stop]
        self._table = table
        self.pool.move(
            parts, [page for page, count in enumerate(self._references) if count and with_contents]
        )

    def _take(self) -> int:
        if not self._free:
            self._free.append(len(self._references))
            self._references.append(0)
        page = heapq.heappop(self._free)
        self._references[page] = 1
        return page
