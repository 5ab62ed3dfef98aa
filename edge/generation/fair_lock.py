"""The lock that gives threads the engine one at a time."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from edge.errors import EdgeError
from edge.util.forks import no_fork, repair_in_child


class FairLock:
    """Ctrl-C and forks are delayed while it is held, so they can't leave it held or the work half done."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # unlike a plain lock, it refuses a release by another thread
        self._gate = threading.Lock()  # held by the thread that is next in line
        self._owner: int | None = None
        # Long work calls this at safe points, to let a delayed Ctrl-C through.
        self.allow_interrupt: Callable[[], None] = lambda: None
        repair_in_child(self, FairLock._forget_other_threads)

    def run(self, work: Callable[[], None], wait: bool = True) -> None:
        """Call `work` under the lock. Without `wait`, skip it if the lock is held, even by this thread."""
        me = threading.get_ident()
        if self._owner == me:
            if wait:
                raise EdgeError("the model can't be used from a signal handler that interrupted it")
            return
        try:
            if wait:
                # Without the gate, a decoding thread would take the lock again before a waiter woke up.
                with self._gate:
                    self._lock.acquire()
            elif not self._lock.acquire(blocking=False):
                return
            self._owner = me
            with _delaying_interrupts() as self.allow_interrupt, no_fork():
                work()
        finally:
            if self._owner == me:
                self._owner = None
            try:  # noqa: SIM105 - an interrupt could land inside `suppress`, before the release
                self._lock.release()
            except RuntimeError:  # this thread never got the lock
                pass

    def _forget_other_threads(self) -> None:
        """At a fork they may have been in line, or have had the lock without having begun their work."""
        self._gate = threading.Lock()
        if self._owner != threading.get_ident():
            self._lock, self._owner = threading.RLock(), None


@contextmanager
def _delaying_interrupts() -> Iterator[Callable[[], None]]:
    """SIGINT's handler runs when the block ends, or earlier if the block calls the function that this yields.

    A signal mask would not do: another thread takes the signal, and Python still runs the handler here.
    """
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield lambda: None
        return
    pending: list[FrameType | None] = []

    def deliver() -> None:
        while pending:
            handler(signal.SIGINT, pending.pop())

    signal.signal(signal.SIGINT, lambda _, frame: pending.append(frame))
    try:
        yield deliver
    finally:
        signal.signal(signal.SIGINT, handler)
        deliver()
