"""What drafting with a draft model and with a draft head have in common."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edge.config.phase import Phase
from edge.engines.native import NativeEngine
from edge.engines.sampler import Sampler
from edge.engines.sketch import Sketch
from edge.generation.job import Job
from edge.generation.speculation.costs import PLAIN, Costs
from edge.generation.speculation.drafter import Drafter, Guess
from edge.generation.speculation.step_costs import ASSUMED_BANDWIDTH

# A network reads only the end of a prompt, so a long one costs it no prefill, no prefix cache of its own and
# few bytes for each token. Copying from further back is prompt lookup's work.
PROMPT_WINDOW = 128
FREE_ROWS = 4  # rows that take about as long as one; beyond these, time grows in proportion


class DraftNetwork(ABC):
    """It serves one reply at a time, and starts afresh when another takes it over."""

    prompt_states = 0  # how many of the main model's hidden states it wants from the end of a prompt

    def __init__(self, engine: NativeEngine, with_head: NativeEngine, sketch: Sketch | None) -> None:
        """The engine `with_head` has the output head that it uses, and `sketch` is of that head."""
        self.engine, self._with_head, self._sketch = engine, with_head, sketch
        self._sampler = Sampler(with_head.vocabulary, engine.isa)
        head_bytes = sketch.bytes_per_token if sketch else with_head.head_bytes
        seconds = (engine.bytes_per_token - engine.head_bytes + head_bytes) / ASSUMED_BANDWIDTH
        self.costs = Costs(seconds, {PLAIN: 1.0})
        self.owner: Drafter | None = None
        # The speculator's state: how steps run, or None while it is not to be used, and how many steps in a
        # row have been for the same reply.
        self.phase: Phase | None = None
        self.streak = 0

    @abstractmethod
    def drafter(self, job: Job) -> Drafter: ...

    def cost(self, rows: int) -> float:
        """Of a guess. Catching up is spread over the steps to come, taken to be as many as have passed."""
        if self.phase is None:
            return float("inf")
        return self.costs[PLAIN] * (1 + max(0, rows / FREE_ROWS - 1) / (2 + 2 * self.streak))

    def guess(self, hidden: NDArray[np.float32], job: Job, context: Sequence[int]) -> Guess:
        """It samples as the reply does, with the same random numbers. `hidden` is [1, width]."""
        assert self.phase
        if self._sketch and self._sketch.observe(hidden[0], self.phase):
            logits = self._sketch.estimate(hidden, self.phase)(0)
        else:
            logits = self._with_head.run_head(hidden, self.phase)[0]
        token = job.pick(logits, context, self._sampler)
        return Guess(token, self._sampler.probability(logits, token))
