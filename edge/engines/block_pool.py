"""Numbered blocks of one size: the KV cache's pages, or the sequences' recurrent states.

With layers on a GPU, each block is in several parts: one for each such layer, and one in the host's memory.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from edge.errors import DeviceError

Bytes = NDArray[np.uint8]


class Part(Protocol):
    @property
    def size(self) -> int:
        """The bytes that it holds of each block."""

    def blocks(self, count: int) -> Bytes:
        """[at least count, size], for the CPU to use until the next step or call."""


class HostPart(NamedTuple):
    memory: Bytes  # [block, byte]

    @property
    def size(self) -> int:
        return int(self.memory.shape[1])

    def blocks(self, count: int) -> Bytes:
        return self.memory


class BlockPool:
    """No method raises. If a GPU is lost, `failure` is set, and the blocks' contents mean nothing."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.size = sum(part.size for part in parts)
        self.failure: DeviceError | None = None
        self._parts = parts

    def read(self, index: int) -> Bytes:
        """The block itself if it is all in the host's memory, or else a copy."""
        if isinstance(first := self._parts[0], HostPart):
            own: Bytes = first.memory[index]
            return own
        block = np.zeros(self.size, np.uint8)
        for span, blocks in self._spans(index):
            block[span] = blocks[index]
        return block

    def write(self, index: int, block: Bytes) -> None:
        for span, blocks in self._spans(index):
            blocks[index] = block[span]

    def copy(self, index: int, source: int) -> None:
        for _, blocks in self._spans(max(index, source)):
            blocks[index] = blocks[source]

    def move(self, parts: Sequence[Part], kept: Iterable[int]) -> None:
        old, self._parts = BlockPool(self._parts), parts
        for index in kept:
            self.write(index, old.read(index))
        self.failure = self.failure or old.failure

    def _spans(self, index: int) -> Iterator[tuple[slice, Bytes]]:
        end = 0
        try:
            for part in self._parts:
                yield slice(end, end := end + part.size), part.blocks(index + 1)
        except DeviceError as error:
            self.failure = error
