"""Starts, talks to and stops one worker process. Only `end` blocks on the worker."""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Protocol

from edge.daemon.worker.messages import Command, Report


class Process(Protocol):
    pid: int

    def kill(self) -> None: ...

    def wait(self, timeout: float | None = None) -> int: ...


Spawn = Callable[[Connection], Process]  # takes over the worker's end of the pipe


def spawn(pipe: Connection, program: Sequence[str] = ("-m", "edge.daemon.worker")) -> Process:
    """Start a worker. The kernel kills it when the calling thread ends (PR_SET_PDEATHSIG)."""
    with pipe:
        return subprocess.Popen(
            [sys.executable, "-P", *program, str(pipe.fileno())],
            stdin=subprocess.DEVNULL,
            pass_fds=[pipe.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # so that Ctrl-C reaches only the daemon
        )


class WorkerProcess:
    """A reader thread calls `receive` with each report, and with None when the pipe closes."""

    def __init__(self, start: Spawn, receive: Callable[["WorkerProcess", Report | None], None]) -> None:
        self._pipe, theirs = Pipe()
        self._process = start(theirs)
        self.pid = self._process.pid
        self._commands: queue.SimpleQueue[Command | None] = queue.SimpleQueue()
        self._cpu_ticks, self._used_cpu = -1, time.monotonic()
        for target in (self._write, lambda: self._read(receive)):
            threading.Thread(target=target, name="worker", daemon=True).start()

    def send(self, command: Command) -> None:
        self._commands.put(command)

    def last_active(self) -> float:
        """When the worker was last seen using CPU time."""
        with suppress(OSError):
            fields = Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()
            ticks = sum(map(int, fields[9:15]))  # major faults and CPU time, including its children's
            if ticks == self._cpu_ticks:
                return self._used_cpu
            self._cpu_ticks = ticks
        self._used_cpu = time.monotonic()
        return self._used_cpu

    def end(self, grace: float) -> str:
        """Ask it to stop, and kill it after `grace` seconds. Returns how it ended."""
        self._commands.put(None)
        try:
            status = self._process.wait(grace)
        except subprocess.TimeoutExpired:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):  # it may be stuck in a kernel driver for good
                self._process.wait(5)
            return "was stopped"
        return f"died ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"

    def _write(self) -> None:
        with suppress(OSError):
            while True:
                self._pipe.send(command := self._commands.get())
                if command is None:
                    return

    def _read(self, receive: Callable[["WorkerProcess", Report | None], None]) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    receive(self, self._pipe.recv())
        finally:
            receive(self, None)
