"""A reply, read piece by piece."""

from typing import Self

from edge.generation.job import Job
from edge.generation.reply import Piece
from edge.generation.scheduler import Scheduler


class Stream:
    """Computes as it is read. Closing it, or dropping it, frees its sequence."""

    def __init__(self, scheduler: Scheduler, job: Job) -> None:
        self._scheduler = scheduler
        self._job = job

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Piece:
        job = self._job
        if job.abandoned:
            raise StopIteration
        try:
            self._scheduler.advance(job)
            if job.pieces:
                return job.pieces.popleft()
            raise job.error or StopIteration
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if not self._job.abandoned:
            self._scheduler.abandon([self._job])

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
