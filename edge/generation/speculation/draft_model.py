"""Drafts with a smaller model that has the same vocabulary."""

from collections.abc import Sequence
from time import perf_counter

from edge.config.phase import Phase
from edge.engines.native import NativeEngine
from edge.engines.protocol import Run
from edge.engines.sampler import Sampler
from edge.engines.sketch import Sketch
from edge.generation.job import Job
from edge.generation.speculation.costs import PLAIN, Costs
from edge.generation.speculation.drafter import Guess
from edge.generation.speculation.step_costs import ASSUMED_BANDWIDTH, MAX_ROWS

# It reads only the end of a prompt, so a long one costs it no prefill, no cache of its own and few bytes for
# each token. Copying from further back is prompt lookup's work.
PROMPT_WINDOW = 128
_CHUNK = 48  # the most tokens that it reads in one step, so that catching up doesn't stall a stream
_FREE_ROWS = 4  # rows that take about as long as one; beyond these, time grows in proportion


class DraftModel:
    """It has one sequence, which belongs to the reply that used it last."""

    def __init__(self, engine: NativeEngine, sketch: Sketch | None) -> None:
        self.engine, self.sketch = engine, sketch
        self.sampler = Sampler(engine.vocabulary, engine.isa)
        self.sequence = engine.open()
        self.costs = Costs(engine.bytes_per_token / ASSUMED_BANDWIDTH, {PLAIN: 1.0})
        self.owner: object = None
        # The scheduler's state: how steps run, and how many in a row have been for the same reply alone.
        self.phase: Phase | None = None
        self.streak = 0


class ModelDrafter:
    """A reply's use of the draft model. It samples as the reply does, with the same random numbers."""

    name = "model"

    def __init__(self, model: DraftModel, job: Job, vocabulary: int) -> None:
        self._model, self._job, self._vocabulary = model, job, vocabulary
        self._skipped = 0  # the context's tokens that the sequence leaves out
        self._final = 0  # the context's tokens up to here are in the sequence for good,
        self._tentative: list[int] = []  # and these follow them

    def cost(self, context: Sequence[int]) -> float:
        """Catching up is spread over the steps to come, taken to be about as many as have passed."""
        model = self._model
        if model.phase is None:
            return float("inf")
        held = self._final + len(self._tentative)
        behind = len(context) - held if self._fits(context) else min(len(context), PROMPT_WINDOW)
        return model.costs[PLAIN] * (1 + max(0, behind / _FREE_ROWS - 1) / (2 + 2 * model.streak))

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

        states = engine.hidden_states()
        if model.sketch and model.sketch.observe(states[0], phase):
            logits = model.sketch.estimate(states, phase)(0)
        else:
            logits = engine.run_head(states, phase)[0]
        token = self._job.pick(logits, context, model.sampler)
        guess = Guess(token, model.sampler.probability(logits, token))
        if len(tokens) <= _FREE_ROWS:
            model.costs.record(PLAIN, perf_counter() - started)
        return guess if token < self._vocabulary else None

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
