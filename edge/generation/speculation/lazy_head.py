"""Computes a step's logits only as the replies ask for them."""

from time import perf_counter

import numpy as np
from numpy.typing import NDArray

from edge.engines.native import NativeEngine, share_of_tiles
from edge.engines.protocol import Mask
from edge.generation.speculation.step_costs import StepCosts

_FEW_TILES = 0.3  # below this share of the head, a row's allowed tiles are read for that row alone


class LazyHead:
    """A token that a grammar forces needs no logits, and one of a few choices needs only their rows."""

    def __init__(self, engine: NativeEngine, states: NDArray[np.float32], costs: StepCosts) -> None:
        self._engine, self._states, self._costs = engine, states, costs
        self._first, self._logits = 0, states[:0]  # of the rows from `first` on, once the head has been read

    def logits(self, first: int, row: int, allowed: Mask | None) -> NDArray[np.float32]:
        """Of the step's row `first + row`. Rows must be asked for in order."""
        row += first
        if not len(self._logits):
            if allowed is not None and share_of_tiles(allowed) < _FEW_TILES:
                return self._engine.run_head(
                    self._states[row : row + 1], self._costs.phases[0], allowed
                ).ravel()
            case, started = self._costs.best_case(len(self._states) - row), perf_counter()
            self._first = row
            self._logits = self._engine.run_head(self._states[row:], self._costs.phases[case[0]])
            self._costs.head.record(case, perf_counter() - started)
        own: NDArray[np.float32] = self._logits[row - self._first]
        return own
