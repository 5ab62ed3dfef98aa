"""Carries out the service's orders. Loading, tokenizing and stepping each have a thread."""

import gc
import queue
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from edge.daemon.worker import messages as m
from edge.daemon.worker.loader import Loader, check_options, describe
from edge.daemon.worker.stepper import Stepper
from edge.daemon.worker.task import Task
from edge.protocol.errors import for_client


class Worker:
    def __init__(self, pipe: Connection, loader: Loader) -> None:
        self._pipe = pipe
        self._loader = loader
        self._sending = threading.Lock()
        self._stepper = Stepper(self._send)
        self._chores: queue.SimpleQueue[m.Chore | m.Unload | None] = queue.SimpleQueue()
        self._opened: dict[int, Task] = {}
        self._started: dict[int, Task] = {}

    def run(self) -> None:
        """Until the service says None, or goes away. A load that is under way is left behind."""
        threading.Thread(target=self._listen, name="orders", daemon=True).start()
        threading.Thread(target=self._do_chores, name="loader", daemon=True).start()
        for model in self._stepper.run(self._forget):
            self._loader.close(model)

    def _forget(self, task: Task) -> None:
        del self._started[task.number]

    def _send(self, report: m.Report) -> None:
        with self._sending, suppress(OSError):  # `_listen` notices that the service has gone
            self._pipe.send(report)

    def _listen(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while (order := self._pipe.recv()) is not None:
                    self._obey(order)
        finally:
            self._chores.put(None)
            self._stepper.stop()

    def _obey(self, order: m.Order) -> None:
        match order:
            case m.Open(number, slot):
                try:
                    self._opened[number] = Task(order, self._stepper.model(slot), self._send)
                except Exception as error:
                    self._send(m.Told(number, for_client(error)))
                else:
                    self._send(m.Opened(number))
            case m.Start(number):
                if task := self._opened.pop(number, None):
                    self._started[number] = task
                    self._stepper.start(task)
            case m.Cancel(number):
                if task := self._opened.pop(number, None):
                    task.close()
                elif task := self._started.get(number):
                    task.cancelled.set()
            case _:
                self._chores.put(order)

    def _do_chores(self) -> None:
        try:
            while (chore := self._chores.get()) is not None:
                if isinstance(chore, m.Unload):
                    self._loader.close(self._stepper.remove(chore.slot))
                    gc.collect()  # its tokenizer must be gone before the next model comes
                    continue
                try:
                    self._send(self._do(chore))
                except Exception as error:
                    self._send(m.Failed(chore.slot, for_client(error)))
        finally:
            self._stepper.stop()

    def _do(self, chore: m.Chore) -> m.Report:
        if isinstance(chore, m.Check):
            check_options(self._stepper.model(chore.slot), chore.options)
            return m.Checked(chore.slot)
        if isinstance(chore, m.Measure):
            return m.Measured(chore.slot, self._loader.measure(chore.source, chore.keywords))
        model = self._loader.load(chore.source, chore.keywords)
        try:
            in_use = {key: model.settings[key] for key in ("context", "kv", "engine")}
            size = self._loader.measure(chore.source, chore.keywords | in_use)
            loaded = m.Loaded(chore.slot, describe(model), size, model.sequences)
            self._stepper.add(chore.slot, model, chore.step_down)
        except BaseException:
            self._loader.close(model)
            raise
        return loaded
