"""`edge.Client`: a daemon's model, used like a loaded one."""

import os
from collections.abc import Generator, Mapping, Sequence
from typing import Any

from edge.client.http import HttpTransport
from edge.client.mqtt import MqttTransport
from edge.client.wire import Report, request_body
from edge.daemon.topics import DEFAULT_PREFIX
from edge.errors import RequestError, SettingsError
from edge.generation.conversation import Conversation
from edge.generation.reply import Piece, Reply, reply_from

_Prompt = str | Sequence[int] | Sequence[Mapping[str, Any]]


class Client:
    """Asks a daemon on its socket (the default one, if none is given) or through the broker at `mqtt`.

    `node` names the board that should answer; otherwise any may. `name` is this client's in topics, and owns
    its conversations there. `timeout` is the longest wait, in seconds, for the next sign of a reply, and so
    must cover the queue. Each request has its own connection, so there is nothing to close, and threads may
    share a client.
    """

    def __init__(
        self,
        socket: str | os.PathLike[str] | None = None,
        *,
        mqtt: str | None = None,
        node: str | None = None,
        name: str | None = None,
        prefix: str = DEFAULT_PREFIX,
        timeout: float = 600.0,
    ) -> None:
        if not (isinstance(timeout, int | float) and 0 < timeout <= 1e6):
            raise SettingsError(f"timeout must be above 0 and at most a million seconds, not {timeout!r}")
        if not isinstance(socket, str | os.PathLike | None):
            raise SettingsError(f"socket must be a path, not {type(socket).__name__}")
        if not (all(isinstance(each, str | None) for each in (mqtt, node, name)) and isinstance(prefix, str)):
            raise SettingsError("mqtt, node, name and prefix must be strings")
        if mqtt is not None and socket is not None:
            raise SettingsError("give either a socket or an MQTT broker, not both")
        if mqtt is None and (node is not None or name is not None or prefix != DEFAULT_PREFIX):
            raise SettingsError("name, node and prefix go into MQTT topics, so they need a broker's URL")
        self._transport = (
            HttpTransport(socket, timeout)
            if mqtt is None
            else MqttTransport(mqtt, prefix, node, name, timeout)
        )

    def stream(
        self, prompt: _Prompt, *, max_tokens: int | None = 64, progress: Report | None = None, **options: Any
    ) -> Generator[Piece, None, None]:
        """As `Model.stream`. The first `next` sends the request, and closing the iterator cancels it."""
        if progress is not None and not callable(progress):
            raise RequestError("progress must be a function of two numbers")
        body = request_body(prompt, options | {"max_tokens": max_tokens})
        return self._transport.stream(body, progress or (lambda read, total: None))

    def generate(self, prompt: _Prompt, **options: Any) -> Reply:
        """As `Model.generate`."""
        return reply_from(list(self.stream(prompt, **options)))

    def conversation(self, name: str) -> Conversation:
        """As `Model.conversation`. The daemon keeps it."""
        return Conversation(name, self.stream, self._transport.perform)

    def conversations(self) -> list[str]:
        """As `Model.conversations`."""
        return list(self._transport.perform({"action": "list"})["conversations"])
