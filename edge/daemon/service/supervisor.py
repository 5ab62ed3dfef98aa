"""Keeps a worker running: detects a crash or a hang, and starts a new one."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager

from edge.daemon.service.dispatcher import Dispatcher
from edge.daemon.service.process import Spawn, WorkerProcess
from edge.daemon.worker import messages as m

log = logging.getLogger(__name__)

IDLE_HANG = 15.0  # seconds; a worker that has CPU work but uses no CPU for this long has hung
GPU_CRASHES, GPU_CRASH_WINDOW = 2, 3600.0  # this many crashes in this many seconds disable the GPU
LONGEST_PAUSE = 10.0  # the longest back-off before a restart, in seconds
GRACE = 10.0  # seconds for the worker to end its step and write its caches


class Supervisor:
    """Call it from one thread, without holding `lock`, which guards the dispatcher."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        lock: AbstractContextManager[object],
        spawn: Spawn,
        receive: Callable[[WorkerProcess, m.Report | None], None],
    ) -> None:
        self.worker: WorkerProcess | None = None
        self.progress = time.monotonic()  # when the engine last made progress, or was idle
        self._dispatcher, self._lock, self._spawn, self._receive = dispatcher, lock, spawn, receive
        self._stepped = self._busy_since = self._born = self._start_at = self._polled = 0.0
        self._pause = 0.0
        self._gpu_crashes: list[float] = []

    def note(self, report: m.Report, now: float) -> None:
        if isinstance(report, m.Heartbeat):
            self._stepped = self.progress = now
        elif isinstance(report, m.Loaded):
            self.progress = now

    def poll(self, now: float) -> None:
        if self.worker is None:
            if now >= self._start_at:
                self._start(now)
        elif now >= self._polled + self.interval / 2:
            self._polled = now
            if hang := self._detect_hang(self.worker, now):
                self.replace_worker(hang)

    @property
    def interval(self) -> float:
        """Seconds between calls of `poll`."""
        if self.worker is None:
            return max(0.0, self._start_at - time.monotonic())
        return min(1.0, self._dispatcher.config.limits.hang_seconds / 4)

    def replace_worker(self, hang: str | None = None, crashed: bool = True) -> None:
        assert self.worker
        worker, self.worker, dispatcher = self.worker, None, self._dispatcher
        how = worker.end(0 if hang else 2)
        how, now = hang or how, time.monotonic()
        # Restart at once the first time, and back off exponentially while workers keep dying within a minute.
        self._pause = 0.0 if now > self._born + 60 else self._pause
        self._start_at, self._pause = now + self._pause, min(LONGEST_PAUSE, max(0.1, 2 * self._pause))
        log.error("the worker %s; starting another", how)
        with self._lock:
            dispatcher.metrics.restarts += 1
            if crashed and dispatcher.gpu and self._may_use_gpu():
                self._gpu_crashes = [*(at for at in self._gpu_crashes if at > now - GPU_CRASH_WINDOW), now]
                if len(self._gpu_crashes) >= GPU_CRASHES:
                    log.error("a GPU driver may be the cause, so the CPU does all the work until a reload")
                    dispatcher.gpu, self._gpu_crashes = False, []
                    dispatcher.reset_crashes()
            dispatcher.worker_died(how, now)

    def close(self) -> None:
        if self.worker:
            worker, self.worker = self.worker, None
            worker.end(GRACE)

    def _start(self, now: float) -> None:
        try:
            self.worker = WorkerProcess(self._spawn, self._receive)
        except OSError as error:
            log.error("the worker can't be started: %s", error.strerror)
            self._start_at = now + LONGEST_PAUSE
        self._born = self._stepped = self._busy_since = now

    def _may_use_gpu(self) -> bool:
        catalogue, in_flight = self._dispatcher.catalogue, self._dispatcher.in_flight
        loading = isinstance(in_flight, m.Load) and catalogue[in_flight.model_id].may_use_gpu
        return loading or any(model.may_use_gpu for model in catalogue.loaded())

    def _detect_hang(self, worker: WorkerProcess, now: float) -> str | None:
        with self._lock:
            dispatcher = self._dispatcher
            started = [entry.started for entry in dispatcher.jobs if entry.started is not None]
            opening = [entry.opening for entry in dispatcher.jobs if entry.opening is not None]
            in_flight, patience = dispatcher.in_flight, dispatcher.config.limits.hang_seconds
            waits = in_flight is not None or self._may_use_gpu()  # may wait on a network or GPU
            if not (started or opening or in_flight):
                self._busy_since = now
                self.progress = self.progress if dispatcher.unready else now
                return None
        # Opening a job and each engine step have a deadline. A load has none, since packing can take an hour.
        awaited = [*opening, *([max(self._stepped, min(started))] if started else [])]
        if awaited and now > min(awaited) + patience:
            return f"made no progress for {patience:g} s (limits.hang_seconds)"
        active = worker.last_active()
        if in_flight and not awaited:
            self.progress = max(self.progress, active)
        limit = patience if waits else min(patience, IDLE_HANG)
        return f"hung, using no CPU for {limit:g} s" if now > max(active, self._busy_since) + limit else None
