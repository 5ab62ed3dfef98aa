"""Turns one MQTT request into a `Request`, and its events into messages, in plain text or in JSON."""

import math
from typing import Any

from edge.daemon.coalesce import WHOLE, Coalescer
from edge.daemon.config import Config
from edge.daemon.mqtt.dedup import Transcript
from edge.daemon.mqtt.parsing import Envelope, identify, parse_request
from edge.daemon.openai.bodies import check_constraint_size, decode
from edge.daemon.requests import Event, Pinned, Progress, Request, conversation
from edge.errors import EdgeError, RequestError
from edge.protocol.errors import TooLargeError
from edge.protocol.mqtt.packets import split_reply, truncate_utf8
from edge.protocol.reply import Piece
from edge.protocol.reply_json import encode_extras, encode_logprobs, encode_usage

STREAM_INTERVAL = 0.1  # seconds between the messages of a streamed reply


class ExpiredError(EdgeError):
    """A request's time ran out before its turn came."""

    code = "expired"


class PlainResponder:
    """Takes one user message, and answers with one message that fits `max_bytes` and `max_packet`."""

    def __init__(self, payload: bytes, transcript: Transcript, config: Config, client: str) -> None:
        self.id = None
        self.done = False
        self.transcript = transcript
        self._payload = payload
        self._config = config.mqtt.plain_text_for(client)
        self._text = b""
        self._reasoned = False

    def open(self) -> Envelope:
        return Envelope(conversation=self._config.conversation or None)

    def parse(self) -> Request:
        try:
            text = self._payload.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise RequestError(f"the request is not UTF-8, from byte {error.start}") from None
        if not text.strip():
            raise RequestError("the request is empty")
        prompt = conversation(text, self._config.system)
        return Request(prompt, self._config.options(), model=self._config.model)

    def accepted(self, acceptance: dict[str, Any]) -> None:
        """Plain text has no message for this."""

    def respond(self, event: Event, pinned: Pinned | None = None) -> None:
        if isinstance(event, ExpiredError):
            self.done = True  # send nothing: with no id, it would look like the next question's answer
        elif isinstance(event, EdgeError):
            self._finish(f"error: {event}".encode())
        elif isinstance(event, Progress):
            return
        elif event.finish_reason == "cancelled":
            self._finish(b"error: cancelled")  # half an answer would look like a whole one
        else:
            self._take(event)

    def _take(self, piece: Piece) -> None:
        self._text += piece.text.encode()
        self._reasoned |= bool(piece.reasoning)
        limit, key = self._limit()
        cut_off = piece.finish_reason == "length"
        # Stop at the byte limit, except in a conversation, whose turn is saved only at its end, and under a
        # schema, regex or choices, where a partial reply is useless.
        early = len(self._text) >= limit and not (self._config.conversation or self._config.has_form)
        if piece.finish_reason and not self._text and (cut_off or self._reasoned):
            # An empty message would look like an answer. This error still makes sense cut to 16 bytes.
            cause = "met the token limit" if cut_off else "stopped"
            when = " while reasoning" if self._reasoned else ""
            self._finish(f"error: no answer: the model {cause}{when}".encode())
        elif piece.finish_reason and self._config.has_form and (cut_off or len(self._text) > limit):
            self._finish(f"error: too long for {'max_tokens' if cut_off else key}".encode())
        elif piece.finish_reason or early:
            self._finish(self._text)

    def _limit(self) -> tuple[float, str]:
        """The most bytes of text that a reply may have, and the config key that sets that limit."""
        packet = (self._config.max_packet or math.inf) - self.transcript.address.size
        return min((self._config.max_bytes or math.inf, "max_bytes"), (max(packet, 16), "max_packet"))

    def _finish(self, text: bytes) -> None:
        self.done = True
        self.transcript.send(truncate_utf8(text, int(min(len(text), self._limit()[0]))))


class JsonResponder:
    """Takes a JSON request, and answers with numbered JSON messages."""

    def __init__(
        self, payload: bytes, transcript: Transcript, config: Config, client: str, engine: str | None
    ) -> None:
        self.id = identify(payload)
        self.done = False
        self.transcript = transcript
        self._payload = payload
        self._limits = config.limits
        self._sender = {"node": config.mqtt.node, "engine": engine}
        own = config.mqtt.clients.get(client)
        self._max_packet = own.max_packet if own else None
        self._seq = 0
        self._resumable = self._pinned = False

    def open(self) -> Envelope:
        envelope = decode(self._payload, Envelope, self._limits.json_depth)
        self._max_packet = envelope.max_packet or self._max_packet
        self._resumable = bool(envelope.resumable)
        if self._resumable and envelope.max_packet:
            raise RequestError("a reply can't be both `resumable` and spread by `max_packet`")
        if self._resumable:
            self._max_packet = None  # a message's text and its tokens must arrive together
        return envelope

    def action(self) -> dict[str, Any]:
        return decode(self._payload, dict[str, Any], self._limits.json_depth)

    def acted(self, result: dict[str, Any]) -> None:
        self._publish(self._sender | result, done=True)

    def parse(self) -> Request:
        request = self._request = parse_request(self._payload, self._limits.json_depth)
        check_constraint_size(request.options, self._limits.schema_bytes)
        self._coalescer = Coalescer(STREAM_INTERVAL if request.stream else WHOLE)
        return request

    def accepted(self, acceptance: dict[str, Any]) -> None:
        if self._resumable and not self._seq:
            self._publish({"accepted": acceptance})

    def respond(self, event: Event, pinned: Pinned | None = None) -> None:
        if isinstance(event, EdgeError):
            self._publish(self._sender | {"error": {"code": event.code, "message": str(event)}}, done=True)
        elif isinstance(event, Progress):
            if self._request.progress:
                self._publish({"progress": event._asdict()})
        elif (piece := self._coalescer.add(event)) is not None:
            fields = self._fields(piece)
            if self._resumable and pinned and not self._pinned:
                fields["pinned"], self._pinned = pinned._asdict(), True
            self._publish(fields, done=piece.usage is not None)

    def _fields(self, piece: Piece) -> dict[str, Any]:
        fields: dict[str, Any] = {"text": piece.text}
        if self._request.return_tokens or self._resumable:
            fields["tokens"] = piece.tokens
        some = {
            "reasoning": piece.reasoning,
            "logprobs": encode_logprobs(piece.logprobs),
            "tool_calls": piece.tool_calls,
        }
        fields |= {name: value for name, value in some.items() if value}
        if piece.usage is not None:
            fields |= self._sender | {
                "finish_reason": piece.finish_reason,
                # A small device's last message has no room for more.
                "usage": encode_usage(piece.usage, with_drafts=self._resumable),
            }
            fields["engine"] = piece.engine or fields["engine"]
            fields |= encode_extras(piece, self._request.options)
        return fields

    def _publish(self, fields: dict[str, Any], done: bool = False) -> None:
        room = self._max_packet and self._max_packet - self.transcript.address.size
        try:
            payloads = split_reply(self.id, self._seq, done, fields, room)
        except TooLargeError as error:
            self.respond(error)
            return
        self.done = done
        self._seq += len(payloads)
        for payload in payloads:
            self.transcript.send(payload)


Responder = PlainResponder | JsonResponder
