"""Makes `os.fork` wait until no other thread is in the middle of Edge's work.

A child has only the thread that forked. Whatever another thread had half done would stay so, and whatever it
had locked would stay locked: a model, but also a module that it was importing, or a `cached_property`.
"""

# A fork's hooks run in the reverse of the order of their imports. These two modules' hooks take locks that a
# step may need, so they must run after ours.
import logging  # noqa: F401
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from edge.errors import EdgeError

T = TypeVar("T")

PATIENCE = 60.0  # seconds; the work may be a callback that waits for the thread that forks

_busy: set[Hashable] = set()  # the ids of the threads that are at work, and the futures of background work
_forking = threading.RLock()
_repairs: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()
_interrupted = False  # this is a child whose parent could not wait


@contextmanager
def no_fork() -> Iterator[None]:
    """Another thread's fork comes before the block or after it. Blocks may nest."""
    if _interrupted:
        raise EdgeError(
            "this process was forked in the middle of another thread's request, so it can't use a model;"
            " start it with multiprocessing's spawn or forkserver"
        )
    if (me := threading.get_ident()) in _busy:
        yield
        return
    try:
        with _forking:
            _busy.add(me)
        yield
    finally:
        _busy.discard(me)


def repair_in_child(target: T, repair: Callable[[T], None]) -> None:
    """Each forked child calls `repair(target)` first. `target` is held by a weak reference."""
    with _forking:
        _repairs[target] = repair


class BackgroundThread:
    """Runs tasks in order. A fork waits for them, and the child gets a thread of its own."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._start()
        repair_in_child(self, BackgroundThread._start)

    def submit(self, task: Callable[..., None], *arguments: Any) -> Future[None]:
        """`task` must not use `no_fork`, which would wait for a fork that waits for the task."""
        with no_fork():
            _busy.add(future := self._executor.submit(task, *arguments))
            future.add_done_callback(_busy.discard)
        return future

    def shutdown(self) -> None:
        """Waits for the tasks."""
        self._executor.shutdown()

    def _start(self) -> None:
        self._executor = ThreadPoolExecutor(1, self._name)


def _others_busy() -> bool:
    return bool(_busy - {threading.get_ident()})


def _before_fork() -> None:
    _forking.acquire()
    deadline = time.monotonic() + PATIENCE
    while _others_busy() and time.monotonic() < deadline:
        time.sleep(0.001)


def _in_parent() -> None:
    with suppress(RuntimeError):  # Ctrl-C came before the lock was taken
        _forking.release()


def _in_child() -> None:
    global _forking, _interrupted
    _forking, _interrupted = threading.RLock(), _interrupted or _others_busy()
    _busy.intersection_update({threading.get_ident()})
    for target, repair in list(_repairs.items()):
        repair(target)


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
