"""Drops the start of a prompt that is too long, for clients that send their whole history each time."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache
from math import inf
from typing import Any

from edge.errors import ContextError
from edge.text.chat.messages import Messages, check_messages
from edge.text.chat.prompt import Encoded

# A text is cut in steps of 1/16 of the limit. The next prompt then usually starts alike, and hits the cache.
_STEPS = 16
# The most of the limit that a text's spared start, or a whole system message, may fill.
_SPARED_SHARE = 3 / 4
_CHARACTERS_PER_TOKEN = 8  # a generous estimate; prose has about four
_READ_BYTES = 1 << 17  # about this much of a text is tokenized, even where far less could fit
_LEAST_KEPT = 32  # characters of a message that is cut


def prompt_size(encode: Callable[[Any], Encoded], prompt: object) -> float:
    """In tokens, or infinite if it is too long even to encode."""
    try:
        return len(encode(prompt).tokens)
    except ContextError:
        return inf


def first_fitting(cuts: list[int], size: Callable[[int], float], limit: float) -> int:
    """The first of `cuts` that brings a chat's `size` within `limit`, or else the last."""
    return cuts[bisect_left(cuts, True, hi=len(cuts) - 1, key=lambda cut: size(cut) <= limit)]


def last_turns(prompt: Any, encode: Callable[[Any], Encoded], limit: int) -> tuple[Messages, list[str]]:
    """The system messages, and the latest turns that fit in `limit` tokens. The last turn always stays.

    Like the functions below, it also returns the warnings that say what was cut.
    """
    messages = check_messages(prompt)
    cuts = [0, *(at for at, message in enumerate(messages) if at and message["role"] == "user")]

    def shown(cut: int) -> Messages:
        return [each for at, each in enumerate(messages) if at >= cut or each["role"] == "system"]

    size = cache(lambda cut: prompt_size(encode, shown(cut)))
    kept = messages if size(0) <= limit else shown(first_fitting(cuts, size, limit))
    dropped = len(messages) - len(kept)
    return kept, [_warning(f"the oldest {dropped:,} of its {len(messages):,} messages")] if dropped else []


def last_characters(
    messages: Messages, encode: Callable[[Any], Encoded], limit: int, context: int
) -> tuple[Messages, list[str]]:
    """If the messages leave no room for a reply, the longest texts lose their starts, until they fit `limit`.

    System messages are cut only if they are too long themselves. Tools and images are never cut.
    """
    if prompt_size(encode, messages) < context:
        return messages, []

    def capped(most: int, spare_system: bool) -> Messages:
        return [
            each if spare_system and each["role"] == "system" else _end_of(each, most) for each in messages
        ]

    def size(most: int, spare_system: bool) -> float:
        return prompt_size(encode, capped(most, spare_system))

    if (least := size(_LEAST_KEPT, spare_system=False)) >= context:
        return messages, []  # to be refused, with its true size
    if least > _SPARED_SHARE * limit:  # then the texts and the reply share what the tools and images leave
        limit = max(limit, int(least + context) // 2)
    spare_system = size(_LEAST_KEPT, spare_system=True) <= least + _SPARED_SHARE * (limit - least)
    longest = min(max(map(_length, messages)), limit * _CHARACTERS_PER_TOKEN)
    caps = [*range(longest, _LEAST_KEPT, -max(1, limit // _STEPS)), _LEAST_KEPT]
    kept = capped(first_fitting(caps, lambda most: size(most, spare_system), limit), spare_system)
    return kept, [
        _warning(f"the first {lost:,} of the {_length(old):,} characters of a message from the {old['role']}")
        for old, new in zip(messages, kept, strict=True)
        if (lost := _length(old) - _length(new))
    ]


def last_tokens(
    prompt: object, tokens_of: Callable[[object], list[int]], limit: int, spare: int, bos: int | None
) -> tuple[list[int], list[str]]:
    """Cut a text or tokens to at most `limit` tokens. A BOS, or a text's first `spare` characters, stay."""
    unread = 0  # characters of a huge text that are dropped without being tokenized
    if isinstance(prompt, str):
        size = len(prompt.encode(errors="replace")) or 1
        most = max(_READ_BYTES * len(prompt) // size, limit * _CHARACTERS_PER_TOKEN)
        spare = min(spare, most)
        unread = max(0, len(prompt) - spare - most)
        prompt = prompt[:spare] + prompt[spare + unread :]
    tokens = kept = tokens_of(prompt)
    if len(tokens) > limit:
        spared = len(tokens_of(prompt[:spare])) if spare and isinstance(prompt, str) else tokens[0] == bos
        head = tokens[: min(spared, int(_SPARED_SHARE * limit))]
        step = max(1, limit // _STEPS)
        dropped = -(-(len(tokens) - limit) // step) * step
        kept = head + tokens[len(head) + dropped :]
    lost = len(tokens) - len(kept)
    if unread:
        return kept, [_warning(f"{unread:,} characters and {lost:,} further tokens")]
    return kept, [_warning(f"{lost:,} of its {len(tokens):,} tokens")] if lost else []


def _length(message: dict[str, Any]) -> int:
    content = message["content"]
    return len(content) if isinstance(content, str) else sum(len(part.get("text", "")) for part in content)


def _end_of(message: dict[str, Any], most: int) -> dict[str, Any]:
    """The message with only the last `most` characters of its text."""
    content, excess = message["content"], max(0, _length(message) - most)
    if isinstance(content, str):
        return message | {"content": content[excess:]}
    parts = []
    for part in content:
        parts.append(part | {"text": part["text"][excess:]} if part["type"] == "text" else part)
        excess = max(0, excess - len(part.get("text", "")))
    return message | {"content": parts}


def _warning(lost: str) -> str:
    return f"The prompt was too long for the context, and was cut: it lost {lost}."
