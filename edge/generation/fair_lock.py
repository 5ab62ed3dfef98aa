"""Gives threads the engine one at a time."""

import threading
from collections.abc import Callable

from edge.errors import EdgeError
from edge.generation.interrupts import holding_interrupts


class FairLock:
    """A fair lock that an interrupt can't leave held. Ctrl-C waits for the end of a turn."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # unlike a plain lock, it refuses a release by another thread
        self._gate = threading.Lock()
        self._owner: int | None = None
        self.allow_interrupt: Callable[[], None] = lambda: None  # a turn of many steps calls it between them

    def take(self, work: Callable[[], None], wait: bool = True) -> None:
        """Without `wait`, this does nothing during another turn, so a finaliser may call it at any moment."""
        me = threading.get_ident()
        if self._owner == me:
            if wait:
                raise EdgeError("the model can't be used from a signal handler that interrupted it")
            return
        try:
            if wait:
                # A bare lock is unfair: a thread that decodes would take it again before a waiter woke.
                with self._gate:
                    self._lock.acquire()
            elif not self._lock.acquire(blocking=False):
                return
            self._owner = me
            with holding_interrupts() as self.allow_interrupt:
                work()
        finally:
            if self._owner == me:
                self._owner = None
            try:  # noqa: SIM105 - an interrupt could land inside `suppress`, before the release
                self._lock.release()
            except RuntimeError:  # this thread never got the lock
                pass
