"""Drafts with a smaller model that has the same vocabulary."""

from collections.abc import Sequence
from time import perf_counter

from edge.engines.native import NativeEngine
from edge.engines.protocol import Run
from edge.engines.sketch import Sketch
from edge.generation.job import Job
from edge.generation.speculation.draft_network import PROMPT_WINDOW, DraftNetwork
from edge.generation.speculation.drafter import Drafter, Guess
from edge.generation.speculation.step_costs import MAX_ROWS

_CHUNK = 48  # the most tokens that it reads in one step, so that catching up doesn't stall a stream


class DraftModel(DraftNetwork):
    def __init__(self, main: NativeEngine, engine: NativeEngine, sketch: Sketch | None) -> None:
        super().__init__(main, engine, engine, sketch)
        self.sequence = engine.open()

    def drafter(self, job: Job) -> Drafter:
        return _ModelDrafter(self, job)


class _ModelDrafter(Drafter):
    name = "model"

    def __init__(self, model: DraftModel, job: Job) -> None:
        self._model, self._job = model, job
        self._skipped = 0  # the context's tokens that the sequence leaves out
        self._final = 0  # the context's tokens up to here are in the sequence for good,
        self._tentative: list[int] = []  # and these follow them

    def cost(self, context: Sequence[int]) -> float:
        held = self._final + len(self._tentative)
        return self._model.cost(
            len(context) - held if self._fits(context) else min(len(context), PROMPT_WINDOW)
        )

    def guess(self, context: Sequence[int]) -> Guess | None:
        model, started = self._model, perf_counter()
        engine, phase = model.engine, model.phase
        assert phase
        held = self._cut_back(context)
        end = min(len(context), held + _CHUNK)
        # Attention leans on a text's first token, so that stays even when the tokens after it are skipped.
        tokens = [context[at if at > self._skipped else 0] for at in range(held, end)]
        tokens = [token if token < engine.vocabulary else 0 for token in tokens]
        final = min(end, len(self._job.tokens) - 1)
        caught_up = end == len(context)
        engine.step([Run(model.sequence, tokens, 0, int(caught_up), tentative=end - final)], phase)
        self._final, self._tentative = final, list(context[final:end])
        if not caught_up:
            return None
        guess = model.guess(engine.hidden_states(), self._job, context)
        model.record(len(tokens), perf_counter() - started)
        return guess

    def _fits(self, context: Sequence[int]) -> bool:
        return self._model.owner is self and len(context) - self._skipped <= self._model.engine.context

    def _cut_back(self, context: Sequence[int]) -> int:
        """Leave in the sequence only what `context` starts with, and return how much of it that covers."""
        model = self._model
        if not self._fits(context):
            window = min(PROMPT_WINDOW, model.engine.context - MAX_ROWS)
            self._skipped = self._final = max(0, len(self._job.tokens) - window)
            self._tentative, model.owner = [], self
        held = self._final
        for token in self._tentative[: len(context) - 1 - held]:
            if token != context[held]:
                break
            held += 1
        model.engine.truncate(model.sequence, held - self._skipped)
        return held
