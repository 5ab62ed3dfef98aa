"""Steps the started requests of all loaded models, on one thread."""

import ctypes
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from edge.daemon.worker.encoder_task import EncoderTask
from edge.daemon.worker.loader import describe
from edge.daemon.worker.messages import Heartbeat, Report
from edge.daemon.worker.task import Task
from edge.runtime.governor import Governor
from edge.runtime.model import Model

AnyTask = Task | EncoderTask

HEARTBEAT_INTERVAL = 0.25  # seconds
_TRIM_DELAY = 1.0  # idle seconds before freed memory goes back to the system


@dataclass
class _LoadedModel:
    model: Model
    governor: Governor | None
    tasks: list[AnyTask] = field(default_factory=list)
    spent: float = 0.0  # seconds in steps


class StepLoop:
    """Models take turns, each for an equal share of the time, since their threads want the same cores."""

    def __init__(self, send: Callable[[Report], None]) -> None:
        self._send = send
        self._models: dict[int, _LoadedModel] = {}
        self._changed = threading.Condition()
        self._stopped = False
        self._needs_trim = False
        self._heartbeat_due = -math.inf

    def add(self, model_id: int, model: Model, step_down: bool) -> None:
        loaded = _LoadedModel(model, Governor(model) if step_down else None)
        with self._changed:
            self._models[model_id] = loaded
            self._needs_trim = True
            self._changed.notify_all()

    def model(self, model_id: int) -> Model:
        return self._models[model_id].model

    def remove(self, model_id: int) -> Model:
        """Wait for a model's tasks to end, and remove it. They must already have been cancelled."""
        with self._changed:
            self._changed.wait_for(lambda: self._stopped or not self._models[model_id].tasks)
            return self._models.pop(model_id).model

    def start(self, task: AnyTask) -> None:
        with self._changed:
            loaded = self._models[task.model_id]
            if not loaded.tasks:  # start level with the busy models, so that idle time earns no extra share
                loaded.spent = min((each.spent for each in self._busy()), default=0.0)
            loaded.tasks.append(task)
            self._changed.notify_all()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def run(self, ended: Callable[[AnyTask], None]) -> list[Model]:
        """Step until `stop` is called. Returns the models that are still loaded."""
        while not self._stopped:
            for task in self._step_next_model():
                ended(task)
        with self._changed:
            for each in self._busy():
                for task in each.tasks:
                    task.close()  # what has been prefilled so far goes to the prefix cache
            return [each.model for each in self._models.values()]

    def _step_next_model(self) -> list[AnyTask]:
        with self._changed:
            if not self._changed.wait_for(self._has_work(), self._idle_wait()):
                self._on_idle()  # under the lock, so that no model is closed meanwhile
            loaded = min(self._busy(), key=lambda each: each.spent, default=None)
            tasks = loaded.tasks[:] if loaded else []
        return self._step(loaded, tasks) if loaded else []

    def _busy(self) -> list[_LoadedModel]:
        return [each for each in self._models.values() if each.tasks]

    def _has_work(self) -> Callable[[], bool]:
        needs_trim = self._needs_trim
        return lambda: self._stopped or bool(self._busy()) or self._needs_trim != needs_trim

    def _idle_wait(self) -> float | None:
        waits = [each.governor.idle_wait for each in self._models.values() if each.governor]
        return min(filter(None, [*waits, _TRIM_DELAY * self._needs_trim]), default=None)

    def _on_idle(self) -> None:
        changed = [each.governor.tick(idle=True) for each in self._models.values() if each.governor]
        if any(changed) or self._needs_trim:
            self._heartbeat()
        if self._needs_trim:
            self._needs_trim = False
            ctypes.CDLL(None).malloc_trim(0)

    def _step(self, loaded: _LoadedModel, tasks: list[AnyTask]) -> list[AnyTask]:
        """Run one step of a model's tasks, and return those that have finished."""
        began, failure = time.monotonic(), None
        try:
            tasks[0].step(tasks)  # type: ignore[arg-type]  # one model's tasks are of one kind
        except Exception as error:
            failure = error
        changed = loaded.governor is not None and loaded.governor.tick()
        finished = [task for task in tasks if task.send_output(failure)]
        for task in finished:
            task.close()
        with self._changed:
            now = time.monotonic()
            loaded.spent += now - began
            self._needs_trim = True
            if changed or now >= self._heartbeat_due:
                self._heartbeat()
            if finished:
                loaded.tasks = [task for task in loaded.tasks if task not in finished]
                self._changed.notify_all()
        return finished

    def _heartbeat(self) -> None:
        self._heartbeat_due = time.monotonic() + HEARTBEAT_INTERVAL
        level = max((each.governor.level for each in self._models.values() if each.governor), default=0)
        self._send(
            Heartbeat({model_id: describe(each.model) for model_id, each in self._models.items()}, level)
        )
