"""Finds that a text has too many tokens, without tokenizing all of it.

The `tokenizers` library needs about 200 bytes of memory for each byte of the text that it is given.
"""

from collections.abc import Callable, Sized
from typing import NamedTuple

SLICE_CHARACTERS = 1 << 13
WHOLE_BYTES = 1 << 15  # a text up to this long, in UTF-8, is cheap enough to tokenize in one piece
_CUT_TOKENS = 32  # more than a cut can add, even through a control token's spelling


class Excess(NamedTuple):
    """The start of a text that is already past the limit."""

    characters: int
    tokens: int  # an estimate


def find_excess(text: str, encode: Callable[[str], Sized], limit: int, fewest: int = 0) -> Excess | None:
    """None if the text is short, or may fit in `limit` tokens. A whole slice counts as at least `fewest`."""
    if len(text) <= WHOLE_BYTES and len(text.encode()) <= WHOLE_BYTES:
        return None
    count = 0
    for cuts, start in enumerate(range(0, len(text), SLICE_CHARACTERS), 1):
        part = text[start : start + SLICE_CHARACTERS]
        count += max(len(encode(part)), fewest * len(part) // SLICE_CHARACTERS)
        if count > limit + cuts * _CUT_TOKENS:
            return Excess(start + len(part), count)
    return None
