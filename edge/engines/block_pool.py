"""Numbered blocks of one size: the KV cache's pages, or the sequences' recurrent states.

With layers on a GPU, each block is in several parts: one for each such layer, and one in the host's memory.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from edge.errors import DeviceError

Bytes = NDArray[np.uint8]


class Part(Protocol):
    @property
    def size(self) -> int:
        """The bytes that it holds of each block."""

    def block(self, index: int) -> Bytes:
        """For the CPU to use until the next step or call."""

    def copy(self, index: int, source: int) -> None: ...


class HostPart(NamedTuple):
    memory: Bytes  # [block, byte]

    @property
    def size(self) -> int:
        return int(self.memory.shape[1])

    def block(self, index: int) -> Bytes:
        own: Bytes = self.memory[index]
        return own

    def copy(self, index: int, source: int) -> None:
        self.memory[index] = self.memory[source]


class BlockPool:
    """No method raises. If a GPU is lost, `failure` is set, and the blocks' contents mean nothing."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.size = sum(part.size for part in parts)
        self.failure: DeviceError | None = None
        self._parts = parts

    def read(self, index: int) -> Bytes:
        """The block itself if it is all in the host's memory, or else a copy."""
        if isinstance(first := self._parts[0], HostPart):
            return first.block(index)
        block = np.zeros(self.size, np.uint8)
        with self._noting_failure():
            for span, part in self._spans():
                block[span] = part.block(index)
        return block

    def write(self, index: int, block: Bytes) -> None:
        with self._noting_failure():
            for span, part in self._spans():
                part.block(index)[:] = block[span]

    def copy(self, index: int, source: int) -> None:
        with self._noting_failure():
            for part in self._parts:
                part.copy(index, source)

    def move(self, parts: Sequence[Part], kept: Iterable[int]) -> None:
        old, self._parts = BlockPool(self._parts), parts
        for index in kept:
            self.write(index, old.read(index))
        self.failure = self.failure or old.failure

    def _spans(self) -> Iterator[tuple[slice, Part]]:
        end = 0
        for part in self._parts:
            yield slice(end, end := end + part.size), part

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except DeviceError as error:
            self.failure = error
