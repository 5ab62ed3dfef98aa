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


def prompt_size(encode: Callable[[Any], Encoded], prompt: object) -> float:
    """In tokens, or infinite if it is too long even to encode."""
    try:
        return len(encode(prompt).tokens)
    except ContextError:
        return inf


def first_fitting(cuts: list[int], size: Callable[[int], float], limit: float) -> int:
    """The first of `cuts` that brings a chat's `size` within `limit`, or else the last."""
    return cuts[bisect_left(cuts, True, hi=len(cuts) - 1, key=lambda cut: size(cut) <= limit)]


def last_turns(prompt: Any, encode: Callable[[Any], Encoded], limit: int) -> Messages:
    """The system messages, and the latest turns that fit in `limit` tokens. The last turn always stays."""
    messages = check_messages(prompt)
    cuts = [0, *(at for at, message in enumerate(messages) if at and message["role"] == "user")]

    def shown(cut: int) -> Messages:
        return [each for at, each in enumerate(messages) if at >= cut or each["role"] == "system"]

    size = cache(lambda cut: prompt_size(encode, shown(cut)))
    return messages if size(0) <= limit else shown(first_fitting(cuts, size, limit))


def last_tokens(tokens: list[int], limit: int, spared: int) -> list[int]:
    """Cut to at most `limit` tokens. The first `spared` are kept too, up to three quarters of the limit."""
    if len(tokens) <= limit:
        return tokens
    head = tokens[: min(spared, 3 * limit // 4)]
    step = max(1, limit // _STEPS)
    dropped = -(-(len(tokens) - limit) // step) * step
    return head + tokens[len(head) + dropped :]
