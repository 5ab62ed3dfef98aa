"""Starts the daemon's parts in order, reloads them on SIGHUP, and stops them in reverse."""

import logging
import os
import queue
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from types import FrameType

from edge.board.detect import Board, detect
from edge.config.schema import PHASES
from edge.daemon.config import Config
from edge.daemon.http import access
from edge.daemon.http.listeners import tcp_listener, unix_listener
from edge.daemon.http.server import HttpServer
from edge.daemon.idle_check import IdleCheck
from edge.daemon.mqtt.frontend import MqttFrontend
from edge.daemon.service import process
from edge.daemon.service.service import Service
from edge.daemon.systemd import notify as systemd
from edge.errors import EdgeError
from edge.protocol.addresses import socket_path
from edge.protocol.errors import InternalError

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class _Stop(BaseException):
    def __init__(self, number: int) -> None:
        self.number = number


def serve(config: Config, reread: Callable[[], Config] | None = None) -> None:
    """Run on the main thread until SIGTERM or SIGINT. `reread` gives the config to take on SIGHUP."""
    notifier = systemd.Notifier()
    hangups: queue.SimpleQueue[None] = queue.SimpleQueue()  # unlike a lock, it is safe in a signal handler
    signal.signal(signal.SIGHUP, lambda *_: hangups.put(None))
    with suppress(_Stop), ExitStack() as stack:
        stack.enter_context(_stopping_on_signals())
        daemon = _Daemon(stack, config, notifier)
        try:
            while daemon.is_running():
                with suppress(queue.Empty):
                    hangups.get(timeout=5)
                    daemon.reload(reread or (lambda: config))
            raise InternalError("the service has failed; the log has the details")
        except _Stop as stop:
            notifier.send(stopping=1, status="stopping")
            if stop.number == signal.SIGTERM:
                daemon.drain()
    log.info("stopped")


class _Daemon:
    """The constructor starts everything and returns when it is ready. Closing `stack` stops it."""

    def __init__(self, stack: ExitStack, config: Config, notifier: systemd.Notifier) -> None:
        self._config, self._notifier = config, notifier
        self._mqtt: MqttFrontend | None = None
        access.check(config)  # before any port is opened
        notifier.send(status="loading the model")
        # Sockets come first: a taken one is reported before a long download, and /health can say "loading".
        passed = [stack.enter_context(each) for each in systemd.passed_sockets()]
        listeners, self._path = _listen(stack, config, passed)
        for cause in cpu_limits(detect()):
            log.info("%s", cause)
        service = self._service = Service(config, process.spawn)
        stack.enter_context(notifier.feeding_watchdog(service.is_alive))
        self._http = stack.enter_context(closing(HttpServer(listeners, config, service, held=passed)))
        stack.callback(self._close_mqtt)
        stack.callback(service.close)  # runs before MQTT closes, so clients hear that their jobs ended
        self._mqtt = MqttFrontend(service, config, self._path) if config.mqtt.url else None
        self._http.set_starting(True)  # a broker discards requests until the daemon has subscribed
        idle_check = stack.enter_context(closing(IdleCheck(service)))
        service.start()
        idle_check.start()
        if self._mqtt:
            self._mqtt.start()
        self._http.set_starting(False)
        self._http.release()  # only now, so that the client that triggered socket activation gets no 503
        self._announce("ready")

    def is_running(self) -> bool:
        return self._service.status().state != "draining"

    def reload(self, reread: Callable[[], Config]) -> None:
        self._notifier.send(reloading=1, monotonic_usec=time.monotonic_ns() // 1000, status="reloading")
        old = self._config
        try:
            config = reread()
            access.check(config)
            config.mqtt.check_files()
            self._http.reload(config)
            try:
                self._service.reload(config)
            except EdgeError:
                self._http.reload(old)
                raise
            self._config = config
            self._reload_mqtt(config)
        except EdgeError as error:
            kept = "the old config stays" if self._config is old else "MQTT keeps its old settings"
            log.error("the reload failed, and %s: %s", kept, error)
            self._notifier.send(ready=1, status=f"the reload failed: {error}")
            return
        if (config.socket, config.http) != (old.socket, old.http):
            log.warning("a change to `socket` or `http` takes effect only at a restart")
        self._announce("reloaded")

    def drain(self) -> None:
        """Refuse new jobs, and wait up to `limits.drain_seconds` for the accepted ones to finish."""
        if self._mqtt:
            self._mqtt.drain()
        self._service.drain()
        seconds = self._config.limits.drain_seconds
        deadline = time.monotonic() + seconds
        if count := self._unfinished():
            log.info("stopping once %d requests have ended, or in %g s", count, seconds)
            self._notifier.send(extend_timeout_usec=int((seconds + 30) * 1e6))
        while self._unfinished() and time.monotonic() < deadline:
            time.sleep(0.05)

    def _unfinished(self) -> int:
        status = self._service.status()
        return status.running + status.waiting

    def _reload_mqtt(self, config: Config) -> None:
        if not config.mqtt.url:
            self._close_mqtt()
        elif self._mqtt:
            self._mqtt.reload(config)
        else:
            self._mqtt = MqttFrontend(self._service, config, self._path)
            self._mqtt.start()

    def _close_mqtt(self) -> None:
        if self._mqtt:
            mqtt, self._mqtt = self._mqtt, None
            mqtt.close()

    def _announce(self, word: str) -> None:
        model = self._service.status().default
        assert model.settings
        threads = ", ".join(f"{phase} {model.settings[phase]['threads']}" for phase in PHASES)
        about = f"{model.name}, with a context of {model.context} tokens"
        about += f"; engine: {model.engine}; threads: {threads}"
        log.info("%s: %s", word, about)
        self._notifier.send(ready=1, status=about)


def cpu_limits(board: Board) -> list[str]:
    """What keeps the daemon from having a thread on each of the board's fast cores."""
    causes = []
    if set(board.cores) - set(board.allowed):
        allowed = ", ".join(map(str, board.allowed))
        causes.append(f"the affinity mask allows {len(board.allowed)} of {len(board.cores)} CPUs: {allowed}")
    if (threads := board.threads_on(board.fast)) < len(board.fast):
        causes.append(
            f"a CPU quota of {board.quota:g} limits the threads to {threads}, from {len(board.fast)}"
        )
    return causes


def _listen(
    stack: ExitStack, config: Config, passed: list[socket.socket]
) -> tuple[list[socket.socket], Path]:
    """Open the listeners. A socket passed by systemd replaces the configured one of the same family."""
    listeners = list(passed)
    if not any(each.family == socket.AF_UNIX for each in listeners):
        listeners.append(stack.enter_context(unix_listener(socket_path(config.socket))))
    if config.http is not None and all(each.family == socket.AF_UNIX for each in listeners):
        listeners.append(stack.enter_context(tcp_listener(config.http)))
    paths = []
    for each in listeners:
        if each.family == socket.AF_UNIX:
            paths.append(Path(os.fsdecode(each.getsockname()).replace("\0", "@")))
            log.info("listening on %s", paths[-1])
        else:
            host, port = each.getsockname()[:2]
            scheme = "https" if config.http_cert_file else "http"
            log.info("listening on %s://%s:%d", scheme, f"[{host}]" if ":" in host else host, port)
    return listeners, paths[0]


@contextmanager
def _stopping_on_signals() -> Iterator[None]:
    """The first signal raises `_Stop` in the main thread, the second ends draining, and the third kills."""
    left = 2

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal left
        if not (left := left - 1):
            for each in _STOP_SIGNALS:
                signal.signal(each, signal.SIG_DFL)
        raise _Stop(number)

    for number in _STOP_SIGNALS:
        signal.signal(number, stop)
    yield
