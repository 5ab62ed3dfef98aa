"""Steps the started requests of all loaded models, on one thread."""

import ctypes
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from edge.daemon.worker.loader import describe
from edge.daemon.worker.messages import Pulse, Report
from edge.daemon.worker.task import Task
from edge.generation.stream import Stream
from edge.runtime.governor import Governor
from edge.runtime.model import Model

PULSE_INTERVAL = 0.25  # seconds
_SETTLE = 1.0  # idle seconds before freed memory goes back to the system


@dataclass
class _Held:
    model: Model
    governor: Governor | None
    tasks: list[Task] = field(default_factory=list)
    spent: float = 0.0  # seconds in steps


class Stepper:
    """Models take turns, each for an equal share of the time, since their threads want the same cores."""

    def __init__(self, send: Callable[[Report], None]) -> None:
        self._send = send
        self._models: dict[int, _Held] = {}
        self._changed = threading.Condition()
        self._stopped = False
        self._untidy = False
        self._pulse_due = -math.inf

    def add(self, slot: int, model: Model, step_down: bool) -> None:
        held = _Held(model, Governor(model) if step_down else None)
        with self._changed:
            self._models[slot] = held
            self._untidy = True
            self._changed.notify_all()

    def model(self, slot: int) -> Model:
        return self._models[slot].model

    def remove(self, slot: int) -> Model:
        """Its tasks must have been cancelled."""
        with self._changed:
            self._changed.wait_for(lambda: self._stopped or not self._models[slot].tasks)
            return self._models.pop(slot).model

    def start(self, task: Task) -> None:
        with self._changed:
            held = self._models[task.slot]
            if not held.tasks:  # the time for which it was idle is no credit
                held.spent = min((each.spent for each in self._busy()), default=0.0)
            held.tasks.append(task)
            self._changed.notify_all()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def run(self, ended: Callable[[Task], None]) -> list[Model]:
        """Until `stop`. Returns the models that are still loaded."""
        while not self._stopped:
            for task in self._turn():
                ended(task)
        with self._changed:
            for each in self._busy():
                for task in each.tasks:
                    task.close()  # what it has read so far goes to the prefix cache
            return [each.model for each in self._models.values()]

    def _turn(self) -> list[Task]:
        with self._changed:
            if not self._changed.wait_for(self._has_work(), self._idle_wait()):
                self._rest()  # under the lock, so that no model is closed meanwhile
            held = min(self._busy(), key=lambda each: each.spent, default=None)
            tasks = held.tasks[:] if held else []
        return self._step(held, tasks) if held else []

    def _busy(self) -> list[_Held]:
        return [each for each in self._models.values() if each.tasks]

    def _has_work(self) -> Callable[[], bool]:
        untidy = self._untidy
        return lambda: self._stopped or bool(self._busy()) or self._untidy != untidy

    def _idle_wait(self) -> float | None:
        waits = [each.governor.idle_wait for each in self._models.values() if each.governor]
        return min(filter(None, [*waits, _SETTLE * self._untidy]), default=None)

    def _rest(self) -> None:
        changed = [each.governor.tick(idle=True) for each in self._models.values() if each.governor]
        if any(changed) or self._untidy:
            self._pulse()
        if self._untidy:
            self._untidy = False
            ctypes.CDLL(None).malloc_trim(0)

    def _step(self, held: _Held, tasks: list[Task]) -> list[Task]:
        """Returns those that have ended."""
        began, failure = time.monotonic(), None
        try:
            Stream.step([task.stream for task in tasks])
        except Exception as error:
            failure = error
        changed = held.governor is not None and held.governor.tick()
        over = [task for task in tasks if task.pass_on(failure)]
        for task in over:
            task.close()
        with self._changed:
            now = time.monotonic()
            held.spent += now - began
            self._untidy = True
            if changed or now >= self._pulse_due:
                self._pulse()
            if over:
                held.tasks = [task for task in held.tasks if task not in over]
                self._changed.notify_all()
        return over

    def _pulse(self) -> None:
        self._pulse_due = time.monotonic() + PULSE_INTERVAL
        level = max((each.governor.level for each in self._models.values() if each.governor), default=0)
        self._send(Pulse({slot: describe(each.model) for slot, each in self._models.items()}, level))
