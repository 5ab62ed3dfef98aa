"""A fair, bounded queue in front of a supervised worker. It knows no transport."""

import logging
import pickle
import queue
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any

from edge.board.thermal import Thermometer
from edge.daemon.config import Config
from edge.daemon.requests import Job, Request
from edge.daemon.service.catalogue import Catalogue, ModelSpec, ServedModel, pulled_specs, specs_of
from edge.daemon.service.dispatcher import Dispatcher, PendingConfig
from edge.daemon.service.job_queue import QueuedJob
from edge.daemon.service.process import Spawn, WorkerProcess, spawn
from edge.daemon.service.rate_limit import RateLimiter
from edge.daemon.service.supervisor import Supervisor
from edge.daemon.worker.messages import Output, Report
from edge.errors import ConflictError, EdgeError, NotFoundError, RequestError
from edge.generation.conversations import management
from edge.generation.prefix_cache.write_budget import Spent
from edge.protocol.errors import BusyError, UnavailableError
from edge.protocol.status import ModelStatus, State, Status
from edge.store import pulled
from edge.store.folders import prefixes_dir

log = logging.getLogger(__name__)

_STOPPING = "the daemon is stopping"
_LONGEST_NAME = 4096
_QUEUED_IMAGES = 4  # the queue's images may take this many times `limits.image_bytes`
_READING_INTERVAL = 2.0  # seconds between readings of the temperature and the write budget


class Service:
    """Thread-safe. Listeners and watchers run on the service's own thread, and may call back into it."""

    def __init__(self, config: Config, spawn: Spawn = spawn) -> None:
        self._lock = threading.Lock()  # held only briefly, and never during a callback
        self._scanning = threading.Lock()  # so that an older scan can't overwrite a newer one
        self._inbox: queue.SimpleQueue[tuple[WorkerProcess, Report | None] | None] = queue.SimpleQueue()
        self._dispatcher = Dispatcher(config, Catalogue(specs_of(config)))
        self._supervisor = Supervisor(
            self._dispatcher, self._lock, spawn, lambda *both: self._inbox.put(both)
        )
        self._rate_limiter = RateLimiter()
        self._watchers: list[Callable[[], None]] = []
        self._seen: object = None  # the state when the watchers were last called
        self._thermometer = Thermometer()
        self._temperature: float | None = None
        self._spent = Spent(1)
        self._measured = -_READING_INTERVAL
        self._draining = self._closed = False
        self._restart: tuple[str, Callable[[], None]] | None = None
        self._thread = threading.Thread(target=self._work, name="service", daemon=True)

    def start(self) -> None:
        """Return once the default model is loaded and warm, or raise the reason why it can't be."""
        self.reload(self._dispatcher.config)

    def reload(self, config: Config) -> None:
        """Take another config once its default model is warm, or raise and keep the old one.

        Jobs that were accepted end on the model that they were accepted for.
        """
        specs, dispatcher = specs_of(config), self._dispatcher
        with self._lock:
            models = dispatcher.catalogue.models_for(specs, renew=not dispatcher.gpu)
            pending = dispatcher.pending = PendingConfig(config, models, config.mqtt.plain_text_options())
            dispatcher.gpu = True
        if self._thread.ident is None:
            self._thread.start()
        self._inbox.put(None)
        pending.outcome.result()
        self.rescan()

    @property
    def config(self) -> Config:
        return self._dispatcher.config

    def rescan(self) -> list[tuple[ModelSpec, ModelStatus]]:
        """Look on disk for models that were pulled or removed. Returns all that are served."""
        catalogue = self._dispatcher.catalogue
        with self._scanning:
            specs = pulled_specs(self.config, catalogue.default.spec)
            with self._lock:
                catalogue.set_pulled(specs)
        self._inbox.put(None)
        return self.models()

    def models(self) -> list[tuple[ModelSpec, ModelStatus]]:
        with self._lock:
            return [self._described(model) for model in self._dispatcher.catalogue.current]

    def find(self, name: str) -> tuple[ModelSpec, ModelStatus]:
        """The model of this name, which never means the default. It may read the disk."""
        model = self._named(name)
        with self._lock:
            if model is None:
                raise self._unknown(name)
            return self._described(model)

    def unload(self, name: str | None, client: str) -> str:
        """Unload a model now, or else once its requests have ended. Returns its own name."""
        model = self._model_for(name, client)
        with self._lock:
            model.expires = True
            self._dispatcher.unload_unwanted()
        self._inbox.put(None)
        return model.name

    def submit(self, job: Job) -> None:
        """Queue a job, or raise at once if there is no room for it. A refused job's listener is not called.

        A job with a bad prompt or option gets its error from the worker, without waiting for its turn.
        """
        try:
            self._admit(job)
        except EdgeError as error:
            with self._lock:
                self._dispatcher.metrics.outcomes[error.code] += 1
            raise
        self._inbox.put(None)

    def cancel(self, job: Job) -> None:
        """End a waiting job now, or a running one after its current step. A finished one is left alone."""
        job.cancelled.set()
        self._inbox.put(None)

    def perform(self, fields: dict[str, Any], client: str, scope: str = "") -> dict[str, Any]:
        """Run an action on a conversation. One that changes it is refused while a turn is in the queue."""
        with self._lock:
            limits = self._dispatcher.config.limits
            self._rate_limiter.take(client, limits.rate, limits.burst, time.monotonic())
        name = fields.get("conversation")
        if isinstance(name, str) and fields.get("action") not in management.READ_ONLY:
            with self._lock:
                live = [entry for entry in self._dispatcher.jobs if not entry.job.cancelled.is_set()]
            if any(entry.conversation == scope + name for entry in live):
                raise ConflictError(
                    f"the conversation {name!r} has a turn under way; wait for it, or cancel it"
                )
        return management.perform(fields, scope)

    def status(self) -> Status:
        dispatcher, worker = self._dispatcher, self._supervisor.worker
        if time.monotonic() > self._measured + _READING_INTERVAL:
            self._measured = time.monotonic()
            self._temperature = heat.celsius if (heat := self._thermometer.read()) else None
            self._spent = Spent.read(prefixes_dir())
        with self._lock:
            state, metrics, models = self._state(), dispatcher.metrics, dispatcher.catalogue.current
            running = len(dispatcher.jobs.running)
            described = [model.status(model is models[0]) for model in models]
            cap = max((each.settings or {}).get("disk_cache_mb", 0) for each in described) << 20
            return Status(
                state=state,
                room=state == "ready" and not dispatcher.is_full(),
                running=running,
                waiting=len(dispatcher.jobs) - running,
                models=described,
                prefill_speed=metrics.prefill_speed,
                decode_speed=metrics.decode_speed,
                temperature=self._temperature,
                step_down=dispatcher.step_down,
                gpu_disabled=not dispatcher.gpu,
                write_budget=self._spent.budget(cap) if cap else None,
                worker=worker.pid if worker else None,
                counters=metrics.counters(),
            )

    def watch(self, callback: Callable[[], None]) -> None:
        """Call `callback` whenever the state, the queue's length or the loaded models change."""
        self._watchers.append(callback)

    def is_alive(self) -> bool:
        """False once the engine has made no progress for longer than a restart of the worker should take."""
        with self._lock:
            patience = 2 * self._dispatcher.config.limits.hang_seconds
        return self._thread.is_alive() and time.monotonic() < self._supervisor.progress + patience

    def is_idle(self) -> bool:
        dispatcher = self._dispatcher
        with self._lock:
            return not (len(dispatcher.jobs) or dispatcher.in_flight or dispatcher.pending or self._restart)

    def restart_worker(self, why: str, between: Callable[[], None]) -> None:
        """Kill it, call `between`, and start another, which loads the models again and continues the jobs."""
        self._restart = why, between
        self._inbox.put(None)

    def drain(self) -> None:
        """Refuse new jobs, and go on with the others."""
        self._draining = True
        self._inbox.put(None)

    def close(self) -> None:
        """End every unfinished job with an error, and stop the worker."""
        with self._lock:
            self._draining = self._closed = True
        self._inbox.put(None)
        if self._thread.ident is not None:
            self._thread.join()

    def _state(self) -> State:
        return "draining" if self._draining else "loading" if self._dispatcher.unready else "ready"

    def _described(self, model: ServedModel) -> tuple[ModelSpec, ModelStatus]:
        return model.spec, model.status(model is self._dispatcher.catalogue.default)

    def _named(self, name: str) -> ServedModel | None:
        catalogue = self._dispatcher.catalogue
        if len(name) > _LONGEST_NAME:
            return None
        with self._lock:
            model = catalogue.named(name)
        if not self.config.serve_pulled or (model and (model.loaded or not model.spec.pulled)):
            return model
        # It may have been pulled since the last scan. Or it may be gone, and loading it would download it.
        found = pulled.find(name)
        if found or model:
            self.rescan()
        with self._lock:
            return catalogue.named(found.name if found else name)

    def _model_for(self, name: str | None, client: str, request: Request | None = None) -> ServedModel:
        default = self._dispatcher.catalogue.default
        if not name or self._dispatcher.unready:
            return default
        if model := self._named(name):
            return model
        if request and request.encodes and not (default.about and default.about.encodes):
            raise self._unknown(name)  # the default could only refuse it, for a reason that hides this one
        # A request with a fingerprint can't get another model's answer, whatever its name.
        if self.config.strict_models and not (request and request.fingerprint is not None):
            raise self._unknown(name)
        log.warning("%r asked for %a, which isn't here, so %s answers", client, name[:100], default.name)
        return default

    def _unknown(self, name: str) -> NotFoundError:
        names = ", ".join(model.name for model in self._dispatcher.catalogue.current)
        more = (
            "pull it first"
            if self.config.serve_pulled
            else "`models` or `serve_pulled` in its config adds more"
        )
        return NotFoundError(f"there is no model {name[:100]!r}; this daemon serves {names}; {more}")

    def _admit(self, job: Job) -> None:
        dispatcher, request, now = self._dispatcher, job.request, time.monotonic()
        with self._lock:
            limits = dispatcher.config.limits
            if self._draining:
                raise UnavailableError(_STOPPING)
            if dispatcher.unready:
                raise UnavailableError(f"{dispatcher.unready}; ask again shortly")
            self._rate_limiter.take(job.client, limits.rate, limits.burst, now)
        while not self._enqueue(job, self._model_for(request.model, job.client, request), now):
            log.debug("a reload replaced the request's model")

    def _enqueue(self, job: Job, model: ServedModel, now: float) -> bool:
        """Returns False if the model is no longer served."""
        dispatcher, request = self._dispatcher, job.request
        defaults = dispatcher.config.defaults_for(model.spec.name)
        options = defaults | request.options
        if options["max_tokens"] is None:
            options["max_tokens"] = defaults["max_tokens"]
        seed, date = options.pop("seed", None), options.pop("date", None)
        seed = (
            secrets.randbits(48) if seed is None else seed + request.variant
        )  # 48 bits are exact in any JSON
        date = datetime.now().isoformat(timespec="seconds") if date is None else date
        if request.context is not None and request.context < 1:
            raise RequestError(f"the context must be at least 1, not {request.context}")
        try:
            payload = pickle.dumps((request.prompt, options))
        except RecursionError:
            raise RequestError("the request is nested too deeply") from None
        pinned = seed, date, options["reasoning"], options["focus"]
        entry = QueuedJob(job, model, payload, *pinned, options.get("conversation"), now, request.image_bytes)
        with self._lock:
            if self._draining:
                raise UnavailableError(_STOPPING)
            if model not in dispatcher.catalogue.current:
                return False
            self._make_room(entry, now)
            job.model, model.expires = model.name, request.unload
            dispatcher.jobs.add(entry)
            dispatcher.fill()
        return True

    def _make_room(self, entry: QueuedJob, now: float) -> None:
        dispatcher, limits = self._dispatcher, self.config.limits
        held, most = sum(each.image_bytes for each in dispatcher.jobs), _QUEUED_IMAGES * limits.image_bytes
        if held and entry.image_bytes and held + entry.image_bytes > most:
            raise BusyError(
                f"the queue has no room for more than {most} bytes of images"
                f" ({_QUEUED_IMAGES} times limits.image_bytes); ask again later"
            )
        if dispatcher.is_full(entry.encodes):
            full = BusyError(f"the queue is full (limits.queue is {limits.queue}); ask again later")
            if (other := dispatcher.jobs.evictable_for(entry.job.client, entry.encodes)) is None:
                raise full
            dispatcher.end(other, full, now)

    def _work(self) -> None:
        dispatcher, supervisor = self._dispatcher, self._supervisor
        try:
            while not self._closed:
                if restart := self._restart:
                    if supervisor.worker:
                        supervisor.replace_worker(restart[0], crashed=False)
                    restart[1]()
                supervisor.poll(time.monotonic())
                send = supervisor.worker.send if supervisor.worker else None
                with self._lock:
                    dispatcher.advance(time.monotonic(), send)
                    self._restart = None if self._restart is restart else self._restart
                self._deliver()
                with suppress(queue.Empty):
                    self._take(self._inbox.get(timeout=supervisor.interval))
        except Exception:
            log.exception("the service failed")
        finally:
            with self._lock:
                self._draining = True
                dispatcher.abort(UnavailableError(_STOPPING), time.monotonic())
            self._deliver()
            supervisor.close()

    def _take(self, item: tuple[WorkerProcess, Report | None] | None) -> None:
        if item is None or item[0] is not self._supervisor.worker:
            return
        if (report := item[1]) is None:
            self._supervisor.replace_worker()
            return
        if isinstance(report, Output) and report.turn and self._dispatcher.is_open(report.number):
            try:
                report.turn.save(self.config.limits.conversation_messages)
            except EdgeError as error:
                report = Output(report.number, error)
        self._supervisor.note(report, time.monotonic())
        with self._lock:
            self._dispatcher.receive(report, time.monotonic())

    def _deliver(self) -> None:
        with self._lock:
            events, self._dispatcher.events = self._dispatcher.events, []
            checked, self._dispatcher.checked = self._dispatcher.checked, []
            seen = (
                self._state(),
                self._dispatcher.is_full(),
                len(self._dispatcher.jobs),
                self._dispatcher.catalogue.loaded(),
                self._dispatcher.catalogue.pulled,
            )
        for job in checked:
            if job.on_checked:
                job.on_checked()
        for job, event in events:
            try:
                job.listener(event)
            except Exception:
                log.exception("a reply could not be sent")
                self.cancel(job)
        if seen != self._seen:
            self._seen = seen
            for callback in self._watchers:
                try:
                    callback()
                except Exception:
                    log.exception("a change of state could not be announced")
