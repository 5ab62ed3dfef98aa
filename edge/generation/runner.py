"""Shares one scheduler among threads.

There is no background thread. A thread that wants a job's next piece takes the lock and runs a step, and that
step also advances the jobs that other threads are waiting for.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from edge.generation.fair_lock import FairLock
from edge.generation.job import Job
from edge.generation.scheduler import Scheduler
from edge.util.forks import repair_in_child


class Runner:
    """Any thread may call it."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._lock = FairLock()
        repair_in_child(scheduler, Scheduler.fail_awaited)

    def run(self, jobs: Sequence[Job]) -> None:
        """Step until all of `jobs` have finished."""
        try:
            self._submit(jobs)
            for job in jobs:
                while not job.finished:
                    self._lock.run(partial(self._step_for, (job,), True))
        finally:
            self.abandon(jobs)

    def advance(self, job: Job) -> None:
        """Step until `job` has a piece or has finished. It then pauses until the next call."""
        self._submit((job,))
        while not (job.pieces or job.finished):
            self._lock.run(partial(self._step_for, (job,), False))
        job.awaited = False

    def step(self, jobs: Sequence[Job]) -> None:
        """Run one step for `jobs`. During prefill it may give none of them a piece."""
        try:
            self._submit(jobs)
            self._lock.run(partial(self._step_for, jobs, True))
        finally:
            for job in jobs:
                job.awaited = False

    def abandon(self, jobs: Sequence[Job]) -> None:
        """Cancel `jobs`, now or after the step under way. A finaliser may call it: it skips a held lock."""
        for job in jobs:
            job.abandoned = True
        self._lock.run(self._scheduler.sweep, wait=False)

    def with_sequence(self, steps: Iterable[Callable[[int], None]]) -> None:
        """Open an empty sequence and call each of `steps` with it. No job runs between them."""
        scheduler, engine = self._scheduler, self._scheduler.engine

        def borrow() -> None:
            scheduler.check_open()
            scheduler.sweep()
            while not engine.room() and (running := scheduler.running()):
                self._lock.allow_interrupt()
                scheduler.step(running)
            sequence = engine.open()
            try:
                for step in steps:
                    self._lock.allow_interrupt()
                    step(sequence)
            finally:
                engine.release(sequence)
                scheduler.sweep()

        self._lock.run(borrow)

    def between_steps(self, work: Callable[[], None]) -> None:
        """Call `work` when no step is under way, and no sequence holds tokens that may be taken back."""

        def settled() -> None:
            self._scheduler.confirm(self._scheduler.running())
            work()

        self._lock.run(settled)

    def close(self) -> None:
        self._lock.run(self._scheduler.close)

    def _submit(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            job.awaited = True
            if not job.queued:
                job.queued = True
                self._scheduler.arrivals.append(job)

    def _step_for(self, jobs: Sequence[Job], even_with_pieces: bool) -> None:
        """Step if a job still needs it. Another thread may have served them while this one waited."""
        self._scheduler.sweep()
        for job in jobs:
            if not job.finished and (even_with_pieces or not job.pieces):
                return self._scheduler.step(self._scheduler.schedule())
