"""Buffers in a driver's memory, and the CPU's access to them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from edge._core import ffi, lib
from edge.engines.block_pool import Bytes
from edge.engines.gpu.device import Device
from edge.engines.gpu.verdicts import MappingKind
from edge.engines.memory import HostMemory

_WINDOW = 4 << 20  # bytes that are mapped at a time while a buffer is filled


class Memory:
    """A buffer that starts as zeros, and belongs to the CPU or the GPU in turn.

    What a method returns is valid until the next call.
    """

    def __init__(self, device: Device, size: int, mapping: MappingKind) -> None:
        self.device, self.size, self.mapping = device, size, mapping
        self.buffer = device.allocate(size)
        self._copy: Bytes | None = None  # of uncached memory, while the CPU's kernels use it
        self._copy_written = False
        for _, window in self.windows(0, size):
            window[:] = 0
        self.hand_over()

    def view(self, writable: bool = True) -> Bytes:
        """The whole buffer. Kernels may read one that isn't writable meanwhile."""
        return self._map(0, self.size, writable)

    def cached_view(self, writable: bool = True) -> Bytes:
        """Like `view`, for the CPU's kernels, which would crawl through uncached memory."""
        if self.mapping == "uncached" and self._copy is None:
            copy = HostMemory().zeros(self.size, dense=True)
            copy[:] = self.view(writable=False)
            self._copy = copy
        return self.view(writable)

    def part(self, start: int, size: int) -> Bytes:
        """Where a mapping is a copy, only these bytes are copied. Elsewhere one mapping serves all parts."""
        return self._map(start, size, True) if self.mapping == "copied" else self.view()[start:][:size]

    def windows(self, start: int, size: int) -> Iterator[tuple[int, Bytes]]:
        """Those bytes in small parts, each with its distance from `start`."""
        for at in range(0, size, _WINDOW):
            yield at, self.part(start + at, min(_WINDOW, size - at))

    def hand_over(self) -> Any:
        """To the GPU."""
        copy, written = self._copy, self._copy_written
        self._copy, self._copy_written = None, False
        if copy is not None and written:
            self.view()[:] = copy
        self.device.call(lib.edge_gpu_unmap, self.buffer)
        return self.buffer

    def free(self) -> None:
        self.device.free(self.buffer)

    def _map(self, start: int, size: int, writable: bool) -> Bytes:
        if self._copy is not None:
            self._copy_written |= writable
            return self._copy[start:][:size]
        address = self.device.call(lib.edge_gpu_map, self.buffer, start, size, writable)
        return np.frombuffer(ffi.buffer(address, size), np.uint8)


class GrowingBuffer:
    """A layer's part of a `BlockPool`. A driver commits all that it allocates, so this grows with use."""

    def __init__(self, device: Device, size: int, mapping: MappingKind) -> None:
        self.size = size
        self.memory = Memory(device, size, mapping)

    def reserve(self, count: int) -> None:
        old = self.memory
        if count * self.size > old.size:
            roomy = min(count + count // 4, old.device.gpu.max_buffer // self.size)
            self.memory = Memory(old.device, max(count, roomy) * self.size, old.mapping)
            for at, window in self.memory.windows(0, old.size):
                window[:] = old.part(at, window.size)
            old.free()

    def block(self, index: int) -> Bytes:
        self.reserve(index + 1)
        return self.memory.part(index * self.size, self.size)

    def copy(self, index: int, source: int) -> None:
        content = self.block(source).copy()
        self.block(index)[:] = content
