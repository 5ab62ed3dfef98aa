"""Which pages of the KV cache each sequence holds. A shared page is copied before it is written."""

import heapq
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from edge.engines.block_pool import BlockPool, Part
from edge.errors import RequestError


class BlockTable:
    def __init__(self, table: NDArray[np.uint32], pool: BlockPool, positions: int) -> None:
        """`table` is [sequence, index]. The pool has at least a page for each entry."""
        self.lengths: dict[int, int] = {}  # of the open sequences
        self._table = table
        self.pool = pool
        self._positions = positions  # in a page
        self._references: list[int] = []  # a count for each page that has ever been used
        self._free: list[int] = []  # a heap, so that pages which are already in memory are reused first

    def room(self) -> int:
        return len(self._table) - len(self.lengths)

    def open(self) -> int:
        if not self.room():
            raise RequestError(f"all {len(self._table)} sequences are in use; finish or close a reply first")
        sequence = min(set(range(len(self._table))) - self.lengths.keys())
        self.lengths[sequence] = 0
        return sequence

    def fork(self, sequence: int) -> int:
        held, copy = self.pages_of(sequence), self.open()
        self.adopt(copy, held, self.lengths[sequence])
        return copy

    def adopt(self, sequence: int, pages: Sequence[int], length: int) -> None:
        """Give an empty sequence the first `length` positions of `pages`, to share."""
        count = self._needed(length)
        self._table[sequence, :count] = pages[:count]
        self.lengths[sequence] = length
        self.pin(sequence, length)

    def pin(self, sequence: int, length: int) -> list[int]:
        """The pages of its first `length` positions, which stay as they are until `unpin`."""
        pages = self.pages_of(sequence)[: self._needed(length)]
        for page in pages:
            self._references[page] += 1
        return pages

    def unpin(self, pages: Iterable[int]) -> None:
        for page in pages:
            self._references[page] -= 1
            if not self._references[page]:
                heapq.heappush(self._free, page)

    def extend(self, sequence: int, count: int) -> int:
        """Make room for `count` more positions, and return the first."""
        start = self.lengths[sequence]
        index, slot = divmod(start, self._positions)
        if slot and self._references[shared := self._table.item(sequence, index)] > 1:
            self._references[shared] -= 1
            self._table[sequence, index] = own = self._take()
            self.pool.copy(own, shared)
        for index in range(self._needed(start), self._needed(start + count)):
            self._table[sequence, index] = self._take()
        self.lengths[sequence] = start + count
        return start

    def truncate(self, sequence: int, length: int) -> None:
        if not 0 <= length <= self.lengths[sequence]:
            raise RequestError(f"can't cut a sequence of {self.lengths[sequence]} tokens to {length}")
        self.unpin(self.pages_of(sequence)[self._needed(length) :])
        self.lengths[sequence] = length

    def release(self, sequence: int) -> None:
        self.truncate(sequence, 0)
        del self.lengths[sequence]

    def move(self, table: NDArray[np.uint32], parts: Sequence[Part], with_contents: bool) -> None:
        for sequence in self.lengths:
            held = self.pages_of(sequence)
            table[sequence, : len(held)] = held
        self._table = table
        self.pool.move(
            parts, [page for page, count in enumerate(self._references) if count and with_contents]
        )

    def _needed(self, length: int) -> int:
        return -(-length // self._positions)

    def pages_of(self, sequence: int) -> list[int]:
        return [int(page) for page in self._table[sequence, : self._needed(self.lengths[sequence])]]

    def _take(self) -> int:
        if not self._free:
            self._free.append(len(self._references))
            self._references.append(0)
        page = heapq.heappop(self._free)
        self._references[page] = 1
        return page
