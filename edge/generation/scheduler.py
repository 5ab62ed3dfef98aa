"""Takes jobs through the engine's steps. It holds no tensors, and has no thread of its own.

Whoever wants a job's next piece takes a turn and runs a step, for every job that anyone is waiting for.
"""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from edge.config.phase import Phase
from edge.engines.protocol import Engine
from edge.engines.sampler import Sampler
from edge.errors import DeviceError, EdgeError, RequestError
from edge.generation.batching import Part, plan
from edge.generation.fair_lock import FairLock
from edge.generation.job import Job
from edge.generation.prefix_cache.cache import PrefixCache
from edge.generation.prefix_cache.tokens import shared_length

WORTH_WAITING = 32  # tokens that another job is about to compute


class Scheduler:
    """Any thread may call it."""

    def __init__(
        self,
        engine: Engine,
        sampler: Sampler,
        prefill: Phase,
        decode: Phase,
        prefixes: PrefixCache | None = None,
    ) -> None:
        self.prefill = prefill
        self.decode = decode
        self.on_cpu = {"prefill": prefill, "decode": decode}  # they take over when a GPU is lost
        self.prefixes = prefixes
        self.closed = False
        self._engine = engine
        self._sampler = sampler
        self._arrivals: deque[Job] = deque()  # the only state that is touched outside a turn
        self._jobs: list[Job] = []  # oldest first
        self._turns = FairLock()
        self._losses = engine.losses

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

    def step(self, jobs: Sequence[Job]) -> None:
        """One step for all of `jobs`, which need not give any of them a piece."""

        def once() -> None:
            self._sweep()
            if not all(job.finished for job in jobs):
                self._step()

        try:
            for job in jobs:
                self._want(job)
            self._turns.take(once)
        finally:
            for job in jobs:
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

    def between_steps(self, work: Callable[[], None]) -> None:
        self._turns.take(work)

    def check_open(self) -> None:
        if self.closed:
            raise EdgeError("the model is closed")

    def close(self) -> None:
        """Waits for the step under way. Unfinished jobs fail."""

        def shut() -> None:
            if not self.closed:
                self.closed = True
                self._sweep()
                if self.prefixes:
                    self.prefixes.close()
                self.prefixes = None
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
        if self._losses != self._engine.losses:
            self._start_over()
        for job in self._jobs[:]:
            if not job.finished:
                if self.closed:
                    job.fail(EdgeError("the model is closed"))
                elif job.cancelled:
                    job.finish("cancelled")
            if job.finished:
                sequence, job.sequence = job.sequence, None
                self._jobs.remove(job)
                if sequence is not None:
                    try:
                        if self.prefixes and not job.error:  # so a cancelled prefill keeps what it did
                            self.prefixes.keep(sequence, job.tokens)
                            self.prefixes.save(job.tokens[: job.computed], job.cached, job.checkpoints)
                    finally:
                        self._engine.release(sequence)

    def _start_over(self) -> None:
        """Every state went with a GPU. Each job reads its tokens again, and goes on with the same reply."""
        self._losses = self._engine.losses
        if self.prefixes:
            self.prefixes.forget()
        for job in self._jobs:
            if job.sequence is not None:
                self._engine.release(job.sequence)
                job.sequence, job.computed, job.to_read = None, 0, len(job.tokens)

    def _running(self) -> list[Job]:
        return [job for job in self._jobs if job.sequence is not None]

    def _step(self) -> None:
        for job in self._jobs:
            if job.sequence is None and job.wanted:
                if not self._engine.room():
                    break
                self._start(job)
        running = self._running()
        if not running:
            raise RequestError("the engine has no free sequence")
        # Paused streams run on only when they hold the room that a wanted job needs: their reader may be
        # the very thread that is waiting.
        self._compute([job for job in running if job.wanted] or running)

    def _start(self, job: Job) -> None:
        """It stays waiting while another job reads the same text."""
        resumed = None
        if self.prefixes:
            readers = {
                each: shared_length(each.prompt, job.prompt) for each in self._running() if each.reading
            }
            if any(
                each.wanted and shared >= each.computed + WORTH_WAITING for each, shared in readers.items()
            ):
                return
            for each, shared in readers.items():
                if each.sequence is not None and shared >= WORTH_WAITING:
                    self.prefixes.keep(each.sequence, each.tokens)
            resumed = self.prefixes.resume(job.prompt)
        job.sequence, job.cached = resumed or (self._engine.open(), 0)
        job.computed = job.cached

    def _compute(self, jobs: list[Job]) -> None:
        phase, parts = plan(jobs, self.prefill, self.decode)
        try:
            logits = self._engine.step([part.run for part in parts], phase)
            row = 0
            for part in parts:
                self._take_in(part, logits[row : row + part.run.logits])
                row += part.run.logits
        except DeviceError:  # the sweep starts the jobs over
            self.prefill, self.decode = self.on_cpu["prefill"], self.on_cpu["decode"]
        except BaseException as error:
            # Nobody knows how much of the step reached these sequences. An interrupt is for one thread only.
            shared = error if isinstance(error, Exception) else EdgeError("the step was interrupted")
            for job, _, _ in parts:
                if not job.finished:
                    job.fail(shared)
            if shared is not error:
                raise
        finally:
            self._sweep()

    def _take_in(self, part: Part, logits: NDArray[np.float32]) -> None:
        """A draw depends only on the logits, the seed and the position, so a right guess is exact."""
        job, run, draft = part
        reading = job.reading
        held = job.computed = job.computed + len(run.tokens)
        if reading:
            job.report_progress()
        if job.finished:
            return
        job.computed -= len(logits)
        for row, guess in zip(logits, [*draft, None], strict=False):
            job.computed += 1
            if job.choose(row, self._sampler) != guess or job.finished:
                break
        if draft:
            job.guessed(len(draft) - (held - job.computed))
        if job.computed < held:
            if self._engine.recurrent:  # a stop string came among the forced tokens
                job.computed = 0
            self._engine.truncate(run.sequence, job.computed)
        if self.prefixes and job.computed in job.checkpoints:
            self.prefixes.keep(run.sequence, job.tokens)
