"""An MQTT message, its size on the wire, and how a JSON reply is split to fit small packets."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from edge.protocol.errors import TooLargeError

MIN_PACKET = 64  # bytes; the smallest `max_packet` that a device may ask for

# The fields that may be left out of a reply if they don't fit in a packet. All others must arrive.
_OPTIONAL = ("node", "usage", "engine", "focus")


@dataclass(frozen=True)
class Message:
    topic: str
    payload: bytes
    retained: bool = False
    # The fields below exist only in MQTT 5.
    response_topic: str | None = None
    correlation: bytes | None = None
    expires_in: float | None = None  # seconds

    @property
    def size(self) -> int:
        """An upper bound on its packet's bytes: at QoS 1, with correlation data and the longest header."""
        properties = 1 if self.correlation is None else 2 + 3 + len(self.correlation)
        return 5 + 2 + len(self.topic.encode()) + 2 + properties + len(self.payload)


def truncate_utf8(text: bytes, size: int | None) -> bytes:
    """Cut to at most `size` bytes, without splitting a character."""
    return text[:size].decode(errors="ignore").encode()


def split_reply(
    identifier: str | int | None, seq: int, done: bool, fields: dict[str, Any], room: int | None
) -> list[bytes]:
    """Split a reply's `fields` into messages of at most `room` bytes, numbered from `seq`.

    Concatenating the messages' strings and lists gives `fields` again. The last message has `finish_reason`
    or `error`, and as many other details as fit.
    """

    def encode(part: dict[str, Any], number: int, last: bool) -> bytes:
        return msgspec.json.encode(
            {"id": identifier, "seq": number, "text": "", "done": done and last} | part
        )

    whole = encode(fields, seq, True)
    if room is None or len(whole) <= room:
        return [whole]
    size = room

    def fits(part: dict[str, Any]) -> bool:
        return len(encode(part, seq + len(whole), False)) <= size  # an upper bound on any part's `seq`

    if "error" in fields:  # an error is always sent, with its message shortened to fit
        message = fields["error"]["message"]

        def shortened(length: int) -> dict[str, Any]:
            return {"error": fields["error"] | {"message": message[:length]}}

        length = bisect_right(range(1, len(message) + 1), False, key=lambda each: not fits(shortened(each)))
        return [encode(shortened(length), seq, True)]

    parts: list[dict[str, Any]] = []
    # The final fields are packed from the last message backwards, so that it has the most important.
    ending = [name for name in ("finish_reason", *_OPTIONAL) if name in fields]
    closing: list[dict[str, Any]] = []
    for name, value in ((name, fields[name]) for name in ending):
        if (part := next((each for each in closing if fits(each | {name: value})), None)) is not None:
            part[name] = value
        elif fits({name: value}):
            closing.append({name: value})
        elif name not in _OPTIONAL:
            raise _too_small(name)

    def slices(name: str, value: Any) -> Iterator[Any]:
        if name not in ("text", "reasoning") and not isinstance(value, list):
            if not fits({name: value}):
                raise _too_small(name)
            yield value
            return
        while value:
            counts = range(1, min(len(value), size) + 1)
            count = bisect_right(counts, False, key=lambda each: not fits({name: value[:each]}))
            if not count:
                raise _too_small(name)
            yield value[:count]
            value = value[count:]

    for name in sorted(fields.keys() - ending, key=lambda name: (name != "reasoning", name != "text", name)):
        value = fields[name]
        for each in slices(name, value) if value else [value]:
            if parts and name not in parts[-1] and fits(parts[-1] | {name: each}):
                parts[-1][name] = each
            elif each != "":
                parts.append({name: each})
    parts += reversed(closing)
    if not parts or not all(map(fits, parts)):
        raise _too_small("id")
    return [encode(part, seq + at, at == len(parts) - 1) for at, part in enumerate(parts)]


def _too_small(name: str) -> TooLargeError:
    return TooLargeError(f"max_packet is too small for `{name}`")
