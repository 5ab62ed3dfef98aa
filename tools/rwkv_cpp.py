"""The rwkv-cpp package, as an oracle and a peer for RWKV-4. It takes one token at a time."""

import runpy
from collections.abc import Sequence
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


class RwkvCpp:
    def __init__(self, path: Path, threads: int) -> None:
        # The package can't be imported, since its modules look for each other at the top level.
        folder = Path(str(distribution("rwkv-cpp").locate_file("rwkv_cpp")))
        binding = runpy.run_path(str(folder / "rwkv_cpp_shared_library.py"))
        self._library = binding["RWKVSharedLibrary"](str(folder / "librwkv.so"))
        self._context = self._library.rwkv_init_from_file(str(path), threads)

    def read(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        """The last token's logits, from an empty state."""
        library, context = self._library, self._context
        state = np.empty(library.rwkv_get_state_buffer_element_count(context), np.float32)
        logits = np.empty(library.rwkv_get_logits_buffer_element_count(context), np.float32)
        for position, token in enumerate(tokens):
            before = state.ctypes.data if position else None
            library.rwkv_eval(context, token, before, state.ctypes.data, logits.ctypes.data)
        return logits

    def close(self) -> None:
        self._library.rwkv_free(self._context)
