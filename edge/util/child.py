"""Calls functions in a child process, for work that may crash or hang."""

import fcntl
import os
import resource
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import IO, Any, Self, TypeVar

from edge.errors import EdgeError

Result = TypeVar("Result")


class ChildError(EdgeError):
    """The child died, or ran out of time."""

    def __init__(self, cause: str, status: int = 0, output: str = "") -> None:
        super().__init__(cause)
        self.status = status  # its exit status, or minus the signal that ended it; 0 if it hung
        self.output = output  # the end of what it printed
        self.own_fault = -status not in (signal.SIGKILL, signal.SIGTERM)  # not killed, as for lack of memory


class Child:
    """Starts at the first call. It keeps its state between calls, until one fails in any way."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], Connection, IO[bytes]] | None = None

    def call(self, seconds: float | None, function: Callable[..., Result], *arguments: Any) -> Result:
        """Wait up to `seconds` for the result, or for ever if that is None.

        The function, its arguments and its result are pickled. An `EdgeError` is raised again here.
        """
        process, pipe, output = self._running = self._running or _start()
        try:
            pipe.send((function, arguments))
            if not pipe.poll(seconds):
                raise ChildError(f"it hung, and was stopped after {seconds:.0f} s")
            result: Result = pipe.recv()
            if isinstance(result, EdgeError):
                raise result
        except (EOFError, ConnectionError):
            error = _death(process.wait(), output)
            self.close()
            raise error from None
        except BaseException:
            self.close()
            raise
        return result

    def close(self) -> None:
        if self._running:
            (process, pipe, output), self._running = self._running, None
            process.kill()
            with suppress(subprocess.TimeoutExpired):  # a process stuck in a kernel driver may never exit
                process.wait(2)
            assert process.stdin
            for file in (pipe, output, process.stdin):
                file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _start() -> tuple[subprocess.Popen[bytes], Connection, IO[bytes]]:
    ours, theirs = Pipe()
    output = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as the child
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            stdin=subprocess.PIPE,  # for `_end_with_parent`
            stdout=output,
            stderr=output,
            pass_fds=[theirs.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OPENBLAS_NUM_THREADS": "1"},
            process_group=0,  # Ctrl-C is for the parent
        )
    return process, ours, output


def _death(status: int, output: IO[bytes]) -> ChildError:
    output.seek(max(0, output.seek(0, os.SEEK_END) - 4096))
    tail = output.read().decode(errors="replace").strip()
    said = tail.rpartition("\n")[2][-300:]
    how = f"it crashed ({signal.strsignal(-status)})" if status < 0 else f"it ended with status {status}"
    return ChildError(f"{how}: {said}" if said else how, status, tail)


def _end_with_parent() -> None:
    """When the parent dies, stdin closes and raises SIGIO, which kills even a hung child."""
    fcntl.fcntl(sys.stdin, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(sys.stdin, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([sys.stdin], [], [], 0)[0]:
        os._exit(0)


def _serve(pipe: Connection) -> None:
    _end_with_parent()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            os._exit(0)
        try:
            result = function(*arguments)
        except EdgeError as error:
            result = error
        pipe.send(result)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
