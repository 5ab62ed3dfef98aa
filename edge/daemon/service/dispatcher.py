"""The service's state machine: sends the worker commands, and handles its reports and crashes.

It has no threads and does no I/O. `Service` calls it with its lock held.
"""

import itertools
import logging
import math
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

from edge.daemon.config import Config
from edge.daemon.requests import Event, Job, Pinned, Progress
from edge.daemon.service.catalogue import Catalogue, ServedModel
from edge.daemon.service.job_queue import JobQueue, QueuedJob
from edge.daemon.service.metrics import Metrics
from edge.daemon.worker import messages as m
from edge.errors import EdgeError, ModelError
from edge.protocol.errors import CrashError, UnavailableError, WrongModelError
from edge.protocol.reply import Piece, Usage

log = logging.getLogger(__name__)

PARALLEL = 4  # default number of concurrent replies; four rows in a step cost little more than one
SLOW_OPEN = 1 << 16  # bytes; a larger request takes long enough to tokenize that others shouldn't wait
STREAM_INTERVAL, WHOLE_INTERVAL = 0.05, 0.25  # seconds for which the worker buffers a reply's pieces
ISOLATE_AFTER = 2  # after this many crashes a job runs alone, so that another is known to be its fault
RETRY = 10.0  # seconds between attempts to load a default model that has failed


@dataclass
class PendingConfig:
    """A new config. It takes effect once its default model has loaded and accepted its options."""

    config: Config
    models: list[ServedModel]
    options: dict[str, dict[str, Any]]
    outcome: Future[None] = field(default_factory=Future)


class Dispatcher:
    def __init__(self, config: Config, catalogue: Catalogue) -> None:
        self.config, self.catalogue = config, catalogue
        self.jobs = JobQueue()
        self.metrics = Metrics()
        self.pending: PendingConfig | None = None
        self.unready: str | None = "the daemon is still loading its model"  # why jobs are refused
        self.in_flight: m.ModelCommand | None = None
        self.gpu = True
        self.step_down = 0
        self.events: list[tuple[Job, Event]] = []  # for the caller to deliver, in order
        self.checked: list[Job] = []  # likewise, for their `on_checked`
        self._keeps_warm = True  # loads the default when nothing is loaded; off after a client's unload
        self._retry_at = math.inf  # no retries until a first config has taken effect
        self._numbers = itertools.count()
        self._open: dict[int, QueuedJob] = {}  # the jobs that the worker knows, by their numbers
        self._commands: list[m.Command] = []

    @property
    def parallel(self) -> int:
        if given := self.config.limits.parallel:
            return given
        models = self.catalogue.configured + [each for each in self.catalogue.pulled if each.loaded]
        places = 0
        for model in models:  # this runs at every event, and each capacity sums over all models: stop early
            if (places := places + self.catalogue.capacity(model)) >= PARALLEL:
                break
        return min(PARALLEL, places)

    def places(self, encodes: bool) -> int:
        """Requests to encoders hold no KV cache, so they have places of their own and never take a chat's."""
        return PARALLEL if encodes else self.parallel

    def is_full(self, encodes: bool = False) -> bool:
        count = sum(entry.encodes == encodes for entry in self.jobs)
        return count >= self.places(encodes) + self.config.limits.queue

    def fill(self, counts: Callable[[QueuedJob], bool] = lambda entry: True) -> None:
        self.jobs.fill(self.places(False), lambda entry: not entry.encodes and counts(entry))
        self.jobs.fill(self.places(True), lambda entry: entry.encodes and counts(entry))

    def is_open(self, number: int) -> bool:
        return number in self._open

    def advance(self, now: float, send: Callable[[m.Command], None] | None) -> None:
        """Cancel, load and start whatever can be now. `send` is None while there is no worker."""
        self._cancel(now)
        before = None
        while before != len(self.jobs):  # repeat, since a refused job frees a place for the next
            before = len(self.jobs)
            self.fill()
            if send:
                self._work(now)
        # A load can take an hour, so let the jobs of loaded models use the places of those that wait for it.
        if send and self.in_flight:
            self.fill(lambda entry: entry.model.serves(entry.job.request.context))
            self._work(now)
        commands, self._commands = self._commands, []
        if send:
            for command in commands:
                send(command)

    def end(self, entry: QueuedJob, last: Piece | EdgeError, now: float) -> None:
        if isinstance(last, Piece) and (own := entry.job.request.warnings):
            last = replace(last, warnings=own + last.warnings)
        self.metrics.record(entry, last, now, self.config.log_requests)
        self._withdraw(entry)
        self.jobs.remove(entry)
        self.events.append((entry.job, last))

    def receive(self, report: m.Report, now: float) -> None:
        match report:
            case m.Output(number, event) if entry := self._open.get(number):
                self._on_output(entry, event, now)
            case m.Opened(number) if entry := self._open.get(number):
                entry.opening = None
                self.checked.append(entry.job)
            case m.Heartbeat(models, level):
                self.step_down = level
                for model in self.catalogue.loaded():
                    model.about = models.get(model.number, model.about)
            case m.Measured() | m.Loaded() | m.Checked() | m.Failed():
                self._on_model_report(self.catalogue[report.model_id], report, now)

    def worker_died(self, how: str, now: float) -> None:
        """The job that caused a crash is unknown, so count it against every job that was running."""
        opening = [entry for entry in self._open.values() if entry.opening is not None]
        blamed = [entry for entry in self._open.values() if entry.started is not None] + opening[:1]
        in_flight, self.in_flight, self.step_down = self.in_flight, None, 0
        self._open.clear()
        for entry in self.jobs:
            entry.reset_worker_state()
            entry.crashes += entry in blamed
        for model in self.catalogue.loaded():
            model.loaded = False
        loading = self.catalogue[in_flight.model_id] if in_flight else None
        if loading:
            loading.crashes += 1
        self._give_up(how, loading, now)
        self._commands.clear()

    def abort(self, error: EdgeError, now: float) -> None:
        for entry in self.jobs:
            self.end(entry, error, now)
        if self.pending:
            self._settle_pending(error)

    def reset_crashes(self) -> None:
        """Clear the crash counts, because the GPU is now taken to have been the cause."""
        for each in (*self.jobs, *self.catalogue.current, *(self.pending.models if self.pending else ())):
            each.crashes = 0

    def _give_up(self, how: str, model: ServedModel | None, now: float) -> None:
        times = f"{ISOLATE_AFTER + 1} times in a row; the last time it {how}"
        for entry in self.jobs:
            if entry.crashes > ISOLATE_AFTER:
                self.end(entry, CrashError(f"the engine failed on this request {times}"), now)
        if model and model.crashes > ISOLATE_AFTER:
            self._fail(model, ModelError(f"the engine failed while loading {model.name} {times}"), now)

    def _cancel(self, now: float) -> None:
        for entry in self.jobs:
            if not entry.job.cancelled.is_set() or entry.cancelling:
                continue
            if entry.started is not None and entry.number is not None:
                entry.cancelling = True
                self._commands.append(m.Cancel(entry.number))
            else:
                about = entry.model.about or self.catalogue.default.about
                usage = Usage(prompt_tokens=0, cached_tokens=0, completion_tokens=len(entry.sent_tokens))
                engine = about.engine if about else None
                self.end(entry, Piece("", [], "cancelled", usage, engine=engine), now)

    def unload_unwanted(self) -> None:
        """Unload the idle models that are no longer served, or that a client asked to have unloaded."""
        in_use = [entry.model for entry in self.jobs] + (self.pending.models if self.pending else [])
        in_use += [self.catalogue[self.in_flight.model_id]] if self.in_flight else []
        for model in self.catalogue.retire(in_use):
            self._unload(model)
        for model in self.catalogue.current:
            if model.expires and model not in in_use:
                self._unload(model)
                model.expires, self._keeps_warm = False, False

    def _work(self, now: float) -> None:
        self.unload_unwanted()
        if suspect := next((entry for entry in self.jobs if entry.crashes >= ISOLATE_AFTER), None):
            for other in list(self._open.values()):
                if other is not suspect:
                    self._withdraw(other)
            self._run(suspect, now)
            return
        if self._advance_pending(now):
            for entry in self.jobs.running[:]:
                if not self._run(entry, now):
                    break  # later jobs would hold the memory that this one is waiting for
        for entry in self.jobs:
            # Open waiting jobs early, so that a bad request is refused at once. A conversation's turn can't
            # be opened yet, since its prompt depends on the turns before it.
            waits = entry.number is None and entry.conversation is None
            if waits and entry.model.serves(entry.job.request.context):
                self._open_job(entry, now)
        missing = self.unready or (self._keeps_warm and not self.catalogue.loaded())
        if missing and not self.pending and now >= self._retry_at:
            self._prepare(self.catalogue.default, None, now)

    def _advance_pending(self, now: float) -> bool:
        """Load and check a pending config's default model. Returns False while that waits for memory."""
        if self.pending is None or self.in_flight:
            return True
        model = self.pending.models[0]
        if not model.loaded:
            return self._prepare(model, None, now)
        self._issue(m.Check(model.number, self.pending.options))
        return True

    def _run(self, entry: QueuedJob, now: float) -> bool:
        """Start a job, or load its model. Returns False if other jobs must end first, to free memory."""
        model, context = entry.model, entry.job.request.context
        if entry.started is not None or entry not in self.jobs:
            return True
        if not model.serves(context):
            return self._prepare(model, context, now)
        started = [each for each in self._open.values() if each.started is not None]
        running = [each.model for each in started if each.encodes == entry.encodes]
        unbounded = entry.encodes or self.config.limits.parallel
        fits = unbounded or running.count(model) < self.catalogue.capacity(model)
        if fits and len(running) < self.places(entry.encodes):
            if entry.number is None:
                self._open_job(entry, now)
            if entry.number is not None:
                entry.started = model.used = now
                self._commands.append(m.Start(entry.number))
        return True

    def _prepare(self, model: ServedModel, context: int | None, now: float) -> bool:
        """Send the next command towards loading a model. Returns False if jobs must end first."""
        if self.in_flight:
            return True
        if model.size is None and (model.spec.sharers or self.catalogue.loaded()):
            self._issue(
                m.Measure(model.number, model.spec.source, model.keywords(self.gpu), model.spec.budget)
            )
            return True
        grown, memory = model.grown, model.memory
        if model.size and (wanted := model.context_for(context)) > (grown or model.size.context):
            grown, memory = wanted, memory + model.size.per_token * (wanted - (grown or model.size.context))
        leaving = self.catalogue.evictions_for(model, memory, self._busy())
        if leaving is None:
            return False
        for each in leaving:
            self._unload(each)
        model.grown, spec = grown, model.spec
        budget = spec.budget if spec.sharers else None
        self._issue(m.Load(model.number, spec.source, model.keywords(self.gpu), spec.step_down, budget))
        return True

    def _busy(self) -> list[ServedModel]:
        return [entry.model for entry in self._open.values() if entry.started is not None]

    def _issue(self, command: m.ModelCommand) -> None:
        self.in_flight = command
        self._commands.append(command)

    def _unload(self, model: ServedModel) -> None:
        for entry in list(self._open.values()):
            if entry.model is model:
                self._withdraw(entry)
        if model.loaded:
            log.info("unloading %s", model.name)
            self._commands.append(m.Unload(model.number))
        model.loaded, model.grown = False, 0

    def _open_job(self, entry: QueuedJob, now: float) -> None:
        job, model, request = entry.job, entry.model, entry.job.request
        assert model.about and model.about.engine and model.about.fingerprint
        engine, fingerprint = model.about.engine, model.about.fingerprint
        if request.fingerprint not in (None, fingerprint):
            self.end(entry, WrongModelError(f"{model.name} has the fingerprint {fingerprint} here"), now)
            return
        if job.pinned and entry.sent_tokens and job.pinned.fingerprint != fingerprint:
            self.end(entry, UnavailableError("the engine restarted with a changed model; ask again"), now)
            return
        context = model.context_for(request.context)
        job.pinned = Pinned(
            model.name, engine, fingerprint, context, entry.seed, entry.date, entry.reasoning, entry.focus
        )
        entry.number, entry.opening = next(self._numbers), now
        self._open[entry.number] = entry
        options = {"seed": entry.seed, "date": entry.date, "context": context, "truncate": request.truncate}
        options["sent"] = [*request.sent, *entry.sent_tokens]
        interval = STREAM_INTERVAL if request.stream else WHOLE_INTERVAL
        progress = request.progress and not entry.sent_tokens
        decodes = entry.image_bytes or (model.about.sees and entry.conversation is not None)
        slow = bool(decodes) or len(entry.request) > SLOW_OPEN
        command = m.Open(
            entry.number, model.number, entry.request, options, progress, interval, request.encodes, slow
        )
        self._commands.append(command)

    def _withdraw(self, entry: QueuedJob) -> None:
        if entry.number is not None:
            del self._open[entry.number]
            self._commands.append(m.Cancel(entry.number))
        entry.reset_worker_state()

    def _on_output(self, entry: QueuedJob, event: Event, now: float) -> None:
        if isinstance(event, EdgeError) or (isinstance(event, Piece) and event.finish_reason):
            assert entry.number is not None
            del self._open[entry.number]
            entry.number, entry.model.used = None, now
            self.end(entry, event, now)
            return
        if not isinstance(event, Progress):
            if not entry.sent_tokens and not entry.job.request.sent:
                entry.first_token = now
            entry.sent_tokens += event.tokens
            entry.crashes = 0
        self.events.append((entry.job, event))

    def _on_model_report(
        self, model: ServedModel, report: m.Measured | m.Loaded | m.Checked | m.Failed, now: float
    ) -> None:
        in_flight, self.in_flight = self.in_flight, None
        if isinstance(report, m.Failed) and isinstance(in_flight, m.Check):
            self._settle_pending(report.error)
        elif isinstance(report, m.Failed):
            self._fail(model, report.error, now)
        elif isinstance(report, m.Checked):
            self._settle_pending(None)
        elif isinstance(report, m.Measured):
            model.size = report.size
            if model.spec.sharers and (error := model.over_budget()):
                model.size = None
                self._fail(model, error, now)
        else:
            model.set_loaded(report)
            model.used = now
            # Their sizes are known only now, but they take no memory before an image or a reply.
            if report.size.tower or report.size.copies:
                for other in self.catalogue.room_for(model, model.memory, self._busy())[0]:
                    self._unload(other)
            if not (self.pending and model is self.pending.models[0]):
                log.info("loaded %s, with a context of %d tokens", model.name, report.about.context)
                if model is self.catalogue.default:
                    self.unready, self._keeps_warm = None, True

    def _settle_pending(self, error: EdgeError | None) -> None:
        pending, self.pending = self.pending, None
        assert pending
        if error:
            pending.outcome.set_exception(error)
        else:
            self.config, self.catalogue.configured = pending.config, pending.models
            self.unready, self._retry_at, self._keeps_warm = None, 0.0, True
            pending.outcome.set_result(None)

    def _fail(self, model: ServedModel, error: EdgeError, now: float) -> None:
        """End the jobs of a model that failed to load, or only those that needed an enlarged context."""
        grown, model.grown, model.crashes = model.grown, 0, 0
        for entry in self.jobs:
            larger = model.size and model.context_for(entry.job.request.context) > model.size.context
            if entry.model is model and (larger or not grown):
                self.end(entry, error, now)
        if self.pending and model is self.pending.models[0]:
            self._settle_pending(error)
            return
        log.error("%s can't be loaded: %s", model.name, error)
        if model is self.catalogue.default and not grown:
            self.unready, self._retry_at = f"the daemon can't load its model: {error}", now + RETRY
