"""A bounded queue in front of one engine thread. It knows no transport."""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Any

from edge.daemon.config import Config
from edge.daemon.errors import BusyError, InternalError, UnavailableError, WrongModelError
from edge.daemon.requests import Event, Job, Pinned, Progress
from edge.daemon.status import ModelStatus, State, Status
from edge.errors import ConflictError, EdgeError
from edge.generation import actions
from edge.generation.reply import Piece, Usage
from edge.generation.stream import Stream

if TYPE_CHECKING:
    from edge.api import Model

log = logging.getLogger(__name__)


PROGRESS_INTERVAL = 1.0  # seconds
PARALLEL = 4  # replies in a step; four rows cost little more than one

_STOPPING = "the daemon is stopping"


class Service:
    """Starts jobs in the order of their arrival, and runs several in each step. Any thread may call it."""

    def __init__(self, config: Config, load: Callable[..., "Model"]) -> None:
        self._config, self._load = config, load
        self._state: State = "loading"
        self._watchers: list[Callable[[], None]] = []
        self._model = ModelStatus(name=config.model, default=True)
        self._defaults: dict[str, Any] = {"reasoning": config.reasoning}
        self._queue_length = config.limits.queue
        self._parallel = 1
        self._jobs: dict[Job, Stream | None] = {}  # oldest first
        self._running: list[Job] = []  # these belong to the engine, and the others wait
        self._changed = threading.Condition()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="engine", daemon=True)
        self._thread.start()

    def start(self) -> None:
        """Return once the default model is loaded."""
        model = self.model = self._load(self._config.model, **self._config.load)
        self.engine = model.engine.name
        self._parallel = self._config.limits.parallel or min(PARALLEL, model.sequences)
        self._model = ModelStatus(
            name=model.name,
            default=True,
            loaded=True,
            engine=self.engine,
            fingerprint=model.fingerprint,
            context=model.context,
            trained_context=model.packed.config["context"],
            quant=model.packed.quant,
            architecture=getattr(model.packed, "architecture", None),
            bytes=getattr(model.packed, "source_bytes", None),
            reasons=model.reasons,
            settings=model.settings,
        )
        self._state = "ready"
        self._tell_watchers()

    def drain(self) -> None:
        """Refuse new jobs."""
        self._state = "draining"
        self._tell_watchers()

    def status(self) -> Status:
        count, running = len(self._jobs), len(self._running)
        return Status(
            state=self._state,
            room=self._state == "ready" and count < self._parallel + self._queue_length,
            running=running,
            waiting=max(0, count - running),
            models=[self._model],
        )

    def watch(self, callback: Callable[[], None]) -> None:
        """Call back, on any thread, when the state or the room may have changed."""
        self._watchers.append(callback)

    def _tell_watchers(self) -> None:
        for callback in self._watchers:
            callback()

    def submit(self, job: Job) -> None:
        """Queue a job, or raise at once if it is wrong or there is no room. A refused job hears nothing."""
        if self._state == "loading":
            raise UnavailableError("the daemon is still loading its model; ask again shortly")
        if job.request.fingerprint not in (None, self.model.fingerprint):
            raise WrongModelError(f"the model here has the fingerprint {self.model.fingerprint}")
        options, model = job.request.options, self.model
        seed = secrets.randbits(48) if options.get("seed") is None else options["seed"]
        date = options.get("date") or datetime.now().isoformat(timespec="seconds")
        job.pinned = Pinned(model.name, self.engine, model.fingerprint, model.context, seed, date)
        # A conversation's prompt is known only once the turn before it is over.
        pieces = None if "conversation" in job.request.options else self._open(job)
        with self._changed:
            if self._closed or self._state == "draining":
                raise UnavailableError(_STOPPING)
            if len(self._jobs) >= self._parallel + self._queue_length:
                raise BusyError(f"the queue is full (limits.queue is {self._queue_length}); ask again later")
            self._jobs[job] = pieces
            self._changed.notify()
        self._tell_watchers()

    def cancel(self, job: Job) -> None:
        """End a waiting job now, or a running one after its current step. A finished one is left alone."""
        with self._changed:
            job.cancelled.set()
            if job not in self._jobs or job in self._running:
                return
            del self._jobs[job]
        usage = Usage(prompt_tokens=0, cached_tokens=0, completion_tokens=0)
        self._end(job, Piece("", [], "cancelled", usage, engine=self.engine))

    def perform(self, fields: dict[str, Any], scope: str = "") -> dict[str, Any]:
        """An action on a conversation. It must not overtake a turn that was asked for before it."""
        name = fields.get("conversation")
        if isinstance(name, str) and fields.get("action") not in actions.READING:
            with self._changed:
                live = [job for job in self._jobs if not job.cancelled.is_set()]
            if any(job.request.options.get("conversation") == scope + name for job in live):
                raise ConflictError(
                    f"the conversation {name!r} has a turn under way; wait for it, or cancel it"
                )
        return actions.perform(fields, scope)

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
                self._running = self._next()
            streams = {}
            for job in self._running[:]:
                try:
                    streams[job] = self._jobs[job] = self._jobs[job] or self._open(job)
                except EdgeError as error:
                    self._retire(job, error)
            failure = None
            try:
                if streams:
                    Stream.step(list(streams.values()))
            except Exception as error:
                failure = _for_client(error)
            for job, pieces in streams.items():
                if last := self._pass_on(job, pieces) or failure:
                    pieces.close()
                    self._retire(job, last)

    def _next(self) -> list[Job]:
        """The oldest jobs, but only one of each conversation."""
        firsts: dict[object, Job] = {}
        for job in self._jobs:
            firsts.setdefault(job.request.options.get("conversation", job), job)
        return list(firsts.values())[: self._parallel]

    def _open(self, job: Job) -> Stream:
        """This checks the options and tokenizes the prompt. Computing starts with the first step."""
        due = -math.inf

        def report(read: int, total: int) -> None:
            nonlocal due
            if read == total or time.monotonic() >= due:
                due = time.monotonic() + PROGRESS_INTERVAL
                self._tell(job, Progress(read, total))

        options: dict[str, Any] = (
            self._defaults | job.request.options | {"progress": report if job.request.progress else None}
        )
        assert job.pinned
        options |= {"seed": job.pinned.seed, "date": job.pinned.date, "sent": job.request.sent}
        options |= {"context": job.request.context, "truncate": job.request.truncate}
        try:
            return self.model.stream(job.request.prompt, cancel=job.cancelled, **options)
        except Exception as error:
            raise _for_client(error) from None

    def _retire(self, job: Job, last: Event) -> None:
        # The place is freed first, so that a client that asks again at once finds room.
        with self._changed:
            del self._jobs[job]
            self._running.remove(job)
        self._end(job, last)

    def _pass_on(self, job: Job, pieces: Stream) -> Event | None:
        """Tell what is ready, but return the last event."""
        try:
            for piece in pieces.ready():
                if piece.finish_reason:
                    return piece
                self._tell(job, piece)
        except Exception as error:
            return _for_client(error)
        return None

    def _end(self, job: Job, last: Event) -> None:
        if self._closed and isinstance(last, Piece) and last.finish_reason == "cancelled":
            last = UnavailableError(_STOPPING)
        self._tell(job, last)
        self._tell_watchers()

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
