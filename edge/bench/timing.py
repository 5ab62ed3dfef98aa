"""Times Edge on one workload."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge.bench.workload import Workload, dummy_tokens
from edge.config.phase import Phase
from edge.engines.native import NativeEngine
from edge.engines.protocol import Engine, Run
from edge.runtime.model import Model

BANDWIDTH_PASSES = 5


@dataclass(frozen=True)
class Sample:
    tokens_per_second: float
    first_token_seconds: float | None = None
    bandwidth: float | None = None  # bytes/s, measured straight after a native decode run


@contextmanager
def timer(model: Model, work: Workload) -> Iterator[Callable[[], Sample]]:
    """Yields a function that times one run. It warms up first, as a peer may have evicted the weights."""
    vocabulary = model.engine.vocabulary

    def warmed(time_work: Callable[[], Sample]) -> Sample:
        model.generate(dummy_tokens(min(work.tokens, 32), vocabulary), max_tokens=1)
        return time_work()

    if work.phase == "decode":
        yield lambda: warmed(lambda: time_decode(model, work))
    elif not work.depth:
        yield lambda: warmed(lambda: _time_first_token(model, dummy_tokens(work.tokens, vocabulary)))
    else:
        # The prefix cache is off, so `generate` always starts at depth 0. Drive the engine directly instead.
        tokens, phase = dummy_tokens(work.depth + work.tokens, vocabulary), phase_of(model, "prefill")
        with open_sequence(model.engine) as sequence:
            append(model.engine, sequence, tokens[: work.depth], phase)

            def time_append() -> Sample:
                with open_sequence(model.engine, sequence) as fork:  # a recurrent state can't be cut back
                    start = perf_counter()
                    append(model.engine, fork, tokens[work.depth :], phase)
                    return Sample(work.tokens / (perf_counter() - start))

            yield lambda: warmed(time_append)


def time_decode(model: Model, work: Workload, **sampling: Any) -> Sample:
    """The speed of a streamed reply after its first token."""
    prompt = dummy_tokens(max(work.depth, 1), model.engine.vocabulary)
    options = {"temperature": 0, **sampling}
    start = perf_counter()
    arrivals = [
        (perf_counter(), len(piece.tokens))
        for piece in model.stream(prompt, max_tokens=work.tokens + 1, ignore_eos=True, **options)
        if piece.tokens
    ]
    first, last = arrivals[0][0], arrivals[-1][0]
    engine, phase = model.engine, phase_of(model, "decode")
    passes = range(BANDWIDTH_PASSES)
    return Sample(
        tokens_per_second=sum(count for _, count in arrivals[1:]) / (last - first),
        first_token_seconds=first - start,
        bandwidth=max(engine.read_bandwidth(phase) for _ in passes)
        if isinstance(engine, NativeEngine) and not (engine.placement or engine.experts)
        else None,
    )


def _time_first_token(model: Model, prompt: list[int]) -> Sample:
    start = perf_counter()
    model.generate(prompt, max_tokens=1, temperature=0, ignore_eos=True)
    seconds = perf_counter() - start
    return Sample(len(prompt) / seconds, seconds)


def native_engine(model: Model) -> NativeEngine:
    """Narrows the engine's type, since only `NativeEngine` counts the bytes that it reads."""
    assert isinstance(model.engine, NativeEngine)
    return model.engine


def phase_of(model: Model, name: str) -> Phase:
    settings = model.settings[name]
    return Phase(**settings | {"cpus": tuple(settings["cpus"])})


@contextmanager
def open_sequence(engine: Engine, parent: int | None = None) -> Iterator[int]:
    sequence = engine.open() if parent is None else engine.fork(parent)
    try:
        yield sequence
    finally:
        engine.release(sequence)


def append(engine: Engine, sequence: int, tokens: Sequence[int], phase: Phase) -> NDArray[np.float32]:
    """Run tokens in batches, as a prompt is run, and return the last one's logits."""
    for start in range(0, len(tokens), phase.batch):
        end = start + phase.batch
        logits = engine.step([Run(sequence, tokens[start:end], logits=int(end >= len(tokens)))], phase)
    return logits
