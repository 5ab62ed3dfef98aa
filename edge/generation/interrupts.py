"""Keeps Ctrl-C out of bookkeeping that must not be left half done."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def holding_interrupts() -> Iterator[Callable[[], None]]:
    """SIGINT's handler runs when the block ends, or earlier if the block calls what this yields.

    A signal mask would not do: another thread takes the signal, and Python still runs the handler here.
    """
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield lambda: None
        return
    held: list[FrameType | None] = []

    def deliver() -> None:
        while held:
            handler(signal.SIGINT, held.pop())

    signal.signal(signal.SIGINT, lambda _, frame: held.append(frame))
    try:
        yield deliver
    finally:
        signal.signal(signal.SIGINT, handler)
        deliver()
