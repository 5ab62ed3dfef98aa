"""Which pages of the cache each sequence holds. A shared page is copied before it is written."""

import heapq

import numpy as np
from numpy.typing import NDArray

from edge.errors import RequestError


class Pages:
    def __init__(self, table: NDArray[np.uint32], memory: NDArray[np.uint8], positions: int) -> None:
        """`table` is [sequence, index] and `memory` [page, byte], with a page for each entry."""
        self.lengths: dict[int, int] = {}  # of the open sequences
        self._table = table
        self._memory = memory
        self._positions = positions  # in a page
        self._holders = [0] * len(memory)
        self._free = list(range(len(memory)))  # a heap: the lowest pages are the ones already in memory

    def room(self) -> int:
        return len(self._table) - len(self.lengths)

    def open(self) -> int:
        if not self.room():
            raise RequestError(f"all {len(self._table)} sequences are in use; finish or close a reply first")
        sequence = min(set(range(len(self._table))) - self.lengths.keys())
        self.lengths[sequence] = 0
        return sequence

    def fork(self, sequence: int) -> int:
        held = self._held(sequence)
        copy = self.open()
        self.lengths[copy] = self.lengths[sequence]
        self._table[copy, : len(held)] = held
        for page in held:
            self._holders[page] += 1
        return copy

    def extend(self, sequence: int, count: int) -> int:
        """Make room for `count` more positions, and return the first."""
        start = self.lengths[sequence]
        index, slot = divmod(start, self._positions)
        if slot and self._holders[shared := self._table.item(sequence, index)] > 1:
            self._holders[shared] -= 1
            self._table[sequence, index] = own = self._take()
            self._memory[own] = self._memory[shared]
        for index in range(self._needed(start), self._needed(start + count)):
            self._table[sequence, index] = self._take()
        self.lengths[sequence] = start + count
        return start

    def truncate(self, sequence: int, length: int) -> None:
        if not 0 <= length <= self.lengths[sequence]:
            raise RequestError(f"can't cut a sequence of {self.lengths[sequence]} tokens to {length}")
        for page in self._held(sequence)[self._needed(length) :]:
            self._holders[page] -= 1
            if not self._holders[page]:
                heapq.heappush(self._free, page)
        self.lengths[sequence] = length

    def release(self, sequence: int) -> None:
        self.truncate(sequence, 0)
        del self.lengths[sequence]

    def _needed(self, length: int) -> int:
        return -(-length // self._positions)

    def _held(self, sequence: int) -> list[int]:
        return [int(page) for page in self._table[sequence, : self._needed(self.lengths[sequence])]]

    def _take(self) -> int:
        page = heapq.heappop(self._free)
        self._holders[page] = 1
        return page
