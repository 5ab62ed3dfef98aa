"""Decides which tokens of which jobs go into each step. It holds no tensors, and has no thread of its own.

Whoever wants a job's next piece takes a turn and runs a step, for every job that anyone is waiting for.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from edge.engines.protocol import Engine, Phase, Run
from edge.engines.sampler import Sampler
from edge.errors import EdgeError, RequestError
from edge.generation.job import Job
from edge.generation.turns import Turns


class Scheduler:
    """Any thread may call it."""

    def __init__(self, engine: Engine, sampler: Sampler, prefill: Phase, decode: Phase) -> None:
        self.prefill = prefill
        self.decode = decode
        self.closed = False
        self._engine = engine
        self._sampler = sampler
        self._arrivals: deque[Job] = deque()  # the only state that is touched outside a turn
        self._jobs: list[Job] = []  # oldest first
        self._turns = Turns()

    def run(self, jobs: Sequence[Job]) -> None:
        """Take all of `jobs` to their end."""
        try:
            for job in jobs:
                self._want(job)
            for job in jobs:
                while not job.finished:
                    self._turns.take(partial(self._serve, job, True))
        finally:
            self.abandon(jobs)

    def advance(self, job: Job) -> None:
        """Return when `job` has a piece or has finished. It does no more work until it is asked again."""
        self._want(job)
        while not (job.pieces or job.finished):
            self._turns.take(partial(self._serve, job, False))
        job.wanted = False

    def abandon(self, jobs: Sequence[Job]) -> None:
        """Never waits, so a finaliser may call it. If a step is under way, the jobs go when it ends."""
        for job in jobs:
            job.abandoned = True
        self._turns.take(self._sweep, wait=False)

    def with_sequence(self, steps: Iterable[Callable[[int], None]]) -> None:
        """Call each of `steps` with one sequence, empty at first. They have the engine to themselves."""

        def borrow() -> None:
            self.check_open()
            self._sweep()
            while not self._engine.room() and (running := self._running()):
                self._turns.allow_interrupt()
                self._compute(running)
            sequence = self._engine.open()
            try:
                for step in steps:
                    self._turns.allow_interrupt()
                    step(sequence)
            finally:
                self._engine.release(sequence)
                self._sweep()

        self._turns.take(borrow)

    def check_open(self) -> None:
        if self.closed:
            raise EdgeError("the model is closed")

    def close(self) -> None:
        """Waits for the step under way. Unfinished jobs fail."""

        def shut() -> None:
            if not self.closed:
                self.closed = True
                self._sweep()
                self._engine.close()

        self._turns.take(shut)

    def _want(self, job: Job) -> None:
        job.wanted = True
        if not job.queued:
            job.queued = True
            self._arrivals.append(job)

    def _serve(self, job: Job, to_the_end: bool) -> None:
        self._sweep()
        # Another thread's step may have done the work while this one waited for its turn.
        if not job.finished and (to_the_end or not job.pieces):
            self._step()

    def _sweep(self) -> None:
        """Take in new jobs, and let go of those that are over."""
        while self._arrivals:
            self._jobs.append(self._arrivals.popleft())
        for job in self._jobs[:]:
            if not job.finished:
                if self.closed:
                    job.fail(EdgeError("the model is closed"))
                elif job.cancelled:
                    job.finish("cancelled")
            if job.finished:
                sequence, job.sequence = job.sequence, None
                if sequence is not None:
                    self._engine.release(sequence)
                self._jobs.remove(job)

    def _running(self) -> list[Job]:
        return [job for job in self._jobs if job.sequence is not None]

    def _step(self) -> None:
        for job in self._jobs:
            if job.sequence is None and job.wanted:
                if not self._engine.room():
                    break
                job.sequence = self._engine.open()
        running = self._running()
        if not running:
            raise RequestError("the engine has no free sequence")
        # Paused streams run on only when they hold the room that a wanted job needs: their reader may be
        # the very thread that is waiting.
        self._compute([job for job in running if job.wanted] or running)

    def _compute(self, jobs: list[Job]) -> None:
        phase, batch = self._plan(jobs)
        try:
            logits = self._engine.step([run for _, run in batch], phase)
            row = 0
            for job, run in batch:
                job.computed += len(run.tokens)
                if run.logits:
                    sampling = job.options.sampling
                    history = job.tokens[job.prompt_length :] if sampling.penalises else ()
                    job.accept(self._sampler.pick(logits[row], sampling, job.computed, history))
                    row += 1
        except BaseException as error:
            # Nobody knows how much of the step reached these sequences. An interrupt is for one thread only.
            shared = error if isinstance(error, Exception) else EdgeError("the step was interrupted")
            for job, _ in batch:
                if not job.finished:
                    job.fail(shared)
            if shared is not error:
                raise
        finally:
            self._sweep()

    def _plan(self, jobs: list[Job]) -> tuple[Phase, list[tuple[Job, Run]]]:
        """Replies under way get their rows first, so that a long prompt doesn't stall them."""
        decoding = [job for job in jobs if job.computed >= job.prompt_length]
        if len(decoding) == len(jobs) or len(decoding) >= self.prefill.batch:
            phase, jobs = self.decode, decoding
        else:
            phase, jobs = self.prefill, decoding + [job for job in jobs if job.computed < job.prompt_length]
        batch = []
        rows = phase.batch
        for job in jobs:
            assert job.sequence is not None
            tokens = job.tokens[job.computed : job.computed + rows]
            batch.append((job, Run(job.sequence, tokens, int(job.computed + len(tokens) == len(job.tokens)))))
            rows -= len(tokens)
            if not rows:
                break
        return phase, batch
