"""Drops the start of a prompt that is too long, for clients that send all they have each time."""

from bisect import bisect_left
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from edge.errors import ContextError
from edge.text.chat.messages import check_messages
from edge.text.chat.prompt import Encoded

_STEPS = 16  # a text loses this part of the context at a time, so that the next prompt finds its start cached


def is_chat(prompt: object) -> bool:
    return isinstance(prompt, list | tuple) and bool(prompt) and isinstance(prompt[0], Mapping)


def last_turns(prompt: Any, encode: Callable[[Any], Encoded], limit: int) -> list[dict[str, Any]]:
    """The system messages, and the latest turns that fit in `limit` tokens. The last turn always stays."""
    messages = check_messages(prompt)
    cuts = [0, *(at for at, message in enumerate(messages) if at and message["role"] == "user")]

    def shown(cut: int) -> list[dict[str, Any]]:
        return [each for at, each in enumerate(messages) if at >= cut or each["role"] == "system"]

    @cache
    def fits(cut: int) -> bool:
        try:
            return len(encode(shown(cut)).tokens) <= limit
        except ContextError:
            return False

    return messages if fits(0) else shown(cuts[bisect_left(cuts, True, hi=len(cuts) - 1, key=fits)])


def last_tokens(tokens: list[int], limit: int, spared: int) -> list[int]:
    """The first `spared` stay too, as far as they leave a quarter of the room to the end."""
    if len(tokens) <= limit:
        return tokens
    head = tokens[: min(spared, 3 * limit // 4)]
    step = max(1, limit // _STEPS)
    dropped = -(-(len(tokens) - limit) // step) * step
    return head + tokens[len(head) + dropped :]
