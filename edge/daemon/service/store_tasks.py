"""Pulls and deletes models in a child process, since packing needs NumPy and may run out of memory."""

import queue
import threading
from collections.abc import Callable
from typing import NamedTuple

from edge.errors import EdgeError, ModelError
from edge.protocol.errors import UnavailableError
from edge.util.child import Child, ChildError

_POLL = 0.25  # seconds; also how soon a pull that was cancelled ends


class Step(NamedTuple):
    status: str
    done: int = 0  # bytes
    total: int = 0


_steps: queue.SimpleQueue[Step | Exception | None] = queue.SimpleQueue()  # in the child; None is the end


def pull(name: str, report: Callable[[Step], None], cancelled: threading.Event) -> None:
    """Returns once the model is packed. If it is cancelled, the files that have arrived are kept."""
    try:
        with Child() as child:
            child.call(None, _start_pull, name)
            while not cancelled.is_set():
                for step in child.call(None, _next_steps):
                    if step is None:
                        return
                    report(step)
    except ChildError as error:
        raise ModelError(f"pulling {name} failed: {error}") from None
    raise UnavailableError("the pull was cancelled")


def remove(name: str) -> None:
    with Child() as child:
        child.call(None, _remove, name)


def _start_pull(name: str) -> None:
    from edge.store.pull import pull

    def work() -> None:
        try:
            pull(name, lambda *step: _steps.put(Step(*step)))
            _steps.put(None)
        except Exception as error:
            _steps.put(error)

    threading.Thread(target=work, daemon=True).start()


def _next_steps() -> list[Step | None]:
    try:
        step = _steps.get(timeout=_POLL)
    except queue.Empty:
        return []
    if isinstance(step, OSError):  # such as a full disk
        raise EdgeError(f"the model can't be stored: {step}")
    if isinstance(step, Exception):
        raise step
    return [step]


def _remove(name: str) -> None:
    from edge.store.library import remove

    remove(name)
