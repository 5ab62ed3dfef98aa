"""Runs an encoder's step: from several texts' tokens to one vector for each."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edge.config.phase import Phase
from edge.engines.native import NativeEngine
from edge.engines.protocol import Run
from edge.errors import DeviceError, ModelError
from edge.models.encoder import settings_of
from edge.models.ops import Buffer
from edge.text.tokenizers.encoders import Framed

Floats = NDArray[np.float32]


def whole_sequences(engine: NativeEngine, runs: Sequence[Run], phase: Phase) -> Floats:
    """The hidden states that the runs ask for. Each gets a sequence of its own, for this step alone."""
    opened: list[Run] = []
    try:
        opened.extend(run._replace(sequence=engine.open()) for run in runs)
        try:
            engine.step(opened, phase)
        except DeviceError:  # the GPU failed, so its layers are now on the CPU and the sequences are empty
            engine.step(opened, phase)
    finally:
        for run in opened:
            engine.release(run.sequence)
    return engine.hidden_states()


def pooled(engine: NativeEngine, texts: Sequence[Framed], phase: Phase) -> Floats:
    """[texts, width], not yet normalised. A mean adds its rows in order, the same on every machine."""
    runs, end = runs_of(engine, texts), 0
    states, pooling = whole_sequences(engine, runs, phase), settings_of(engine.packed.config).pooling
    vectors = np.empty((len(runs), states.shape[1]), np.float32)
    for run, vector in zip(runs, vectors, strict=True):
        own = states[end : (end := end + run.hidden_states)]
        vector[:] = own.sum(axis=0) / len(own) if pooling == "mean" else own[0 if pooling == "first" else -1]
    return vectors


def normalised(vector: Floats) -> Floats:
    wide = vector.astype(np.float64)
    return (wide / (math.sqrt(np.add.accumulate(wide * wide)[-1]) or 1)).astype(np.float32)


def runs_of(engine: NativeEngine, texts: Sequence[Framed]) -> list[Run]:
    """In the BERT family, a row brings the embeddings of its segment and its position as its vector."""
    settings, runs = settings_of(engine.packed.config), []
    segments, positions = _table(engine, "segments"), _table(engine, "positions")
    for tokens, second_segment in texts:
        count, vectors = len(tokens), None
        if segments is not None:
            vectors = np.empty((count, segments.shape[1]), np.float32)
            first = count - second_segment
            for segment, rows in enumerate(
                [slice(0, first), slice(first, count)][: 1 + bool(second_segment)]
            ):
                row = segments[min(segment, len(segments) - 1)]  # RoBERTa has one segment for both texts
                np.add(row, 0 if positions is None else positions[rows], out=vectors[rows])
        wanted = 1 if settings.causal and settings.pooling == "last" else count
        runs.append(Run(0, tokens, 0, wanted, vectors, settings.causal))
    return runs


def _table(engine: NativeEngine, name: str) -> Floats | None:
    packed, width = engine.packed, engine.graph.ops[0].width
    if (weight := packed.weights.get(name)) is None:
        return None
    data = engine.program.buffers[Buffer.WEIGHTS][weight.offset :][: 4 * weight.columns]
    rows = packed.config["context"] if name == "positions" else 1
    if data.size % (4 * width) or data.size < 4 * width * rows:
        raise ModelError(
            f"{packed.name} lacks {rows} {name} of {width} values; `edge remove` it and load it again"
        )
    return data.view(np.float32).reshape(-1, width)
