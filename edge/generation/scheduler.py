"""Chooses the jobs for each step, runs it on the engine, and hands the logits to the jobs.

It holds no tensors and knows nothing of threads: `runner.py` calls it under a lock.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from edge.config.phase import Phase
from edge.engines.protocol import Engine
from edge.engines.sampler import Sampler
from edge.errors import DeviceError, EdgeError, RequestError
from edge.generation.batching import BatchEntry, make_batch
from edge.generation.gpu_recovery import restart_jobs
from edge.generation.job import Job
from edge.generation.prefix_cache.cache import PrefixCache
from edge.generation.prefix_cache.tokens import shared_length
from edge.generation.speculation.speculator import Speculator

WORTH_SHARING = 32  # tokens of a prompt that make it worth waiting for another job's prefill of them


class Scheduler:
    def __init__(
        self,
        engine: Engine,
        sampler: Sampler,
        prefill: Phase,
        decode: Phase,
        prefixes: PrefixCache | None = None,
        speculator: Speculator | None = None,
    ) -> None:
        self.engine = engine
        self.prefill = prefill
        self.decode = decode
        self.on_cpu = {"prefill": prefill, "decode": decode}  # the settings to use after a GPU is lost
        self.prefixes = prefixes
        self.speculator = speculator
        self.closed = False
        self.arrivals: deque[Job] = deque()  # new jobs; any thread may append, without the lock
        self._sampler = sampler
        self._jobs: list[Job] = []  # waiting and running, oldest first
        self._gpu_losses = engine.losses

    def running(self) -> list[Job]:
        return [job for job in self._jobs if job.sequence is not None]

    def schedule(self) -> list[Job]:
        """Start waiting jobs while the engine has room, and return the jobs for the next step."""
        for job in self._jobs:
            if job.sequence is None and job.awaited:
                if not self.engine.room():
                    break
                self._start(job)
        if not (running := self.running()):
            raise RequestError("the engine has no free sequence")
        # A stream that nobody is reading normally pauses. But if such streams fill the engine, they must run
        # to their end, because the thread that would read them may be the one that is waiting for room.
        return [job for job in running if job.awaited] or running

    def step(self, jobs: list[Job]) -> None:
        if len(jobs) > 1 and self.confirm(jobs):  # a sketch serves only a reply that is alone
            return
        decoding = not any(job.prefilling or job.replaying for job in jobs)
        if self.speculator and decoding and not self.speculator.rests(jobs):
            with self._stepping(jobs[: self.decode.batch]):
                self.speculator.step(jobs, self.prefill, self.decode)
            return
        phase, batch = make_batch(jobs, self.prefill, self.decode)
        with self._stepping([entry.job for entry in batch]):
            batch = [
                BatchEntry(job, job.with_images(run, job.computed, self.prefill), replayed)
                for job, run, replayed in batch
            ]
            if self.speculator:
                logits = self.speculator.step_with_prefill(batch, phase)
            else:
                logits = self.engine.step([entry.run for entry in batch], phase)
            row = 0
            for entry in batch:
                self._postprocess(entry, logits[row : row + entry.run.logits])
                row += entry.run.logits

    def confirm(self, jobs: list[Job]) -> bool:
        """Settle the tokens that a sketch has picked for these jobs. Returns whether there were any."""
        found = False
        for job in jobs:
            if self.speculator and self.speculator.has_unconfirmed(job):
                found = True
                with self._stepping([job]):
                    self.speculator.confirm(job)
        return found

    @contextmanager
    def _stepping(self, jobs: list[Job]) -> Iterator[None]:
        try:
            yield
        except DeviceError:  # `sweep` then restarts the jobs
            self.prefill, self.decode = self.on_cpu["prefill"], self.on_cpu["decode"]
        except BaseException as error:
            # The step may be half done, so all of its jobs fail. A KeyboardInterrupt is raised only in this
            # thread, and the threads of the other jobs get an ordinary error.
            shared = error if isinstance(error, Exception) else EdgeError("the step was interrupted")
            for job in jobs:
                if not job.finished:
                    job.fail(shared)
            if shared is not error:
                raise
        finally:
            self.sweep()

    def sweep(self) -> None:
        """Admit new jobs, end cancelled ones, and free the sequences of those that have finished."""
        while self.arrivals:
            self._jobs.append(self.arrivals.popleft())
        if self._gpu_losses != self.engine.losses:
            self._gpu_losses = self.engine.losses
            if self.speculator:
                self.speculator.forget_unconfirmed()
            restart_jobs(self._jobs, self.engine, self.prefixes)
        for job in self._jobs[:]:
            if not job.finished:
                if self.closed:
                    job.fail(EdgeError("the model is closed"))
                elif job.cancelled:
                    job.finish("cancelled")
            if job.finished:
                if self.speculator:
                    self.speculator.finish(job)
                sequence, job.sequence = job.sequence, None
                self._jobs.remove(job)
                if sequence is not None:
                    try:
                        if self.prefixes and not job.error:  # a cancelled prefill is cached too
                            computed = job.cache_keys[: job.computed]
                            self.prefixes.finish(sequence, computed, job.cached, job.checkpoints)
                    finally:
                        self.engine.release(sequence)

    def fail_awaited(self) -> None:
        """For a forked child: the threads that were waiting for jobs have stayed with its parent."""
        for job in (*self._jobs, *self.arrivals):
            if job.awaited and not job.finished:
                job.fail(EdgeError("the request belongs to the process that this one was forked from"))

    def check_open(self) -> None:
        if self.closed:
            raise EdgeError("the model is closed")

    def close(self) -> None:
        """Fail the unfinished jobs, and close the prefix cache and the engine."""
        if not self.closed:
            self.closed = True
            self.sweep()
            if self.speculator:  # first, since it writes to the disk cache
                self.speculator.close()
            if self.prefixes:
                self.prefixes.close()
            self.prefixes = self.speculator = None
            self.engine.close()

    def _start(self, job: Job) -> None:
        """Give the job a sequence, unless it should wait for another job's prefill of the same prefix."""
        sequence, job.cached = None, 0
        if self.prefixes:
            overlaps = [(o, shared_length(o.prompt, job.prompt)) for o in self.running() if o.prefilling]
            if any(other.awaited and shared >= other.computed + WORTH_SHARING for other, shared in overlaps):
                return
            for other, shared in overlaps:
                if other.sequence is not None and shared >= WORTH_SHARING:
                    self.prefixes.keep(other.sequence, other.cache_keys)
            sequence, job.cached, job.checkpoints = self.prefixes.resume(job.prompt, job.checkpoints)
        job.sequence = self.engine.open() if sequence is None else sequence
        job.computed = job.cached

    def _postprocess(self, entry: BatchEntry, logits: NDArray[np.float32]) -> None:
        job, run, replayed = entry
        prefilling = job.prefilling
        stored = job.computed = job.computed + len(run.tokens)
        if prefilling:
            job.report_progress()
        if job.finished:
            return
        if len(logits):
            job.computed -= len(logits)
            job.verify(replayed, lambda row, _: logits[row], self._sampler)
            job.cut_back(self.engine, stored)
        if self.prefixes and job.computed in job.checkpoints:
            self.prefixes.keep(run.sequence, job.cache_keys)
