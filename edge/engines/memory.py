"""Where a program's buffers come from, other than those that a GPU's driver holds, and what both hold."""

import mmap
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from edge.errors import ModelError, SettingsError
from edge.formats.packed import PackedWeight

_MAP_NORESERVE = 0x4000  # Python names it from 3.13 on


class Copies(NamedTuple):
    """The bytes that are held twice, by the CPU and by a GPU that doesn't share its buffers."""

    fixed: int = 0  # weights, and pages of the prefix cache
    per_sequence: int = 0  # its KV cache at the full context, and its recurrent state

    @property
    def total(self) -> int:
        """With one sequence."""
        return self.fixed + self.per_sequence


class Allocator(Protocol):
    """Buffers start at a multiple of 64 bytes, and last as long as something refers to them."""

    def weights(self, path: Path, sparse: Iterable[PackedWeight]) -> NDArray[np.uint8]:
        """The bytes of a packed file. Of the `sparse` weights, only a few rows will be read."""

    def zeros(self, size: int, dense: bool = False) -> NDArray[np.uint8]:
        """`dense` says that it will be filled from its start, without gaps."""


class HostMemory:
    """Weights are shared with the page cache, and the rest costs nothing until it is touched."""

    def weights(self, path: Path, sparse: Iterable[PackedWeight]) -> NDArray[np.uint8]:
        try:
            with path.open("rb") as file:
                memory = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        except OSError as error:
            raise ModelError(f"can't map {path}: {error.strerror}") from error
        array = _array(memory, huge=True)
        for weight in sparse:  # without read-ahead and huge pages, only the rows in use take memory
            start = weight.offset - weight.offset % mmap.PAGESIZE
            for advice in (mmap.MADV_RANDOM, mmap.MADV_NOHUGEPAGE):
                with suppress(OSError):  # a kernel without huge pages
                    memory.madvise(advice, start, weight.offset + weight.size - start)
        return array

    def zeros(self, size: int, dense: bool = False) -> NDArray[np.uint8]:
        try:
            memory = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
        except (OSError, OverflowError) as error:
            raise SettingsError(f"can't reserve {size >> 20} MiB of memory; try a smaller context") from error
        # With larger base pages, a huge one is 32 MiB or more, and a first touch would take it all.
        return _array(memory, huge=dense and mmap.PAGESIZE == 4096)[:size]


def _array(memory: mmap.mmap, huge: bool) -> NDArray[np.uint8]:
    with suppress(OSError):  # a kernel without huge pages
        memory.madvise(mmap.MADV_HUGEPAGE if huge else mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, np.uint8)
