"""Numbered records of one size: the cache's pages, or sequences' states. Their parts may lie apart."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from edge.errors import DeviceError

Bytes = NDArray[np.uint8]


class Part(Protocol):
    @property
    def size(self) -> int:
        """Of its share of one record."""

    def records(self, count: int) -> Bytes:
        """[at least count, size], for the CPU to use until the next step or call."""


class HostPart(NamedTuple):
    memory: Bytes  # [record, byte]

    @property
    def size(self) -> int:
        return int(self.memory.shape[1])

    def records(self, count: int) -> Bytes:
        return self.memory


class Store:
    """It never fails. Once a GPU's part is lost, `failure` says so, and records hold nothing of use."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.size = sum(part.size for part in parts)
        self.failure: DeviceError | None = None
        self._parts = parts

    def read(self, index: int) -> Bytes:
        """The record itself if it is all in the host's memory, or else a copy."""
        if isinstance(first := self._parts[0], HostPart):
            own: Bytes = first.memory[index]
            return own
        record = np.zeros(self.size, np.uint8)
        for span, records in self._reach(index):
            record[span] = records[index]
        return record

    def write(self, index: int, record: Bytes) -> None:
        for span, records in self._reach(index):
            records[index] = record[span]

    def copy(self, index: int, source: int) -> None:
        for _, records in self._reach(max(index, source)):
            records[index] = records[source]

    def move(self, parts: Sequence[Part], kept: Iterable[int]) -> None:
        old, self._parts = Store(self._parts), parts
        for index in kept:
            self.write(index, old.read(index))
        self.failure = self.failure or old.failure

    def _reach(self, index: int) -> Iterator[tuple[slice, Bytes]]:
        end = 0
        try:
            for part in self._parts:
                yield slice(end, end := end + part.size), part.records(index + 1)
        except DeviceError as error:
            self.failure = error
