"""Drafts with a draft head, from the main model's hidden states."""

from collections.abc import Sequence
from time import perf_counter

import numpy as np

from edge.engines.draft_heads import DraftHead, Floats
from edge.engines.sketch import Sketch
from edge.generation.job import Job
from edge.generation.speculation.draft_network import PROMPT_WINDOW, DraftNetwork
from edge.generation.speculation.drafter import Drafter, Guess
from edge.generation.speculation.step_costs import MAX_ROWS


class HeadNetwork(DraftNetwork):
    def __init__(self, head: DraftHead, sketch: Sketch | None) -> None:
        super().__init__(head.main, head.engine, head.with_head, sketch)
        self.head = head
        self.prompt_states = max(1, min(PROMPT_WINDOW, head.history - MAX_ROWS))

    def drafter(self, job: Job) -> Drafter:
        return _HeadDrafter(self, job)


class _HeadDrafter(Drafter):
    """The head's row for a position takes the hidden state there, and the token that follows.

    Past the last position that the main model has computed, the head's own result stands in for the state.
    """

    name = "head"

    def __init__(self, network: HeadNetwork, job: Job) -> None:
        self._network, self._job = network, job
        self._states: list[Floats] = []  # the main model's latest,
        self._end = 0  # up to this position
        self._first = self._held = 0  # the head has rows from the one up to the other, made from true states
        self._chain: list[tuple[int, Floats]] = []  # from there on, each row's token and resulting state

    def observe(self, start: int, states: Floats) -> None:
        kept = self._states[: max(0, len(self._states) - (self._end - start))] if start <= self._end else []
        self._states = [*kept, *states][-self._network.prompt_states - MAX_ROWS :]
        self._end, self._chain = start + len(states), []
        self._held = min(self._held, start - 1)  # that row's token may have been taken back

    def cost(self, context: Sequence[int]) -> float:
        if not (self._states and self._network.head.usable):
            return float("inf")
        guesses = max(1, len(context) - self._end - len(self._chain))  # more than one after forced tokens
        return self._network.cost(self._end - self._resume_at()) * guesses

    def guess(self, context: Sequence[int]) -> Guess | None:
        network, head, end = self._network, self._network.head, self._end
        ahead, guess = context[end:], None
        assert network.phase and self._job.sequence is not None
        same = 0
        while network.owner is self and same < min(len(self._chain), len(ahead) - 1):
            if self._chain[same][0] != ahead[same]:
                break
            same += 1
        del self._chain[same:]
        for stop in range(end + same, len(context)):  # the rows up to before `stop`
            started, start = perf_counter(), stop - 1 if self._chain else self._resume_at()
            if not self._chain and not self._can_go_on():
                self._first, network.owner = start, self
            states = self._chain[-1][1] if self._chain else np.array(self._states[start - end :])
            tokens, kept = context[start + 1 : stop + 1], start - self._first
            hidden = head.run(self._job.sequence, end, kept, tokens, states, network.phase)
            guess = network.guess(hidden, self._job, context[: stop + 1])
            self._held = end - 1
            self._chain.append((context[stop], head.next_state(hidden)))
            network.record(len(tokens), perf_counter() - started)
        return guess

    def _can_go_on(self) -> bool:
        network = self._network
        fits = self._end + MAX_ROWS - self._first <= network.head.history
        return (
            network.owner is self and fits and max(self._end - len(self._states), self._first) <= self._held
        )

    def _resume_at(self) -> int:
        """The first position whose row must be made: where the head stopped, or else where it starts anew."""
        return (
            self._held
            if self._can_go_on()
            else self._end - min(len(self._states), self._network.prompt_states)
        )
