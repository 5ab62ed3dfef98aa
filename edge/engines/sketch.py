"""Estimates logits from a sketch: a copy of the output head with one or two bits for each weight.

The sketch ranks the head's tiles, and the real head then computes the best few. So the likeliest tokens
nearly always get their exact logits, for a sixth to a third of the bytes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge._core import ffi, lib
from edge.config.phase import Phase
from edge.engines.block_pool import Bytes
from edge.engines.native import NativeEngine
from edge.engines.sampler import mask
from edge.errors import SettingsError
from edge.formats.packed import PackedWeight
from edge.models.ops import Buffer
from edge.models.recorder import Recorder, layout_of

LEAST_BYTES = 8 << 20  # a smaller head takes less time than the work of avoiding it
LEAST_SHARE = 0.15  # of the bytes that a token reads
_LARGE_VOCABULARY = 65_536  # from here on, more exact tiles are cheaper than a second bit
_EXACT_TILES = {1: 160, 2: 64}  # by bits. With these, under 1 in 100 greedy tokens of prose is missed
_FIRST_MEAN, _LAST_MEAN = 8, 256  # hidden states before their mean is first taken, and later between updates


def sketch_bytes(graph: Recorder) -> int:
    """0 if a sketch wouldn't pay for this model."""
    head = graph.head_matrix
    if not head or head.columns % lib.EDGE_BLOCK:
        return 0
    size: int = lib.edge_sketch_bytes(_describe(head))
    return size if head.size >= max(LEAST_BYTES, LEAST_SHARE * graph.bytes_per_token, 2 * size) else 0


def make_sketch(engine: NativeEngine) -> Bytes:
    head, data = engine.graph.head_matrix, np.empty(sketch_bytes(engine.graph), np.uint8)
    assert head
    matrix = ffi.from_buffer("uint8_t[]", engine.program.buffers[Buffer.WEIGHTS][head.offset :])
    if lib.edge_make_sketch(_describe(head, data), layout_of(head), matrix) != lib.EDGE_OK:
        raise SettingsError("out of memory; try a smaller context")
    return data


def _describe(head: PackedWeight, data: Bytes | None = None) -> Any:
    tiles = ffi.NULL if data is None else ffi.from_buffer("uint8_t[]", data)
    return ffi.new("edge_sketch *", (tiles, head.rows, head.columns, 1 + (head.rows < _LARGE_VOCABULARY)))


class Sketch:
    """Hidden states share a large common part, which would drown the rest in the sketch's rounding. So the
    mean of recent states goes through the real head, and the sketch multiplies only a state's difference.
    """

    def __init__(self, engine: NativeEngine, data: Bytes) -> None:
        head, last = engine.graph.head_matrix, engine.graph.ops[-1]
        assert head and data.size == sketch_bytes(engine.graph)
        self._engine, self._sketch = engine, _describe(head, data)
        self._data = data  # which the core's struct points into
        self.size, self.weights = len(data), head.rows * head.columns
        self._softcap = last.value if (last.code, last.format) == (lib.EDGE_OP_MAP, lib.EDGE_SOFTCAP) else 0
        self._tiles: int = -(-head.rows // lib.EDGE_TILE)
        self.exact_tiles = min(_EXACT_TILES[self._sketch.bits], -(-self._tiles // 4))
        self._mean, self._total = np.zeros((2, head.columns), np.float32)
        self._mean_logits: NDArray[np.float32] | None = None
        self._count, self._due = 0, _FIRST_MEAN

    @property
    def bytes_per_token(self) -> float:
        return self.size + self._engine.head_bytes * self.exact_tiles / self._tiles

    def with_own_mean(self) -> "Sketch":
        """For hidden states of another kind, such as a draft head's. It shares this one's memory."""
        return Sketch(self._engine, self._data)

    def observe(self, state: NDArray[np.float32], phase: Phase) -> bool:
        """Add a hidden state to the mean. Returns whether enough have been seen to `estimate`."""
        self._total += state
        self._count += 1
        if self._count == self._due:
            self._mean = self._total / np.float32(self._count)
            logits = self._engine.run_head(self._mean[None], phase)[0]
            if cap := self._softcap:
                logits = cap * np.arctanh(np.clip(logits / cap, -0.99999, 0.99999))
            self._mean_logits = np.pad(logits, (0, -len(logits) % lib.EDGE_TILE), "edge")
            self._total[:], self._count, self._due = 0, 0, min(4 * self._due, _LAST_MEAN)
        return self._mean_logits is not None

    def estimate(self, states: NDArray[np.float32], phase: Phase) -> Callable[[int], NDArray[np.float32]]:
        """Returns a function from a row to its logits: exact in the best tiles, and elsewhere -infinity."""
        assert self._mean_logits is not None
        engine = self._engine
        scores = engine.program.score_tiles(self._sketch, states - self._mean, self._mean_logits, phase)
        engine.bytes_read += self.size + self._mean_logits.nbytes

        def logits_of(row: int) -> NDArray[np.float32]:
            tiles = np.zeros(self._tiles + self._tiles % 2, np.uint16)
            tiles[scores[row].argpartition(-self.exact_tiles)[-self.exact_tiles :]] = 0xFFFF
            best = tiles.view(np.uint32)
            logits: NDArray[np.float32] = engine.run_head(states[row : row + 1], phase, best)[0]
            mask(logits, best)
            return logits

        return logits_of
