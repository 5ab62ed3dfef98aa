"""One MQTT request and the messages that answer it, in plain text or in JSON."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import msgspec

from edge.daemon import logprobs
from edge.daemon.asks import parse_ask
from edge.daemon.bodies import decode
from edge.daemon.gather import WHOLE, Gatherer
from edge.daemon.mqtt_config import Mqtt
from edge.daemon.openai import usage_body
from edge.daemon.requests import Event, Progress, Request, conversation
from edge.daemon.topics import MAX_NAME
from edge.errors import EdgeError, RequestError
from edge.generation.actions import READING
from edge.generation.reply import Piece

STREAM_INTERVAL = 0.1  # seconds between the messages of a streamed reply

Send = Callable[[bytes], None]


class _Envelope(msgspec.Struct):
    """Read on its own, so that the error for a wrong field carries the id."""

    id: Annotated[str, msgspec.Meta(max_length=MAX_NAME)] | int | None = None
    action: Any = None
    conversation: Any = None


class PlainExchange:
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
        return Request(conversation(text, self._config.system), self._config.options())

    def tell(self, event: Event) -> None:
        if isinstance(event, EdgeError):
            self._finish(f"error: {event}".encode())
        elif isinstance(event, Progress):
            return
        elif event.finish_reason == "cancelled":
            self._finish(b"error: cancelled")  # half an answer would look like a whole one
        else:
            self._text += event.text.encode()
            self._reasoned |= bool(event.reasoning)
            limit = self._config.max_bytes or math.inf
            cut_off = event.finish_reason == "length"
            # A conversation's turn is saved only at its end, and a form is of use only whole.
            early = len(self._text) >= limit and not (self._config.conversation or self._config.has_form)
            if event.finish_reason and not self._text and (cut_off or self._reasoned):
                # An empty message would look like an answer. The first 16 bytes make sense alone.
                cause = "met the token limit" if cut_off else "stopped"
                when = " while reasoning" if self._reasoned else ""
                self._finish(f"error: no answer: the model {cause}{when}".encode())
            elif event.finish_reason and self._config.has_form and (cut_off or len(self._text) > limit):
                self._finish(f"error: too long for max_{'tokens' if cut_off else 'bytes'}".encode())
            elif event.finish_reason or early:
                self._finish(self._text)

    def _finish(self, text: bytes) -> None:
        self.done = True
        self._send(text[: self._config.max_bytes].decode(errors="ignore").encode())


class JsonExchange:
    """A JSON request in, and numbered JSON messages out."""

    def __init__(self, send: Send, node: str, engine: str) -> None:
        self.id: str | int | None = None
        self.done = False
        self._send = send
        self._sender = {"node": node, "engine": engine}
        self._seq = 0
        self.is_action = self.changes = False

    def identify(self, payload: bytes) -> None:
        envelope = decode(payload, _Envelope)
        self.id, self.is_action = envelope.id, envelope.action is not None
        self.changes = envelope.conversation is not None and envelope.action not in READING

    def acted(self, result: dict[str, Any]) -> None:
        self.done = True
        self._publish("", self._sender | result)

    def parse(self, payload: bytes) -> Request:
        request = parse_ask(payload)
        self._gatherer = Gatherer(STREAM_INTERVAL if request.stream else WHOLE)
        self._request = request
        return request

    def tell(self, event: Event) -> None:
        if isinstance(event, EdgeError):
            self.done = True
            self._publish("", self._sender | {"error": {"code": event.code, "message": str(event)}})
        elif isinstance(event, Progress):
            self._publish("", {"progress": event._asdict()})
        elif (piece := self._gatherer.add(event)) is not None:
            self.done = piece.usage is not None
            self._publish(piece.text, self._details(piece))

    def _details(self, piece: Piece) -> dict[str, Any]:
        more: dict[str, Any] = {"tokens": piece.tokens} if self._request.return_tokens else {}
        some = {
            "reasoning": piece.reasoning,
            "logprobs": logprobs.entries(piece.logprobs),
            "tool_calls": piece.tool_calls,
        }
        more |= {name: value for name, value in some.items() if value}
        if piece.usage is not None:
            more |= self._sender | {"finish_reason": piece.finish_reason, "usage": usage_body(piece.usage)}
            if "conversation" in self._request.options:
                more["dropped_messages"] = piece.dropped_messages
        return more

    def _publish(self, text: str, more: dict[str, Any]) -> None:
        self._send(
            msgspec.json.encode({"id": self.id, "seq": self._seq, "text": text, "done": self.done} | more)
        )
        self._seq += 1


Exchange = PlainExchange | JsonExchange
