"""An MQTT message, its size on the wire, and how a JSON reply is split to fit small packets."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from edge.protocol.errors import TooLargeError

MIN_PACKET = 64  # bytes; the smallest `max_packet` that a device may ask for

# The fields that may be left out of a reply if they don't fit in a packet. All others must arrive.
_OPTIONAL = ("node", "usage", "engine", "focus")
_TEXTS = ("text", "reasoning")  # the strings that may be cut between messages


@dataclass(frozen=True)
class Message:
    topic: str
    payload: bytes
    retained: bool = False
    # The fields below exist only in MQTT 5.
    response_topic: str | None = None
    correlation: bytes | None = None
    expires_in: float | None = None  # seconds
    # Not sent. It tells the receiver of the loss, if the broker doesn't take a packet of this size.
    substitute: "Message | None" = None

    @property
    def size(self) -> int:
        """An upper bound on its packet's bytes: at QoS 1, with correlation data and the longest header."""
        properties = 1 if self.correlation is None else 2 + 3 + len(self.correlation)
        return 5 + 2 + len(self.topic.encode()) + 2 + properties + len(self.payload)


def truncate_utf8(text: bytes, size: int | None) -> bytes:
    """Cut to at most `size` bytes, without splitting a character."""
    return text[:size].decode(errors="ignore").encode()


def split_reply(
    identifier: str | int | None,
    seq: int,
    done: bool,
    fields: dict[str, Any],
    room: int | None,
    limit: str = "max_packet",
) -> list[bytes]:
    """Split a reply's `fields` into messages of at most `room` bytes, numbered from `seq`.

    Concatenating the messages' strings and lists gives `fields` again. The last message has `finish_reason`
    or `error`, and as many other details as fit. `limit` names the cause of `room` in an error.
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

    def longest(value: Any, part: Callable[[Any], dict[str, Any]]) -> Any:
        """The longest start of a string or a list that fits. The cost follows its length, not `value`'s."""
        bound = 1
        while bound < len(value) and fits(part(value[:bound])):
            bound *= 2
        counts = range(1, min(bound, len(value)) + 1)
        return value[: bisect_right(counts, False, key=lambda count: not fits(part(value[:count])))]

    def too_small(name: str) -> TooLargeError:
        return TooLargeError(f"{limit} is too small for `{name}`")

    if error := fields.get("error"):  # an error is always sent, with its message shortened to fit
        message = longest(error["message"], lambda start: {"error": error | {"message": start}})
        return [encode({"error": error | {"message": message}}, seq, True)]
    if warnings := fields.get("warnings"):  # a long warning must not cost the answer
        fields = fields | {
            "warnings": [longest(each, lambda start: {"warnings": [start]}) for each in warnings]
        }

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
            raise too_small(name)

    def slices(name: str, value: Any) -> Iterator[Any]:
        if name not in _TEXTS and not isinstance(value, list):
            if not fits({name: value}):
                raise too_small(name)
            yield value
            return
        while value:
            if not (start := longest(value, lambda start: {name: start})):
                raise too_small(name)
            yield start
            value = value[len(start) :]

    for name in sorted(fields.keys() - ending, key=lambda name: (name != "reasoning", name != "text", name)):
        value = fields[name]
        for each in slices(name, value) if value else [value]:
            if parts and name not in parts[-1] and fits(parts[-1] | {name: each}):
                parts[-1][name] = each
            elif each != "":
                parts.append({name: each})
    parts += reversed(closing)
    if not parts or not all(map(fits, parts)):
        raise too_small("id")
    return [encode(part, seq + at, at == len(parts) - 1) for at, part in enumerate(parts)]


def join_reply(parts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The fields that `split_reply` spread over `parts`."""
    fields: dict[str, Any] = {}
    for part in parts:
        for name, value in part.items():
            if name in fields and (name in _TEXTS or isinstance(value, list)):
                fields[name] += value
            else:
                fields[name] = list(value) if isinstance(value, list) else value
    return fields
