"""Notices a reply that is caught in a loop: it keeps writing the very same block of tokens.

It sees only the reply's own tokens, so speculation, batching and resuming can't change where a reply ends.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from edge.generation.options import Options

# A repetition is a loop once it fills `MIN_TOKENS` and has come `MIN_REPEATS` times. That lets through a
# sentence that was asked for a hundred times, and a table's rows never count, since they differ.
MIN_TOKENS = 1000
MIN_REPEATS = 4
MAX_PERIOD = 1024  # tokens in the block

_REGEX_COUNT = re.compile(r"\{(\d{1,9})[,}]")


class LoopDetector:
    def __init__(self, options: Options) -> None:
        # Each array has an entry for each period, from 1 up.
        periods = np.arange(1, MAX_PERIOD + 1)
        self._recent = np.full(MAX_PERIOD, -1)  # the token that many places back
        self._matches = np.zeros(MAX_PERIOD, np.int64)  # how many tokens in a row have equalled that one
        repeats = max(MIN_REPEATS, _demanded_repeats(options) + 1)
        self._needed = np.maximum(MIN_TOKENS, repeats * periods) - periods

    def add(self, token: int) -> str | None:
        """Take the reply's next token. If the reply is now in a loop, return a warning that describes it."""
        self._matches += 1
        self._matches *= self._recent == token
        self._recent[1:] = self._recent[:-1]
        self._recent[0] = token
        if not (looping := self._matches >= self._needed).any():
            return None
        period = int(looping.argmax()) + 1
        block = f"{period:,} tokens" if period > 1 else "token"
        return (
            f"The reply was stopped in a loop: it wrote the same {block}"
            f" {self._matches[period - 1] // period + 1:,} times in a row. Set a token limit to let it go on."
        )


def _demanded_repeats(options: Options) -> int:
    """The most items or characters that the output format, or a tool's schema, insists on."""
    form, tools = options.format, options.tools
    asked = [form and {"schema": form.schema, "pattern": form.regex}, tools and tools.allowed]
    return int(min(max(_counts(asked), default=0), 2**31))


def _counts(value: Any) -> Iterator[float]:
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            yield from _counts(item)
        elif key in ("minItems", "minLength") and isinstance(item, int | float) and item > 0:
            yield item
        elif key == "pattern" and isinstance(item, str):
            yield from map(int, _REGEX_COUNT.findall(item))
