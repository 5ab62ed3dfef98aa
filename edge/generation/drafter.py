"""Guesses a reply's next tokens from an earlier place where its last few stood."""

from collections.abc import Sequence

GRAM = 3  # tokens that find a place
SHORT, LONG = 3, 7  # with the token before them, these fill one quad of rows, or two
_SURE = 8  # a match this long gets a long draft
_STRICTEST = 24


class Drafter:
    """It backs off by asking for a longer match after each miss."""

    def __init__(self) -> None:
        self._after: dict[tuple[int, ...], int] = {}  # where the latest of each gram ended
        self._indexed = GRAM
        self._source = 0  # the place that the end of the tokens repeats
        self._length = 0  # of the tokens, when `_source` was found
        self._needed = GRAM

    def draft(self, tokens: Sequence[int], most: int) -> list[int]:
        """`tokens` may only grow between calls."""
        end = len(tokens)
        for place in range(self._indexed, end):
            self._after[tuple(tokens[place - GRAM : place])] = place
        self._indexed = max(self._indexed, end)

        # The passage in hand goes on, unless the latest place with the same gram matches further back.
        places = (
            self._source + end - self._length if self._source else 0,
            self._after.get(tuple(tokens[-GRAM:]), 0),
        )
        place = max(places, key=lambda each: _matched(tokens, each))
        matched = _matched(tokens, place)
        self._source, self._length = place if matched else 0, end
        if matched < self._needed:
            return []
        # A passage that runs into its own copy repeats.
        count = min(most, LONG if matched >= _SURE else SHORT)
        return [tokens[place + i % (end - place)] for i in range(count)]

    def learn(self, accepted: int) -> None:
        """How many tokens of the last draft were right."""
        self._needed = max(GRAM, self._needed - accepted) if accepted else min(_STRICTEST, self._needed + 2)


def _matched(tokens: Sequence[int], place: int) -> int:
    """How many of the tokens before `place` equal the last ones."""
    most = min(place, _STRICTEST)
    return next((back for back in range(most) if tokens[place - 1 - back] != tokens[-1 - back]), most)
