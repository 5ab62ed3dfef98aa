"""Drafts by prompt lookup: finds where the last few tokens came before, and copies what followed."""

from collections.abc import Sequence
from itertools import count

from edge.generation.speculation.drafter import Drafter, Guess

_ORDERS = (3, 2, 1)  # tokens in a lookup key
_LONGEST_PROMPT = 8192  # tokens at its end that are indexed; each takes about 300 bytes
_LONGEST_MATCH = 24  # a longer one is no more convincing


class PromptLookup(Drafter):
    name = "lookup"

    def __init__(self, tokens: list[int]) -> None:
        """`tokens` are the prompt and the reply so far. They may only grow."""
        self._tokens = tokens
        self._after: dict[tuple[int, ...], int] = {}  # the position after each n-gram's latest occurrence
        self._indexed = max(0, len(tokens) - _LONGEST_PROMPT)
        self._distance = 0  # how far back the last guess was copied from

    def guess(self, context: Sequence[int]) -> Guess | None:
        if self._indexed < len(self._tokens):
            self._index()
        end, latest = len(context), 0
        for order in _ORDERS:
            if latest := self._after.get(tuple(context[-order:]), 0):
                break
        # Keep copying the same passage, unless the n-gram's latest occurrence gives a longer match.
        position = end - self._distance if 0 < self._distance < end else 0
        matched = _match_length(context, position)
        if latest != position and (longer := _match_length(context, latest)) > matched:
            position, matched = latest, longer
        if not matched:
            return None
        self._distance = end - position
        return Guess(context[position], matched**2 / (matched**2 + matched + 6))

    def _index(self) -> None:
        for order in _ORDERS:
            first = max(order, self._indexed)
            recent = self._tokens[first - order : -1]
            ngrams = zip(*(recent[offset:] for offset in range(order)), strict=False)
            self._after.update(zip(ngrams, count(first)))
        self._indexed = len(self._tokens)


def _match_length(tokens: Sequence[int], position: int) -> int:
    """How many of the tokens before `position` equal the last ones."""
    most = min(position, _LONGEST_MATCH)
    for back in range(most):
        if tokens[position - 1 - back] != tokens[-1 - back]:
            return back
    return most
