"""Turns one MQTT request into a `Request`, and its events into messages, in plain text or in JSON."""

import base64
import struct
from typing import Any

from edge.daemon.coalesce import WHOLE, Coalescer
from edge.daemon.config import Config
from edge.daemon.mqtt.dedup import Transcript
from edge.daemon.mqtt.parsing import Envelope, identify, parse_request
from edge.daemon.mqtt.plain import PlainAnswer, check_plain_size, plain_request, text_of
from edge.daemon.openai.bodies import check_constraint_size, check_size, decode
from edge.daemon.requests import Event, Pinned, Progress, Request
from edge.errors import EdgeError, RequestError
from edge.protocol.errors import TooLargeError
from edge.protocol.images import is_image
from edge.protocol.mqtt.packets import split_reply
from edge.protocol.reply import Piece, Vectors
from edge.protocol.reply_json import encode_extras, encode_logprobs, encode_usage

STREAM_INTERVAL = 0.1  # seconds between the messages of a streamed reply
SMALL = 512  # bytes of a payload that every broker is expected to take
IMAGE_PROMPT = "Describe this image."  # for a client whose config has neither `prompt` nor `system`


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
        self._limits = config.limits
        self._answer = PlainAnswer(self._config)

    def open(self) -> Envelope:
        check_plain_size(self._payload, self._limits)
        return Envelope(conversation=self._config.conversation or None)

    def parse(self) -> Request:
        config, payload, self._payload = self._config, self._payload, b""
        if is_image(payload):
            return plain_request(config, config.prompt or ("" if config.system else IMAGE_PROMPT), payload)
        if not (text := text_of(payload)).strip():
            raise RequestError("the request is empty")
        return plain_request(config, text)

    def accepted(self, acceptance: dict[str, Any]) -> None:
        """Plain text has no message for this."""

    def respond(self, event: Event, pinned: Pinned | None = None) -> None:
        if isinstance(event, ExpiredError):
            self.done = True  # send nothing: with no id, it would look like the next question's answer
        elif isinstance(event, EdgeError):
            self._finish(self._error(event))
        elif isinstance(event, Piece):
            try:
                answer = self._answer.add(event, self.transcript.address.size)
            except EdgeError as error:
                answer = self._error(error)
            if answer is not None:
                self._finish(answer)

    def too_large(self, what: str, size: int) -> bytes:
        return self._error(_refused(what, size))

    def _error(self, error: EdgeError) -> bytes:
        return self._answer.fitted(f"error: {error}".encode(), self.transcript.address.size)

    def _finish(self, payload: bytes) -> None:
        self.done = True
        self.transcript.send(payload, self.too_large("reply", len(payload)) if len(payload) > SMALL else None)


class JsonResponder:
    """Takes a JSON request, and answers with numbered JSON messages."""

    def __init__(
        self,
        payload: bytes,
        transcript: Transcript,
        config: Config,
        client: str,
        engine: str | None,
        broker_limit: int | None,
    ) -> None:
        self.id = identify(payload)
        self.done = False
        self.transcript = transcript
        self._payload = payload
        self._limits = config.limits
        self._sender = {"node": config.mqtt.node, "engine": engine}
        own = config.mqtt.clients.get(client)
        self._max_packet = own.max_packet if own else None
        self._broker_limit = broker_limit
        self._seq = 0
        self._resumable = self._pinned = self._base64 = False

    def open(self) -> Envelope:
        check_size(self._payload, self._limits)
        envelope = decode(self._payload, Envelope, self._limits.json_depth)
        self._max_packet = envelope.max_packet or self._max_packet
        self._resumable = bool(envelope.resumable)
        self._base64 = envelope.encoding_format == "base64"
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
        self._payload = b""  # the request has its own copy of any images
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
        if self._base64 and isinstance(piece, Vectors):
            packed = (struct.pack(f"<{len(each)}f", *each) for each in piece.vectors)
            fields["vectors"] = [base64.b64encode(each).decode() for each in packed]
        return fields

    def too_large(self, what: str, size: int) -> bytes:
        error = _refused(what, size)
        return self._split({"error": {"code": error.code, "message": str(error)}}, done=True)[0]

    def _publish(self, fields: dict[str, Any], done: bool = False) -> None:
        try:
            payloads = self._split(fields, done)
            if len(payloads) > 1 and self._resumable and "tokens" in fields and not self._request.encodes:
                raise _refused("reply", sum(map(len, payloads)))  # its text and tokens must arrive together
        except TooLargeError as error:
            self.respond(error)
            return
        self.done = done
        for payload in payloads:
            substitute = self.too_large("reply", len(payload)) if len(payload) > SMALL else None
            self._seq += 1
            self.transcript.send(payload, substitute)

    def _split(self, fields: dict[str, Any], done: bool) -> list[bytes]:
        limits = {
            self._broker_limit: f"the broker's limit of {self._broker_limit} bytes",
            self._max_packet: "max_packet",
        }
        size = min(filter(None, limits), default=None)
        room = size and size - self.transcript.address.size
        return split_reply(self.id, self._seq, done, fields, room, limits[size])


def _refused(what: str, size: int) -> TooLargeError:
    return TooLargeError(f"too large: the broker did not take a {what} of {size} bytes")


Responder = PlainResponder | JsonResponder
