"""One request in the worker."""

import math
import pickle
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from edge.daemon.requests import Progress, Prompt
from edge.daemon.worker.messages import Open, Output, Report
from edge.generation.conversations.storage import Records, check_name
from edge.generation.conversations.turn import Turn
from edge.generation.stream import Stream
from edge.protocol.errors import for_client
from edge.protocol.reply import Piece, joined
from edge.runtime.model import Model
from edge.text.chat.messages import is_chat

PROGRESS_INTERVAL = 1.0  # seconds


class Task:
    """The constructor checks the options and tokenizes the prompt. Computing starts with the first step."""

    def __init__(self, command: Open, model: Model, send: Callable[[Report], None]) -> None:
        self.number, self.model_id = command.number, command.model_id
        self.cancelled = threading.Event()
        self._interval = command.interval
        self._send = send
        self._held: list[Piece] = []
        self._turn: Turn | None = None
        self._piece_due = self._progress_due = -math.inf
        prompt, options = pickle.loads(command.request)
        prompt = _with_default_system(prompt, options.pop("system", None), options.get("conversation"))
        options |= command.options | {"cancel": self.cancelled}
        options["progress"] = self._report if command.progress else None
        self.stream = model.stream_unsaved(prompt, options, self._keep)

    @staticmethod
    def step(tasks: Sequence["Task"]) -> None:
        Stream.step([task.stream for task in tasks])

    def send_output(self, failure: Exception | None = None) -> bool:
        """After a step, send the output that is due. Returns whether the request has finished."""
        try:
            self._held += self.stream.ready()
        except Exception as error:
            failure = error
        whole = bool(self._held and self._held[-1].finish_reason)
        # Buffer pieces: each message wakes the service, which takes a core from a compute thread and so
        # stalls the whole step.
        if self._held and (whole or failure or time.monotonic() >= self._piece_due):
            piece, self._held = joined(self._held), []
            self._send(Output(self.number, piece, self._turn))
            self._piece_due = time.monotonic() + self._interval
        if failure and not whole:
            self._send(Output(self.number, for_client(failure)))
        return whole or failure is not None

    def close(self) -> None:
        self.stream.close()
        del self.stream  # break the reference cycle, so that memory is freed without the collector

    def _keep(self, turn: Turn) -> None:
        self._turn = turn

    def _report(self, read: int, total: int) -> None:
        if read == total or time.monotonic() >= self._progress_due:
            self._progress_due = time.monotonic() + PROGRESS_INTERVAL
            self._send(Output(self.number, Progress(read, total)))


def _with_default_system(prompt: Prompt, system: str | None, conversation: str | None) -> Any:
    """A chat gets the config's system text, unless it has its own, or its stored conversation has."""
    if not (system and (is_chat(prompt) or (conversation is not None and prompt == []))):
        return prompt
    stored = Records().find(check_name(conversation)) if conversation is not None else None
    opening: list[Any] = [*prompt[:1], *(stored.messages[:1] if stored else ())]
    if any(message["role"] in ("system", "developer") for message in opening):
        return prompt
    return [{"role": "system", "content": system}, *prompt]
