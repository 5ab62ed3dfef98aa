"""A bounded queue in front of one engine thread. It knows no transport."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from edge.daemon.errors import BusyError, InternalError, UnavailableError
from edge.daemon.requests import Request
from edge.errors import EdgeError
from edge.generation.reply import Piece, Usage

if TYPE_CHECKING:
    from edge.api import Model
    from edge.generation.stream import Stream

log = logging.getLogger(__name__)

Event = Piece | EdgeError

_STOPPING = "the daemon is stopping"


@dataclass(frozen=True, eq=False)
class Job:
    """A request, and who hears of it.

    `listener` gets the pieces, and exactly one last event: a piece with a finish reason, or an error.
    It is mostly called on the engine's thread, so it must not wait for a client.
    """

    request: Request
    listener: Callable[[Event], None]
    cancelled: threading.Event = field(default_factory=threading.Event)


class Service:
    """Answers jobs in the order of their arrival. Any thread may call it."""

    def __init__(self, model: "Model", queue_length: int, reasoning: bool | None = None) -> None:
        self.model = model
        self.engine = model.engine.name
        self._defaults: dict[str, Any] = {"reasoning": reasoning}
        self._queue_length = queue_length
        self._jobs: dict[Job, Stream] = {}  # the first belongs to the engine, and the others wait
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="engine", daemon=True)
        self._thread.start()

    @property
    def pending(self) -> int:
        """How many jobs are running or waiting."""
        return len(self._jobs)

    def submit(self, job: Job) -> None:
        """Queue a job, or raise at once if it is wrong or there is no room. A refused job hears nothing."""
        try:
            # This checks the options and tokenizes the prompt. Computing starts with the first read.
            pieces = self.model.stream(
                job.request.prompt, cancel=job.cancelled, **(self._defaults | job.request.options)
            )
        except Exception as error:
            raise _for_client(error) from None
        with self._changed:
            if self._closed:
                raise UnavailableError(_STOPPING)
            if len(self._jobs) > self._queue_length:
                raise BusyError(f"the queue is full (limits.queue is {self._queue_length}); ask again later")
            self._jobs[job] = pieces
            self._changed.notify()

    def cancel(self, job: Job) -> None:
        """End a waiting job now, or the running one after its current step. A finished one is left alone."""
        with self._changed:
            job.cancelled.set()
            if job not in self._jobs or job is next(iter(self._jobs)):
                return
            del self._jobs[job]
        usage = Usage(prompt_tokens=0, cached_tokens=0, completion_tokens=0)
        self._end(job, Piece("", [], "cancelled", usage, engine=self.engine))

    def close(self) -> None:
        """End every unfinished job with an error, and wait until the model is free."""
        with self._changed:
            self._closed = True
            jobs = list(self._jobs)
            self._changed.notify()
        for job in reversed(jobs):
            self.cancel(job)
        self._thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._closed)
                if not self._jobs:
                    return
                job, pieces = next(iter(self._jobs.items()))
            last = self._answer(job, pieces)
            # The place is freed first, so that a client that asks again at once finds room.
            with self._changed:
                del self._jobs[job]
            self._end(job, last)

    def _answer(self, job: Job, pieces: "Stream") -> Event:
        """Tell all but the last event, and return that."""
        try:
            with closing(pieces):
                while (piece := next(pieces)).finish_reason is None:
                    self._tell(job, piece)
            return piece
        except Exception as error:
            return _for_client(error)

    def _end(self, job: Job, last: Event) -> None:
        if self._closed and isinstance(last, Piece) and last.finish_reason == "cancelled":
            last = UnavailableError(_STOPPING)
        self._tell(job, last)

    def _tell(self, job: Job, event: Event) -> None:
        try:
            job.listener(event)
        except Exception:
            log.exception("a reply could not be sent")
            job.cancelled.set()


def _for_client(error: Exception) -> EdgeError:
    if isinstance(error, EdgeError):
        return error
    log.error("a request failed", exc_info=error)
    return InternalError(f"the daemon failed with {type(error).__name__}; its log has the details")
