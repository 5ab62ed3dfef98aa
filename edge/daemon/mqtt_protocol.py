"""What MQTT messages mean, and what is sent in return. No I/O."""

import codecs
import logging
from collections.abc import Callable
from typing import Annotated, Any

import msgspec

from edge.daemon.config import Mqtt
from edge.daemon.errors import TooLargeError
from edge.daemon.gather import WHOLE, Gatherer
from edge.daemon.openai import usage_body
from edge.daemon.requests import Request, conversation, decode, parse_ask
from edge.daemon.service import Event, Job, Service
from edge.daemon.topics import MAX_NAME, Topics
from edge.errors import EdgeError, RequestError

log = logging.getLogger(__name__)

STREAM_INTERVAL = 0.1  # seconds between the messages of a streamed reply

Send = Callable[[bytes], None]


class _Envelope(msgspec.Struct):
    """Read on its own, so that the error for a wrong field carries the id."""

    id: Annotated[str, msgspec.Meta(max_length=MAX_NAME)] | int | None = None


class _PlainExchange:
    """One user's message in, and one message of at most `max_bytes` out."""

    def __init__(self, send: Send, config: Mqtt, client: str) -> None:
        self.id = None
        self.done = False
        self._send = send
        self._config = config.plain_text_for(client)
        self._text = b""
        self._reasoned = False

    def identify(self, payload: bytes) -> None:
        """Plain text has no id."""

    def parse(self, payload: bytes) -> Request:
        try:
            text = payload.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise RequestError(f"the request is not UTF-8, from byte {error.start}") from None
        if not text.strip():
            raise RequestError("the request is empty")
        options = {"temperature": 0.0, "max_tokens": self._config.max_tokens}
        if self._config.reasoning is not None:
            options["reasoning"] = self._config.reasoning
        return Request(conversation(text, self._config.system), options)

    def tell(self, event: Event) -> None:
        if isinstance(event, EdgeError):
            self._finish(f"error: {event}".encode())
        elif event.finish_reason == "cancelled":
            self._finish(b"error: cancelled")  # half an answer would look like a whole one
        else:
            self._text += event.text.encode()
            self._reasoned |= bool(event.reasoning)
            limit = self._config.max_bytes
            cut_off = event.finish_reason == "length"
            if event.finish_reason and not self._text and (cut_off or self._reasoned):
                # An empty message would look like an answer. The first 16 bytes make sense alone.
                cause = "met the token limit" if cut_off else "stopped"
                when = " while reasoning" if self._reasoned else ""
                self._finish(f"error: no answer: the model {cause}{when}".encode())
            elif event.finish_reason is not None or (limit is not None and len(self._text) >= limit):
                self._finish(self._text)

    def _finish(self, text: bytes) -> None:
        self.done = True
        self._send(text[: self._config.max_bytes].decode(errors="ignore").encode())


class _JsonExchange:
    """A JSON request in, and numbered JSON messages out."""

    def __init__(self, send: Send, node: str, engine: str) -> None:
        self.id: str | int | None = None
        self.done = False
        self._send = send
        self._sender = {"node": node, "engine": engine}
        self._seq = 0

    def identify(self, payload: bytes) -> None:
        self.id = decode(payload, _Envelope).id

    def parse(self, payload: bytes) -> Request:
        request = parse_ask(payload)
        self._gatherer = Gatherer(STREAM_INTERVAL if request.stream else WHOLE)
        self._return_tokens = request.return_tokens
        return request

    def tell(self, event: Event) -> None:
        if isinstance(event, EdgeError):
            self.done = True
            self._publish("", self._sender | {"error": {"code": event.code, "message": str(event)}})
        elif (piece := self._gatherer.add(event)) is not None:
            more: dict[str, Any] = {"tokens": piece.tokens} if self._return_tokens else {}
            if piece.reasoning:
                more["reasoning"] = piece.reasoning
            if piece.usage is not None:
                self.done = True
                usage = usage_body(piece.usage)
                more |= self._sender | {"finish_reason": piece.finish_reason, "usage": usage}
            self._publish(piece.text, more)

    def _publish(self, text: str, more: dict[str, Any]) -> None:
        self._send(
            msgspec.json.encode({"id": self.id, "seq": self._seq, "text": text, "done": self.done} | more)
        )
        self._seq += 1


_Exchange = _PlainExchange | _JsonExchange


class MqttProtocol:
    """Takes the messages of a daemon's subscriptions, and calls `publish(topic, payload)` from any thread."""

    def __init__(
        self, service: Service, config: Mqtt, request_bytes: int, publish: Callable[[str, bytes], None]
    ) -> None:
        self._service = service
        self._config = config
        self._topics = Topics(config.prefix)
        self._request_bytes = request_bytes
        self._publish = publish
        self._open: dict[Job, tuple[str, str]] = {}  # the client, and the id as a cancel message spells it

    def status(self, state: str) -> bytes:
        model = self._service.model
        about = {"model": model.name, "fingerprint": model.fingerprint, "context": model.context}
        return msgspec.json.encode(
            {"state": state, "node": self._config.node, "engine": self._service.engine} | about
        )

    def receive(self, topic: str, payload: bytes, *, retained: bool) -> None:
        client = topic.rpartition("/")[2]
        if retained:
            log.warning(
                "dropped a retained message on %r, which would come back at every reconnection", topic
            )
        elif len(client) > MAX_NAME:
            log.warning("dropped a message from a client with a name of over %d characters", MAX_NAME)
        elif topic == self._topics.cancel(client):
            self._cancel(client, payload.decode("utf-8-sig", errors="replace").strip())
        else:
            self._ask(client, payload)

    def _cancel(self, client: str, identifier: str) -> None:
        for job, key in self._open.copy().items():
            if key == (client, identifier):
                self._service.cancel(job)

    def _ask(self, client: str, payload: bytes) -> None:
        def send(message: bytes) -> None:
            self._publish(self._topics.reply(client), message)

        is_json = payload.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
        exchange = (
            _JsonExchange(send, self._config.node, self._service.engine)
            if is_json
            else _PlainExchange(send, self._config, client)
        )
        try:
            exchange.identify(payload)
            if len(payload) > self._request_bytes:
                raise TooLargeError.over(self._request_bytes)
            self._submit(client, exchange, exchange.parse(payload))
        except EdgeError as error:
            exchange.tell(error)

    def _submit(self, client: str, exchange: _Exchange, request: Request) -> None:
        def listen(event: Event) -> None:
            if exchange.done:
                return
            exchange.tell(event)
            if exchange.done:
                del self._open[job]
                self._service.cancel(job)  # a reply that met its byte limit is still running

        job = Job(request, listen)
        self._open[job] = (client, "" if exchange.id is None else str(exchange.id).strip())
        try:
            self._service.submit(job)
        except EdgeError:
            del self._open[job]
            raise
