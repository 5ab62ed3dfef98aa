"""The rows of a step, as an array of the core's edge_row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge._core import ffi, lib
from edge.engines.protocol import Run
from edge.errors import RequestError

ROW = np.dtype(
    [
        (name, np.uint32) if field.type.kind == "primitive" else (name, np.int32, field.type.length)
        for name, field in ffi.typeof("edge_row").fields
    ]
)
Rows = NDArray[np.void]
# One row, by hand: sequence, position, token and outputs, and then any of the fields that follow.
Row = tuple[Any, ...]


def as_rows(rows: Rows | Sequence[Row]) -> Rows:
    return (
        rows if isinstance(rows, np.ndarray) else np.frombuffer(ffi.buffer(ffi.new("edge_row[]", rows)), ROW)
    )


def fill_rows(rows: Rows, run: Run, start: int) -> None:
    """`rows` are the run's own, and all zero. `start` is its first position."""
    count = len(rows)
    rows["sequence"], rows["position"], rows["token"] = (
        run.sequence,
        np.arange(start, start + count),
        run.tokens,
    )
    for wanted, bit in ((run.logits, lib.EDGE_LOGITS), (run.hidden_states, lib.EDGE_HIDDEN_STATE)):
        if wanted:
            rows["outputs"][-wanted:] |= bit
    if not run.causal:
        rows["ahead"] = np.arange(count)[::-1]
    if len(run.rope_shifts):
        rows["rope_shift"] = run.rope_shifts


def place_vectors(rows: Rows, run: Run, first_row: int, vectors: NDArray[np.float32]) -> None:
    """Copies the run's input vectors, each to its row's place in `vectors`."""
    places, given = vectors[first_row : first_row + len(rows)], run.vectors
    wrong = f"an input vector needs a token to replace, and {vectors.shape[1]} values"
    if isinstance(given, np.ndarray):
        if given.shape != (len(rows), vectors.shape[1]) or len(places) < len(rows):
            raise RequestError(wrong)
        places[:], rows["vector"] = given, np.arange(first_row + 1, first_row + len(rows) + 1)
    elif given:
        for index, vector in given.items():
            if not 0 <= index < len(places) or vector.shape != vectors.shape[1:]:
                raise RequestError(wrong)
            places[index], rows["vector"][index] = vector, first_row + index + 1
