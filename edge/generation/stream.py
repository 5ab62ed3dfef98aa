"""A reply, read piece by piece."""

from collections.abc import Callable, Iterator, Sequence
from typing import Self

from edge.generation.job import Job
from edge.generation.runner import Runner
from edge.protocol.reply import Piece


class Stream:
    """Tokens are generated only as it is read. Closing it, or dropping it, frees its sequence."""

    def __init__(
        self, runner: Runner, job: Job, parsed: Callable[[Piece], Piece] = lambda piece: piece
    ) -> None:
        """Each piece goes through `parsed` on its way to the reader."""
        self._parsed = parsed
        self._runner = runner
        self._job = job

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Piece:
        job = self._job
        if job.abandoned:
            raise StopIteration
        try:
            self._runner.advance(job)
            if job.pieces:
                return self._parsed(job.take())
            raise job.error or StopIteration
        except BaseException:
            self.close()
            raise

    @staticmethod
    def step(streams: Sequence["Stream"]) -> None:
        """Run one step for several streams of one model. `ready` then gives each one's new pieces."""
        streams[0]._runner.step([stream._job for stream in streams])

    def ready(self) -> Iterator[Piece]:
        """The pieces that are already made, and then the error, if there is one."""
        job = self._job
        while job.pieces:
            yield self._parsed(job.take())
        if job.error:
            raise job.error

    def close(self) -> None:
        if not self._job.abandoned:
            self._runner.abandon([self._job])

    __del__ = close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
