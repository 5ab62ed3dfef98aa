"""Learns how often each drafter's guesses come true."""

from collections import defaultdict

from edge.generation.speculation.drafter import Guess

_BANDS = 10  # of confidence
_PRIOR_TRIALS = 4  # what the expected rate counts for, beside the real trials
_KEPT = 0.98  # of the earlier trials' weight, at each new one


class Rate:
    """A share of successes, in which recent trials count most."""

    def __init__(self, kept: float = _KEPT) -> None:
        self._kept, self._successes, self._trials = kept, 0.0, 0.0

    def estimate(self, expected: float) -> float:
        return (self._successes + _PRIOR_TRIALS * expected) / (self._trials + _PRIOR_TRIALS)

    def record(self, success: bool) -> None:
        self._successes = self._successes * self._kept + success
        self._trials = self._trials * self._kept + 1

    def fade(self, kept: float) -> None:
        """Without trials the estimate returns to the expected rate, so that what failed is tried again."""
        self._successes *= kept
        self._trials *= kept


class Acceptance:
    """By drafter, and by band of its confidence."""

    def __init__(self) -> None:
        self.overall: defaultdict[str, Rate] = defaultdict(Rate)
        self._by_band: defaultdict[tuple[str, int], Rate] = defaultdict(Rate)

    def chance(self, drafter: str, guess: Guess) -> float:
        return self._by_band[drafter, int(guess.confidence * _BANDS)].estimate(guess.confidence)

    def record(self, drafter: str, guess: Guess, actual: int) -> None:
        self.overall[drafter].record(guess.token == actual)
        self._by_band[drafter, int(guess.confidence * _BANDS)].record(guess.token == actual)
