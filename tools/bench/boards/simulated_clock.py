"""Runs real replies against a board's estimated time, so that speculation plans as it would there."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any
from unittest.mock import patch

from edge.engines.native import NativeEngine, share_of_tiles
from edge.engines.sketch import Sketch
from tools.bench.boards.timing import Timing

CALL_SECONDS = 0.3e-3  # assumed for the Python and the sampling around each call to the core
_TIMED_MODULES = ("speculator", "lazy_head", "draft_model", "draft_head")


class Clock:
    seconds = 0.0


@contextmanager
def simulated_clock(timing: Timing, main: NativeEngine, depth: int) -> Iterator[Clock]:
    """The main model's steps are priced at `depth`, and a draft's, which reads less, at half of that."""
    clock, layers, head = Clock(), cache(timing.layers), cache(timing.head)
    real_step, real_head, real_estimate = NativeEngine.step, NativeEngine.run_head, Sketch.estimate

    def step(engine: NativeEngine, runs: Any, phase: Any) -> Any:
        rows, logits = sum(len(run.tokens) for run in runs), sum(run.logits for run in runs)
        clock.seconds += CALL_SECONDS + layers(engine.graph, rows, depth if engine is main else depth // 2)
        clock.seconds += head(engine.graph, logits) if logits else 0
        return real_step(engine, runs, phase)

    def run_head(engine: NativeEngine, states: Any, phase: Any, allowed: Any = None) -> Any:
        share = 1 if allowed is None else share_of_tiles(allowed)
        clock.seconds += CALL_SECONDS + share * head(engine.graph, len(states))
        return real_head(engine, states, phase, allowed)

    def estimate(sketch: Sketch, states: Any, phase: Any) -> Any:
        clock.seconds += CALL_SECONDS + timing.sketch(sketch.weights, sketch.size, len(states))
        return real_estimate(sketch, states, phase)

    with ExitStack() as stack:
        stack.enter_context(patch.multiple(NativeEngine, step=step, run_head=run_head))
        stack.enter_context(patch.object(Sketch, "estimate", estimate))
        for module in _TIMED_MODULES:
            name = f"edge.generation.speculation.{module}.perf_counter"
            stack.enter_context(patch(name, lambda: clock.seconds))
        yield clock
