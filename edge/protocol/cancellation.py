"""Lets one thread cancel a request that another is blocked on."""

import threading
from collections.abc import Callable


class Cancellation(threading.Event):
    """A value for the option `cancel`. A model polls it between steps, and a client has it end a read."""

    def __init__(self, outer: threading.Event | None = None) -> None:
        """`is_set` is also true once `outer` is set."""
        super().__init__()
        self.outer = outer
        self._callbacks: list[Callable[[], object]] = []

    def is_set(self) -> bool:
        return super().is_set() or (self.outer is not None and self.outer.is_set())

    def set(self) -> None:
        super().set()
        for callback in self._callbacks:
            callback()

    def on_set(self, callback: Callable[[], object]) -> None:
        """Have `set` call `callback`, which must not block, and may be called twice."""
        self._callbacks.append(callback)
        if super().is_set():
            callback()
