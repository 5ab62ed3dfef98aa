"""Swaps in the core that is built with AddressSanitizer, and gives it buffers whose ends it can check."""

import ctypes
import sys
import weakref
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from unittest.mock import patch

import numpy as np
from numpy.typing import NDArray

_LINE = 64


def install(core: Path) -> None:
    assert "edge._core" not in sys.modules
    spec = spec_from_file_location("edge._core", core)
    assert spec
    sys.modules["edge._core"] = module_from_spec(spec)

    from edge.engines.memory import HostMemory

    # AddressSanitizer knows nothing of mapped memory, so the buffers come from its heap instead.
    patch.object(HostMemory, "zeros", lambda _, size, dense=False: _zeros(size)).start()
    patch.object(HostMemory, "weights", lambda _, path, sparse: _weights(path)).start()


def _zeros(size: int) -> NDArray[np.uint8]:
    runtime = ctypes.CDLL(None)
    runtime.calloc.restype = ctypes.c_void_p
    block = runtime.calloc(ctypes.c_size_t(size + _LINE), ctypes.c_size_t(1))
    if not block:
        raise MemoryError(size)
    before = -block % _LINE
    for start, length in ((block, before), (block + before + size, _LINE - before)):
        runtime["__asan_poison_memory_region"](ctypes.c_void_p(start), ctypes.c_size_t(length))
    memory = (ctypes.c_uint8 * size).from_address(block + before)
    weakref.finalize(memory, runtime.free, ctypes.c_void_p(block)).atexit = False
    return np.frombuffer(memoryview(memory), np.uint8)


def _weights(path: Path) -> NDArray[np.uint8]:
    """The weights of a packed file, without the index that follows them."""
    data = path.read_bytes()
    weights = _zeros(int.from_bytes(data[-12:-4], "little"))
    weights[:] = memoryview(data)[: weights.size]
    return weights
