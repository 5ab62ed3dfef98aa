"""Payloads that are bare text or a bare image, and their answers. Clients and rules both have them."""

import math

from edge.daemon.config import Limits
from edge.daemon.mqtt_config import Answering
from edge.daemon.requests import Request, conversation
from edge.errors import EdgeError, RequestError
from edge.protocol.errors import TooLargeError
from edge.protocol.images import data_url, image_part, is_image
from edge.protocol.mqtt.packets import truncate_utf8
from edge.protocol.reply import Piece


def check_plain_size(payload: bytes, limits: Limits) -> None:
    if not is_image(payload):
        if len(payload) > limits.request_bytes:
            raise TooLargeError.over(limits.request_bytes)
    elif len(payload) > limits.image_bytes:
        raise TooLargeError(
            f"the image is larger than the limit of {limits.image_bytes} bytes (limits.image_bytes)"
        )


def text_of(payload: bytes) -> str:
    try:
        return payload.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        binary = ", nor a JPEG, PNG, WebP or GIF file" * (b"\0" in payload)
        raise RequestError(f"the request is not UTF-8, from byte {error.start}{binary}") from None


def plain_request(settings: Answering, text: str, image: bytes | None = None) -> Request:
    messages = conversation(text, settings.system)
    if image is not None:  # it goes first, so that the prefix cache has it for any other question
        messages[-1]["content"] = [
            image_part(data_url(image), settings.detail),
            {"type": "text", "text": text},
        ]
    return Request(messages, settings.options(), model=settings.model)


class PlainAnswer:
    """Joins a reply's pieces into one payload that fits `max_bytes` and `max_packet`."""

    def __init__(self, settings: Answering) -> None:
        self._settings = settings
        self._text = b""
        self._reasoned = False

    def add(self, piece: Piece, overhead: int) -> bytes | None:
        """The answer, once it is whole or fills the limit. `overhead` is the size of its empty packet."""
        if piece.finish_reason == "cancelled":
            raise EdgeError("cancelled")  # half an answer would look like a whole one
        self._text += piece.text.encode()
        self._reasoned |= bool(piece.reasoning)
        settings, cut_off = self._settings, piece.finish_reason == "length"
        limit, key = self._limit(overhead)
        if not piece.finish_reason:
            # Stop at the byte limit, except in a conversation, whose turn is saved only at its end, and under
            # a schema, regex or choices, where a partial reply is useless.
            if len(self._text) < limit or settings.has_form or "conversation" in settings.options():
                return None
        elif not self._text and (cut_off or self._reasoned):
            # An empty message would look like an answer. This error still makes sense cut to 16 bytes.
            cause = "met the token limit" if cut_off else "stopped"
            raise EdgeError(f"no answer: the model {cause}{' while reasoning' * self._reasoned}")
        elif settings.has_form and (cut_off or len(self._text) > limit):
            raise EdgeError(f"too long for {'max_tokens' if cut_off else key}")
        return self.fitted(self._text, overhead)

    def fitted(self, text: bytes, overhead: int) -> bytes:
        return truncate_utf8(text, int(min(len(text), self._limit(overhead)[0])))

    def _limit(self, overhead: int) -> tuple[float, str]:
        """The most bytes of text that a reply may have, and the config key that sets that limit."""
        packet = (self._settings.max_packet or math.inf) - overhead
        return min((self._settings.max_bytes or math.inf, "max_bytes"), (max(packet, 16), "max_packet"))
