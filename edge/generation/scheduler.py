"""Chooses the jobs for each step, runs it on the engine, and hands the logits to the jobs.

It holds no tensors and knows nothing of threads: `runner.py` calls it under a lock.
"""

from collections import deque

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

WORTH_SHARING = 32  # tokens of a prompt that make it worth waiting for another job's prefill of them


class Scheduler:
    def __init__(
        self,
        engine: Engine,
        sampler: Sampler,
        prefill: Phase,
        decode: Phase,
        prefixes: PrefixCache | None = None,
    ) -> None:
        self.engine = engine
        self.prefill = prefill
        self.decode = decode
        self.on_cpu = {"prefill": prefill, "decode": decode}  # the settings to use after a GPU is lost
        self.prefixes = prefixes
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
        phase, batch = make_batch(jobs, self.prefill, self.decode)
        try:
            logits = self.engine.step([entry.run for entry in batch], phase)
            row = 0
            for entry in batch:
                self._postprocess(entry, logits[row : row + entry.run.logits])
                row += entry.run.logits
        except DeviceError:  # `sweep` then restarts the jobs
            self.prefill, self.decode = self.on_cpu["prefill"], self.on_cpu["decode"]
        except BaseException as error:
            # The step may be half done, so all of its jobs fail. A KeyboardInterrupt is raised only in this
            # thread, and the threads of the other jobs get an ordinary error.
            shared = error if isinstance(error, Exception) else EdgeError("the step was interrupted")
            for job, _, _ in batch:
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
            restart_jobs(self._jobs, self.engine, self.prefixes)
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
                        if self.prefixes and not job.error:  # a cancelled prefill is cached too
                            computed = job.tokens[: job.computed]
                            self.prefixes.finish(sequence, computed, job.cached, job.checkpoints)
                    finally:
                        self.engine.release(sequence)

    def check_open(self) -> None:
        if self.closed:
            raise EdgeError("the model is closed")

    def close(self) -> None:
        """Fail the unfinished jobs, and close the prefix cache and the engine."""
        if not self.closed:
            self.closed = True
            self.sweep()
            if self.prefixes:
                self.prefixes.close()
            self.prefixes = None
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
                    self.prefixes.keep(other.sequence, other.tokens)
            sequence, job.cached, job.checkpoints = self.prefixes.resume(job.prompt, job.checkpoints)
        job.sequence = self.engine.open() if sequence is None else sequence
        job.computed = job.cached

    def _postprocess(self, entry: BatchEntry, logits: NDArray[np.float32]) -> None:
        """Sample from each row until a draft token is rejected, and cut the rest from the sequence.

        A sample depends only on the logits, the seed and the position, so draft tokens never change a reply.
        """
        job, run, draft = entry
        prefilling = job.prefilling
        stored = job.computed = job.computed + len(run.tokens)
        if prefilling:
            job.report_progress()
        if job.finished:
            return
        job.computed -= len(logits)
        for row, draft_token in zip(logits, [*draft, None], strict=False):
            job.computed += 1
            if job.next_token(row, self._sampler) != draft_token or job.finished:
                break
        if draft:
            job.report_accepted(len(draft) - (stored - job.computed))
        if job.computed < stored:
            # A recurrent state can't be cut back, only emptied. Its draft tokens are forced or replayed, so
            # this happens only when the reply has ended among them, as at a stop string.
            if self.engine.recurrent:
                job.computed = 0
            self.engine.truncate(run.sequence, job.computed)
        if self.prefixes and job.computed in job.checkpoints:
            self.prefixes.keep(run.sequence, job.tokens)
