"""Runs decode steps with draft tokens, and puts off the real output head while a sketch can stand in.

A token that the sketch picks is *unconfirmed*. The layers go on from it, but the reply doesn't get it until
the real head has picked it too, from the same hidden state. One pass of the head confirms several.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge.config.phase import Phase
from edge.engines.native import NativeEngine
from edge.engines.protocol import Run
from edge.engines.sampler import Sampler
from edge.engines.sketch import Sketch
from edge.generation.batching import BatchEntry
from edge.generation.job import Job
from edge.generation.speculation.deferral import Deferral
from edge.generation.speculation.draft_network import DraftNetwork
from edge.generation.speculation.drafter import Drafter
from edge.generation.speculation.lazy_head import LazyHead
from edge.generation.speculation.planner import Draft, Planner
from edge.generation.speculation.prompt_lookup import PromptLookup
from edge.generation.speculation.reply_memory import ReplyMemory
from edge.generation.speculation.step_costs import MAX_ROWS, StepCosts

# Planning a step takes a few tenths of a millisecond. So where steps are short, a sampled reply that has
# gained nothing in some steps then takes many plain ones.
_SHORT_STEP, _IDLE_STEPS, _RESTING_STEPS = 0.02, 16, 192


class _Unconfirmed(NamedTuple):
    token: int
    state: NDArray[np.float32]  # the hidden state that it was picked from
    drafted: int | None  # the draft token that stood at its place


@dataclass
class _Progress:
    """What is kept for a reply between its steps."""

    drafters: list[Drafter]
    learnt: int  # how many of its tokens the memory of replies has seen
    unconfirmed: list[_Unconfirmed] = field(default_factory=list)
    since: float = 0.0  # the clock at the start of the first step that gave those
    idle: int = 0  # passes of the real head since one gave more than a token
    resting: int = 0  # plain steps still to take

    def observe(self, start: int, states: NDArray[np.float32]) -> None:
        for drafter in self.drafters:
            drafter.observe(start, states)

    def context(self, job: Job) -> list[int]:
        return job.tokens + [each.token for each in self.unconfirmed] if self.unconfirmed else job.tokens


class Speculator:
    """The scheduler has it run the steps."""

    def __init__(
        self,
        engine: NativeEngine,
        sketch: Sketch | None = None,
        memory: ReplyMemory | None = None,
        network: DraftNetwork | None = None,
        row_costs: Sequence[Sequence[float]] = (),
    ) -> None:
        self._row_costs = row_costs
        self.may_borrow_threads = True  # whether a step of several rows may run on prefill's threads
        self._engine, self._sketch, self._memory, self._network = engine, sketch, memory, network
        self._sampler = Sampler(engine.vocabulary, engine.isa)
        self._planner = Planner(engine.vocabulary)
        self._costs: StepCosts | None = None
        self._deferral = {sampled: Deferral() for sampled in (False, True)}
        self._progress: dict[Job, _Progress] = {}
        self._last_jobs: Sequence[Job] = ()

    @property
    def draft_bytes_read(self) -> float:
        return self._network.engine.bytes_read if self._network else 0.0

    def rests(self, jobs: Sequence[Job]) -> bool:
        """Whether the next step had better be a plain one. If so, it is counted as taken."""
        progress = self._progress.get(jobs[0])
        if len(jobs) > 1 or not progress or not progress.resting or progress.unconfirmed:
            return False
        progress.resting -= 1
        return True

    def step(self, jobs: Sequence[Job], prefill: Phase, decode: Phase) -> None:
        """For jobs that are all decoding. If there are several, none may have unconfirmed tokens."""
        alone, jobs = len(jobs) == 1, jobs[: decode.batch]
        if not self.may_borrow_threads or len(self._row_costs) == 1:
            prefill = decode
        if not self._costs or self._costs.settings != (prefill, decode):
            measured = () if self._costs else self._row_costs  # they hold for the threads at the load
            self._costs = StepCosts(self._engine, self._sketch, prefill, decode, measured)
        costs, engine = self._costs, self._engine
        if self._network:
            self._network.begin_step(decode if alone else None, costs.seconds(1), jobs == self._last_jobs)
        self._last_jobs = jobs

        if not (progress := self._progress_of(jobs[0])).unconfirmed:
            progress.since = perf_counter()
        drafts, runs, rows = [], [], len(jobs)
        for job in jobs:
            drafts.append(draft := self._draft(job, rows, min(MAX_ROWS, decode.batch) // len(jobs), costs))
            runs.append(self._run(job, draft))
            rows += len(draft.tokens)
        case, started = costs.best_case(rows), perf_counter()
        engine.step(runs, costs.phases[case[0]])
        costs.layers.record(case, perf_counter() - started)

        states, before = engine.hidden_states(), self._count_tokens(jobs)
        if alone and self._worth_deferring(jobs[0], states, costs):
            self._defer(jobs[0], drafts[0], states, costs)
        else:
            self._verify(jobs, drafts, states)
        if rows <= MAX_ROWS:
            seconds = costs.seconds(rows) + sum(draft.seconds for draft in drafts)
            self._planner.record_step(seconds / costs.seconds(1), max(1, self._count_tokens(jobs) - before))

    def step_with_prefill(self, batch: Sequence[BatchEntry], phase: Phase) -> NDArray[np.float32]:
        """`Engine.step`, which also shows a draft head the hidden states at the end of each sequence."""
        if not (wanted := self._network.prompt_states if self._network else 0):
            return self._engine.step([entry.run for entry in batch], phase)
        runs = []
        for job, run, _ in batch:
            count = min(
                len(run.tokens), max(run.logits, job.computed + len(run.tokens) + wanted - len(job.tokens))
            )
            runs.append(run._replace(logits=0, hidden_states=count))
        none = self._engine.step(runs, phase)
        states, end, needing_logits = self._engine.hidden_states(), 0, list[int]()
        for (job, asked, _), run in zip(batch, runs, strict=True):
            if run.hidden_states:
                own = states[end : (end := end + run.hidden_states)]
                self._progress_of(job).observe(job.computed + len(run.tokens) - len(own), own)
                needing_logits += range(end - asked.logits, end)
        return self._engine.run_head(states[needing_logits], phase) if needing_logits else none

    def has_unconfirmed(self, job: Job) -> bool:
        return job in self._progress and bool(self._progress[job].unconfirmed)

    def confirm(self, job: Job) -> None:
        """Run the real head for the job's unconfirmed tokens, without another step of the layers."""
        self._verify([job], [None], None)

    def forget_unconfirmed(self) -> None:
        """For when the engine has lost its sequences."""
        for progress in self._progress.values():
            progress.unconfirmed = []

    def finish(self, job: Job) -> None:
        """Leaves only the job's `computed` tokens in its sequence."""
        progress, self._last_jobs = self._progress.pop(job, None), ()
        if progress and progress.unconfirmed and job.sequence is not None and not job.error:
            job.computed += 1  # the last confirmed token, whose row was not tentative
            self._engine.truncate(job.sequence, job.computed)
        if progress and self._network and self._network.owner in progress.drafters:
            self._network.owner = None
        if self._memory:
            self._memory.learn(job.tokens, progress.learnt if progress else job.prompt_length)
            self._memory.save()

    def close(self) -> None:
        if self._memory:
            self._memory.save(now=True)
        if self._network:
            self._network.engine.close()

    def _count_tokens(self, jobs: Sequence[Job]) -> int:
        return sum(len(job.tokens) + len(self._progress[job].unconfirmed) for job in jobs)

    def _progress_of(self, job: Job) -> _Progress:
        if job not in self._progress:
            drafters = (PromptLookup(job.tokens), self._memory, self._network and self._network.drafter(job))
            self._progress[job] = _Progress([each for each in drafters if each], job.prompt_length)
        return self._progress[job]

    def _draft(self, job: Job, rows: int, own_rows: int, costs: StepCosts) -> Draft:
        """The step has `rows` rows so far, and this job may have `own_rows` in all."""
        progress = self._progress_of(job)
        waiting = len(progress.unconfirmed)
        if (most := min(own_rows, MAX_ROWS - waiting, job.tokens_left - waiting) - 1) <= 0:
            return Draft([], [])
        forced, closing = job.forced_tokens(most)
        if closing or not self._engine.takes_back:
            draft = Draft(forced, [])
        else:
            context, sizes = progress.context(job), range(rows, rows + most + 1)
            draft = self._planner.draft(context, forced, progress.drafters, job.sampled, costs, sizes)
        job.drafted += len(draft.tokens)
        return draft

    def _run(self, job: Job, draft: Draft) -> Run:
        assert job.sequence is not None
        waiting = self._progress[job].unconfirmed
        tokens = [waiting[-1].token if waiting else job.tokens[-1], *draft.tokens]
        tentative = len(waiting) + len(draft.tokens) if self._engine.takes_back else 0
        run = Run(job.sequence, tokens, 0, len(tokens), tentative=tentative)
        return job.with_images(run, job.computed + len(waiting))

    def _worth_deferring(self, job: Job, states: NDArray[np.float32], costs: StepCosts) -> bool:
        if not (self._sketch and job.needs_only_likely_logits and self._engine.takes_back):
            return False
        progress, rows = self._progress[job], len(states)
        waiting = len(progress.unconfirmed)
        ready = self._sketch.observe(states[0], costs.phases[0])  # now and then, this runs the real head
        if not ready or waiting + rows >= min(MAX_ROWS - 1, job.tokens_left):
            return False
        return self._deferral[job.sampled].pays(costs, rows, waiting, perf_counter() - progress.since)

    def _defer(self, job: Job, draft: Draft, states: NDArray[np.float32], costs: StepCosts) -> None:
        assert self._sketch and job.sequence is not None
        progress, case, started = self._progress[job], costs.best_case(len(states)), perf_counter()
        logits_of, picked = self._sketch.estimate(states, costs.phases[case[0]]), []
        for row, drafted in enumerate([*draft.tokens, None]):
            picked.append(token := job.pick(logits_of(row), progress.context(job), self._sampler))
            progress.unconfirmed.append(_Unconfirmed(token, states[row], drafted))
            if token != drafted or job.is_end(token):
                break
        self._engine.truncate(job.sequence, end := job.computed + len(progress.unconfirmed))
        progress.observe(end - len(picked), states[: len(picked)])
        costs.sketch.record(case, perf_counter() - started)
        self._planner.learn(draft, picked, job.sampled)
        if job.is_end(picked[-1]):
            self.confirm(job)

    def _verify(
        self, jobs: Sequence[Job], drafts: Sequence[Draft | None], states: NDArray[np.float32] | None
    ) -> None:
        """Give the replies their tokens, by the real head. `states` are the step's, if there was one."""
        assert self._costs
        if (waiting := self._progress[jobs[0]].unconfirmed) or states is None:
            states = np.vstack([*(each.state for each in waiting), *([] if states is None else [states])])
        head, first = LazyHead(self._engine, states, self._costs), 0
        for job, draft in zip(jobs, drafts, strict=True):
            progress, start = self._progress[job], len(job.tokens)
            waiting, progress.unconfirmed = progress.unconfirmed, []
            fed, drafted = [each.token for each in waiting], [each.drafted for each in waiting]
            fed, drafted = (fed + draft.tokens, drafted + draft.tokens) if draft else (fed[:-1], drafted)
            job.verify(fed, partial(head.logits, first), self._sampler, drafted)
            progress.observe(start - 1, states[first : first + job.computed - start + 1])
            first += 1 + len(fed)
            job.cut_back(self._engine, start + len(fed), self._engine.takes_back)

            actual = job.tokens[start:]
            progress.idle = 0 if len(actual) > 1 else progress.idle + 1
            if progress.idle >= _IDLE_STEPS and job.sampled and self._costs.seconds(1) < _SHORT_STEP:
                progress.idle, progress.resting = 0, _RESTING_STEPS * job.needs_only_likely_logits
            for each, token in zip(waiting, actual, strict=False):
                self._deferral[job.sampled].misses.record(each.token != token)
            if draft:
                self._planner.learn(draft, actual[len(waiting) :], job.sampled)
            if self._memory:
                self._memory.learn(job.tokens, progress.learnt)
                progress.learnt = len(job.tokens)
