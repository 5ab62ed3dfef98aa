"""`edge.Client`: a daemon's model, used like a loaded one."""

import logging
import os
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from contextlib import closing
from typing import Any

import msgspec

from edge.client.failover import Timeouts
from edge.client.http import HttpTransport
from edge.client.mqtt import MqttTransport
from edge.client.wire import OnProgress, request_body
from edge.errors import RequestError, SettingsError
from edge.protocol import asynchronous
from edge.protocol.cancellation import Cancellation
from edge.protocol.conversation import Conversation
from edge.protocol.mqtt.broker import FILES, Broker
from edge.protocol.mqtt.topics import DEFAULT_PREFIX
from edge.protocol.reply import Piece, Reply, reply_from
from edge.protocol.typed import AnswerParser, as_json
from edge.util.secrets import read_secret

log = logging.getLogger(__name__)

_Prompt = str | Sequence[int] | Sequence[Mapping[str, Any]]
_Path = str | os.PathLike[str] | None


class Client:
    """Asks a daemon on its socket (the default one, if none is given), at `http`, or through `mqtt`'s broker.

    `ca_file` is the authority behind the certificate of an https:// daemon or an mqtts:// broker.

    `node` names the board that should answer; otherwise any may. `name` is this client's in topics, and owns
    its conversations there. `timeout` is the longest wait, in seconds, for the next sign of a reply, and so
    must cover the queue. `patience` is how long to wait for a broker or a board after losing one. Each
    request has its own connection, so there is nothing to close, and threads may share a client.
    """

    def __init__(
        self,
        socket: _Path = None,
        *,
        mqtt: str | None = None,
        node: str | None = None,
        name: str | None = None,
        prefix: str = DEFAULT_PREFIX,
        timeout: float = 600.0,
        patience: float = 20.0,
        password_file: _Path = None,
        ca_file: _Path = None,
        cert_file: _Path = None,
        key_file: _Path = None,
        http: str | None = None,
        http_key: str | None = None,
        http_key_file: _Path = None,
    ) -> None:
        if not (isinstance(timeout, int | float) and 0 < timeout <= 1e6):
            raise SettingsError(f"timeout must be above 0 and at most a million seconds, not {timeout!r}")
        if not (isinstance(patience, int | float) and patience >= 0):
            raise SettingsError(f"patience must be a number of seconds, not {patience!r}")
        files = dict(zip(FILES, (password_file, ca_file, cert_file, key_file), strict=True))
        for what, path in (files | {"socket": socket, "http_key_file": http_key_file}).items():
            if not isinstance(path, str | os.PathLike | None):
                raise SettingsError(f"{what} must be a path, not {type(path).__name__}")
        texts = (mqtt, node, name, http, http_key)
        if not (all(isinstance(each, str | None) for each in texts) and isinstance(prefix, str)):
            raise SettingsError("mqtt, node, name, prefix, http and http_key must be strings")
        places = {"a socket": socket, "an HTTP address": http, "an MQTT broker": mqtt}
        if len(given := [what for what, place in places.items() if place is not None]) > 1:
            raise SettingsError(f"give either {given[0]} or {given[1]}, not both")
        if http_key is not None and http_key_file is not None:
            raise SettingsError("give either http_key or http_key_file, not both")
        if http is None and (http_key is not None or http_key_file is not None):
            raise SettingsError("an HTTP key is for a daemon's TCP address, so it needs `http`")
        paths = {what: os.fspath(path) for what, path in files.items() if path is not None}

        self._transport: HttpTransport | MqttTransport
        if mqtt is not None:
            timeouts = Timeouts(timeout, patience)
            self._transport = MqttTransport(Broker.parse(mqtt, **paths), prefix, node, name, timeouts)
        elif node is not None or name is not None or prefix != DEFAULT_PREFIX:
            raise SettingsError("name, node and prefix go into MQTT topics, so they need a broker's URL")
        elif for_broker := [what for what in paths if what != "ca_file" or http is None]:
            raise SettingsError(f"{for_broker[0]} is for a broker, so it needs a broker's URL")
        else:
            key = http_key if http_key_file is None else read_secret(http_key_file, "HTTP key").strip()
            self._transport = HttpTransport(socket, http, key, timeout, paths.get("ca_file"))

    def stream(
        self,
        prompt: _Prompt,
        *,
        max_tokens: int | None = 64,
        progress: OnProgress | None = None,
        **options: Any,
    ) -> Generator[Piece, None, None]:
        """As `Model.stream`. The first `next` sends the request, and closing the iterator cancels it."""
        if progress is not None and not callable(progress):
            raise RequestError("progress must be a function of two numbers")
        cancel = options.get("cancel")
        if isinstance(cancel, Cancellation) and cancel.outer is None:  # from `astream` or `agenerate`
            del options["cancel"]
        else:  # any other is refused as an unknown option, since it couldn't end a read
            cancel = Cancellation()
        options, new_parser = as_json(options)
        body = request_body(prompt, options | {"max_tokens": max_tokens})
        return _parsed(
            self._transport.stream(body, progress or (lambda read, total: None), cancel), new_parser()
        )

    def generate(self, prompt: _Prompt, **options: Any) -> Reply:
        """As `Model.generate`."""
        return reply_from(list(self.stream(prompt, **options)))

    def astream(self, prompt: _Prompt, **options: Any) -> AsyncGenerator[Piece, None]:
        """As `Model.astream`."""
        return asynchronous.stream(self.stream, prompt, options)

    async def agenerate(self, prompt: _Prompt, **options: Any) -> Reply:
        """As `Model.agenerate`."""
        return await asynchronous.generate(self.generate, prompt, options)

    def embed(self, texts: Sequence[str], **options: Any) -> list[list[float]]:
        """As `Model.embed`, in plain lists. The option `model` names one of the daemon's."""
        if isinstance(texts, str):
            raise RequestError("texts must be a list of strings, not str")
        return self._encode(options | {"input": texts})

    def rerank(self, query: str, documents: Sequence[str], **options: Any) -> list[float]:
        """As `Model.rerank`."""
        return [score for [score] in self._encode(options | {"query": query, "documents": documents})]

    def conversation(self, name: str) -> Conversation:
        """As `Model.conversation`. The daemon keeps it."""
        return Conversation(name, self.stream, self._transport.perform)

    def conversations(self) -> list[str]:
        """As `Model.conversations`."""
        return list(self._transport.perform({"action": "list"})["conversations"])

    def status(self) -> list[dict[str, Any]]:
        """Through a broker, the retained status of each board, sorted by name. Over HTTP, the daemon's."""
        transport = self._transport
        found = transport.boards() if isinstance(transport, MqttTransport) else [transport.status()]
        return list(msgspec.to_builtins(found))

    def _encode(self, body: dict[str, Any]) -> list[list[float]]:
        result = self._transport.encode(body)
        vectors: list[list[float]] = result["vectors"]
        if cut := result.get("truncated"):
            log.warning(
                "%d of %d texts were cut to fit the model, at the indices %s", len(cut), len(vectors), cut
            )
        return vectors


def _parsed(pieces: Generator[Piece, None, None], parser: AnswerParser) -> Generator[Piece, None, None]:
    with closing(pieces):
        for piece in pieces:
            yield parser(piece)
