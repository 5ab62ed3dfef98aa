"""A GGUF file, loaded by llama.cpp."""

import ctypes
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import llama_cpp as llama

from edge.config.phase import Offload
from edge.engines.llamacpp import library
from edge.errors import EdgeError, ModelError


class Weights:
    def __init__(self, path: Path, offload: Offload) -> None:
        # Without a list, llama.cpp sends large batches to any GPU, even with no layers there.
        chosen = library.gpus()[offload.gpu] if offload.layers else []
        self._devices = (ctypes.c_void_p * (len(chosen) + 1))(*chosen)
        parameters = llama.llama_model_default_params()
        parameters.devices = ctypes.addressof(self._devices)
        parameters.n_gpu_layers = offload.layers
        self.pointer = llama.llama_model_load_from_file(os.fsencode(path), parameters)
        if not self.pointer:
            raise ModelError(f"llama.cpp can't load {path}")
        self._lock = threading.Lock()
        self._free = weakref.finalize(self, llama.llama_model_free, self.pointer)
        self._free.atexit = False  # a daemon thread may still be in a step

    @contextmanager
    def vocabulary(self) -> Iterator[int]:
        """The vocabulary's pointer, for use in any thread. `close` waits until the block ends."""
        with self._lock:
            if not self._free.alive:
                raise EdgeError("the model is closed")
            yield llama.llama_model_get_vocab(self.pointer)

    def close(self) -> None:
        with self._lock:
            self._free()
