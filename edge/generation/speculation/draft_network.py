"""What drafting with a draft model and with a draft head have in common."""

import statistics
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edge.config.phase import Phase
from edge.engines.native import NativeEngine
from edge.engines.sampler import Sampler
from edge.engines.sketch import Sketch
from edge.generation.job import Job
from edge.generation.speculation.drafter import Drafter, Guess

# A network reads only the end of a prompt, so a long one costs it no prefill, no prefix cache of its own and
# few bytes for each token. Copying from further back is prompt lookup's work.
PROMPT_WINDOW = 128
_FREE_ROWS = 4  # rows that take about as long as one; beyond these, time grows in proportion
_TIMINGS = 7  # its cost is the median of this many, so a stall changes nothing
_FORGET_EVERY = (
    100  # steps; one timing then gives way to the first guess, in case it is no longer being timed
)


class DraftNetwork(ABC):
    """It serves one reply at a time, and starts afresh when another takes it over."""

    prompt_states = 0  # how many of the main model's hidden states it wants from the end of a prompt

    def __init__(
        self, main: NativeEngine, engine: NativeEngine, with_head: NativeEngine, sketch: Sketch | None
    ) -> None:
        """The engine `with_head` has the output head that it uses, and `sketch` is of that head."""
        self.engine, self._with_head, self._sketch = engine, with_head, sketch
        self._sampler = Sampler(with_head.vocabulary, engine.isa)
        head_bytes = sketch.bytes_per_token if sketch else with_head.head_bytes
        # Its cost is kept as a share of the main model's plain step, and first guessed from their bytes.
        self._hoped = (engine.bytes_per_token - engine.head_bytes + head_bytes) / main.bytes_per_token
        self._shares = deque([self._hoped] * _TIMINGS, _TIMINGS)
        self._plain_seconds, self._steps, self._streak = 1.0, 0, 0
        self.owner: Drafter | None = None
        self.phase: Phase | None = None

    def begin_step(self, phase: Phase | None, plain_seconds: float, same_reply: bool) -> None:
        """`phase` is None if it is not to be used in this step."""
        self.phase, self._plain_seconds = phase, plain_seconds
        self._steps, self._streak = self._steps + 1, (self._streak + 1) * same_reply
        if self._steps % _FORGET_EVERY == 0:
            self._shares.append(self._hoped)

    def record(self, rows: int, seconds: float) -> None:
        if rows <= _FREE_ROWS:
            self._shares.append(seconds / self._plain_seconds)

    @abstractmethod
    def drafter(self, job: Job) -> Drafter: ...

    def cost(self, rows: int) -> float:
        """Of a guess. Catching up is spread over the steps to come, taken to be as many as have passed."""
        if self.phase is None:
            return float("inf")
        catching_up = max(0, rows / _FREE_ROWS - 1) / (2 + 2 * self._streak)
        return statistics.median(self._shares) * self._plain_seconds * (1 + catching_up)

    def guess(self, hidden: NDArray[np.float32], job: Job, context: Sequence[int]) -> Guess:
        """It samples as the reply does, with the same random numbers. `hidden` is [1, width]."""
        assert self.phase
        if self._sketch and self._sketch.observe(hidden[0], self.phase):
            logits = self._sketch.estimate(hidden, self.phase)(0)
        else:
            logits = self._with_head.run_head(hidden, self.phase)[0]
        token = job.pick(logits, context, self._sampler)
        return Guess(token, self._sampler.probability(logits, token))
