"""Measures what the CPU gets when it maps a GPU's buffer, since drivers don't say it truly."""

import time

import numpy as np

from edge.board.memory import anonymous_memory
from edge.engines.block_pool import Bytes
from edge.engines.gpu.buffers import Memory
from edge.engines.gpu.device import Device
from edge.engines.gpu.verdicts import MappingKind

_SIZE = 32 << 20  # more than a board's caches hold, and so large that malloc takes fresh pages for a copy
_SLOW = 4  # a read that takes this many times as long as one of ordinary memory is uncached
_READS = 3


def measure(device: Device) -> MappingKind:
    """For a new process, where no freed memory is at hand to hide a copy.

    Rusticl reports unified memory, and yet copies the buffer at each mapping.
    """
    memory = Memory(device, min(_SIZE, device.gpu.max_buffer), "copied")
    before = anonymous_memory()
    mapped = memory.view(writable=False)
    _read_seconds(mapped)  # a copy may take its pages only now
    grown = anonymous_memory() - before
    ordinary = np.ones_like(mapped)
    pairs = [(_read_seconds(mapped), _read_seconds(ordinary)) for _ in range(_READS)]
    memory.free()
    seconds, usual = map(min, zip(*pairs, strict=True))
    if seconds > _SLOW * usual:
        return "uncached"
    return "shared" if device.gpu.shared and grown < memory.size / 2 else "copied"


def _read_seconds(memory: Bytes) -> float:
    """In this thread's CPU time, so that a busy machine gives the same result."""
    start = time.thread_time()
    np.bitwise_or.reduce(memory.view(np.uint64))
    return time.thread_time() - start
