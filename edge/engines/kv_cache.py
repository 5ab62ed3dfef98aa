"""The open sequences, their lengths, and their pages in each group of layers."""

from collections.abc import Sequence

from edge.engines.block_table import BlockTable
from edge.errors import DeviceError, RequestError


class KVCache:
    def __init__(self, tables: Sequence[BlockTable], sequences: int) -> None:
        self.tables = tables  # one for each group
        self.lengths: dict[int, int] = {}  # of the open sequences
        self._sequences = sequences

    @property
    def failure(self) -> DeviceError | None:
        """Set if a GPU has been lost with some of the pages."""
        return next((table.pool.failure for table in self.tables if table.pool.failure), None)

    def room(self) -> int:
        return self._sequences - len(self.lengths)

    def open(self) -> int:
        if not self.room():
            raise RequestError(f"all {self._sequences} sequences are in use; finish or close a reply first")
        sequence = min(set(range(self._sequences)) - self.lengths.keys())
        self.lengths[sequence] = 0
        return sequence

    def fork(self, sequence: int) -> int:
        length, copy = self.lengths[sequence], self.open()
        for table in self.tables:
            table.assign(copy, table.held[sequence], table.pages_of(sequence))
        self.lengths[copy] = length
        return copy

    def extend(self, sequence: int, count: int) -> None:
        start = self.lengths[sequence]
        for table in self.tables:
            table.extend(sequence, start, start + count)
        self.lengths[sequence] = start + count

    def earliest(self, sequence: int) -> int:
        """The shortest length, other than 0, for which the sequence still has every sliding window."""
        return max(table.group.earliest(table.held[sequence].start) for table in self.tables)

    def truncate(self, sequence: int, length: int) -> None:
        if not 0 <= length <= self.lengths[sequence]:
            raise RequestError(f"can't cut a sequence of {self.lengths[sequence]} tokens to {length}")
        if 0 < length < (earliest := self.earliest(sequence)):
            raise RequestError(
                f"can't cut a sequence to {length} tokens, since its sliding windows go back only to"
                f" {earliest}; fork the sequence there"
            )
        for table in self.tables:
            table.truncate(sequence, length)
        self.lengths[sequence] = length

    def release(self, sequence: int) -> None:
        self.truncate(sequence, 0)
        del self.lengths[sequence]
