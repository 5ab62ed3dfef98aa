"""Applies BPE merges from flat arrays, in the core."""

import numpy as np
from numpy.typing import NDArray

from edge._core import ffi, lib
from edge.formats.text_spec import BpeTables

WORD_END: int = lib.EDGE_WORD_END


def merged(tables: BpeTables, tokens: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """Merge `tokens` in place. No merge crosses a `WORD_END`, and the result has none."""
    count = lib.edge_merge_words(
        ffi.from_buffer("uint32_t[]", tables.merge_starts),
        ffi.from_buffer("edge_merge[]", tables.merges),
        ffi.from_buffer("uint32_t[]", tokens, require_writable=True),
        len(tokens),
        ffi.from_buffer("uint64_t[]", np.empty(lib.edge_merge_scratch(len(tokens)), np.uint64)),
    )
    return tokens[:count]
