"""Carries out the service's commands. Loads, quick requests, slow ones and steps each have a thread."""

import gc
import queue
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from edge.daemon.worker import messages as m
from edge.daemon.worker.encoder_task import EncoderTask
from edge.daemon.worker.loader import Loader, check_options, describe, with_copies, with_tower
from edge.daemon.worker.step_loop import AnyTask, StepLoop
from edge.daemon.worker.task import Task
from edge.protocol.errors import for_client


class Worker:
    def __init__(self, pipe: Connection, loader: Loader) -> None:
        self._pipe = pipe
        self._loader = loader
        self._sending = threading.Lock()
        self._step_loop = StepLoop(self._send)
        self._model_commands: queue.SimpleQueue[m.ModelCommand | m.Unload | None] = queue.SimpleQueue()
        self._slow_commands: queue.SimpleQueue[m.Command | None] = queue.SimpleQueue()
        self._slow: dict[int, m.Command] = {}  # for each request with commands in that queue, the latest
        self._routing = threading.Lock()
        self._opened: dict[int, AnyTask] = {}
        self._started: dict[int, AnyTask] = {}

    def run(self) -> None:
        """Run until the service sends None or closes the pipe. A load in progress is abandoned."""
        threading.Thread(target=self._listen, name="orders", daemon=True).start()
        threading.Thread(target=self._run_slow_commands, name="decoder", daemon=True).start()
        threading.Thread(target=self._run_model_commands, name="loader", daemon=True).start()
        for model in self._step_loop.run(self._forget):
            self._loader.close(model)

    def _forget(self, task: AnyTask) -> None:
        del self._started[task.number]

    def _send(self, report: m.Report) -> None:
        with self._sending, suppress(OSError):  # `_listen` notices that the service has gone
            self._pipe.send(report)

    def _listen(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while (command := self._pipe.recv()) is not None:
                    self._route(command)
        finally:
            self._slow_commands.put(None)
            self._step_loop.stop()

    def _route(self, command: m.Command) -> None:
        """A slow request holds up no other. Its commands keep their order, and no unload passes them."""
        if isinstance(command, m.Open | m.Start | m.Cancel):
            with self._routing:
                if slow := command.number in self._slow or (isinstance(command, m.Open) and command.slow):
                    self._slow[command.number] = command
            if not slow:
                self._handle(command)
                return
        self._slow_commands.put(command)

    def _run_slow_commands(self) -> None:
        try:
            while (command := self._slow_commands.get()) is not None:
                self._handle(command)
                with self._routing:
                    self._slow = {number: last for number, last in self._slow.items() if last is not command}
        finally:
            self._model_commands.put(None)
            self._step_loop.stop()

    def _handle(self, command: m.Command) -> None:
        match command:
            case m.Open(number, model_id):
                try:
                    kind = EncoderTask if command.encodes else Task
                    self._opened[number] = kind(command, self._step_loop.model(model_id), self._send)
                except Exception as error:
                    self._send(m.Output(number, for_client(error)))
                else:
                    self._send(m.Opened(number))
            case m.Start(number):
                if task := self._opened.pop(number, None):
                    self._started[number] = task
                    self._step_loop.start(task)
            case m.Cancel(number):
                if task := self._opened.pop(number, None):
                    task.close()
                elif task := self._started.get(number):
                    task.cancelled.set()
            case _:
                self._model_commands.put(command)

    def _run_model_commands(self) -> None:
        try:
            while (command := self._model_commands.get()) is not None:
                if isinstance(command, m.Unload):
                    self._loader.close(self._step_loop.remove(command.model_id))
                    gc.collect()  # free its tokenizer before the next model is loaded
                    continue
                try:
                    self._send(self._execute(command))
                except Exception as error:
                    self._send(m.Failed(command.model_id, for_client(error)))
        finally:
            self._step_loop.stop()

    def _execute(self, command: m.ModelCommand) -> m.Report:
        if isinstance(command, m.Check):
            check_options(self._step_loop.model(command.model_id), command.options)
            return m.Checked(command.model_id)
        if isinstance(command, m.Measure):
            size = self._loader.measure(command.source, command.keywords, command.budget)
            return m.Measured(command.model_id, size)
        model = self._loader.load(command.source, command.keywords)
        try:
            in_use = {key: model.settings[key] for key in ("context", "kv", "engine")}
            in_use["experts_mb"] = model.settings.get("experts_mb", 0)
            size = self._loader.measure(command.source, command.keywords | in_use)
            size = with_tower(with_copies(size, model, command.budget), model, command.budget)
            loaded = m.Loaded(command.model_id, describe(model), size, model.sequences)
            self._step_loop.add(command.model_id, model, command.step_down)
        except BaseException:
            self._loader.close(model)
            raise
        return loaded
