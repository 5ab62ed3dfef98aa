"""The images in one job's prompt: which rows they take, and what those rows bring in place of tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge.config.phase import Phase
from edge.engines.protocol import Run

Encode = Callable[[NDArray[np.uint8], Phase], NDArray[np.float32]]


@dataclass
class Tile:
    """A part of an image that the tower encodes alone. Jobs that have the same image share it."""

    down: int  # tokens
    across: int
    data: NDArray[Any]  # its pixels, until they are replaced by a vector for each token

    @property
    def encoded(self) -> bool:
        return bool(self.data.dtype == np.float32)


class TileRows(NamedTuple):
    start: int  # in the prompt
    tile: Tile

    @property
    def end(self) -> int:
        return self.start + self.tile.down * self.tile.across


class PromptImages:
    def __init__(
        self,
        tiles: list[TileRows],
        keys: NDArray[np.int32],
        ends: list[int],
        encode: Encode,
        bidirectional: bool,  # a tile's rows attend to each other, so they must be in one step
        on_grid: bool,  # the rope gives them a row and a column, as in Qwen's M-RoPE
    ) -> None:
        self.keys = keys  # the prompt for the prefix cache, with negative hashes in an image's place
        self.ends = ends  # the position after each image
        self._tiles, self._encode = tiles, encode
        self._bidirectional, self._on_grid = bidirectional, on_grid

    def chunk_end(self, start: int, end: int) -> int:
        """Moves a prefill chunk's `end` to encode at most one tile, and cut no bidirectional one."""
        tiles = [each for each in self._tiles if each.start < end and each.end > start]
        if self._bidirectional and tiles:
            return tiles[0].start if tiles[0].start > start else tiles[0].end
        waiting = [each.start for each in tiles if not each.tile.encoded]
        return waiting[1] if len(waiting) > 1 else end

    def completed(self, run: Run, start: int, phase: Phase | None = None) -> Run:
        """A run from position `start` on, with its vectors and rope shifts. `phase` is for the tower."""
        end, vectors = start + len(run.tokens), dict[int, NDArray[np.float32]]()
        for rows in self._tiles:
            if inside := range(max(start, rows.start), min(end, rows.end)):
                if not rows.tile.encoded:
                    assert phase
                    rows.tile.data = self._encode(rows.tile.data, phase)
                vectors |= {at - start: rows.tile.data[at - rows.start] for at in inside}
        shifts = [self._rope_shift(at) for at in range(start, end)] if self._on_grid else ()
        causal = not (vectors and self._bidirectional)
        return run._replace(vectors=vectors, causal=causal, rope_shifts=shifts)

    def _rope_shift(self, position: int) -> Sequence[int]:
        """What to add to a position for the rope's time, row and column.

        A tile moves the text after it on by its longer side, and not by its number of tokens.
        """
        shift = 0
        for start, tile in self._tiles:
            if (index := position - start) < 0:
                break
            if index < tile.down * tile.across:
                return [shift - index + each for each in (0, *divmod(index, tile.across))]
            shift += max(tile.down, tile.across) - tile.down * tile.across
        return [shift] * 3
