"""Drafts tokens by prompt lookup: finds where the last few tokens came before, and copies what followed."""

from collections.abc import Sequence

NGRAM = 3  # tokens in a lookup key
SHORT_DRAFT, LONG_DRAFT = 3, 7  # draft lengths; with the token before it, a draft fills 4 or 8 rows
_GOOD_MATCH = 8  # a match this long gets a long draft
_MAX_MATCH = 24  # the longest match that is ever required


class Drafter:
    """After a draft that is wholly rejected, it requires a longer match before it drafts again."""

    def __init__(self) -> None:
        self._after: dict[tuple[int, ...], int] = {}  # the position after each n-gram's latest occurrence
        self._indexed = NGRAM
        self._source = 0  # the position that the last draft was copied from, or 0
        self._length = 0  # how many tokens there were at that time
        self._needed = NGRAM  # the shortest match that gives a draft

    def draft(self, tokens: Sequence[int], most: int) -> list[int]:
        """`tokens` may only grow between calls."""
        end = len(tokens)
        for position in range(self._indexed, end):
            self._after[tuple(tokens[position - NGRAM : position])] = position
        self._indexed = max(self._indexed, end)

        # Keep copying the same passage, unless the n-gram's latest occurrence gives a longer match.
        positions = (
            self._source + end - self._length if self._source else 0,
            self._after.get(tuple(tokens[-NGRAM:]), 0),
        )
        position = max(positions, key=lambda each: _match_length(tokens, each))
        matched = _match_length(tokens, position)
        self._source, self._length = position if matched else 0, end
        if matched < self._needed:
            return []
        # If the copy reaches the end of the tokens, it wraps around, which continues a repeating pattern.
        count = min(most, LONG_DRAFT if matched >= _GOOD_MATCH else SHORT_DRAFT)
        return [tokens[position + i % (end - position)] for i in range(count)]

    def learn(self, accepted: int) -> None:
        """`accepted` is how many tokens of the last draft were right."""
        self._needed = max(NGRAM, self._needed - accepted) if accepted else min(_MAX_MATCH, self._needed + 2)


def _match_length(tokens: Sequence[int], position: int) -> int:
    """How many of the tokens before `position` equal the last ones."""
    most = min(position, _MAX_MATCH)
    return next((back for back in range(most) if tokens[position - 1 - back] != tokens[-1 - back]), most)
