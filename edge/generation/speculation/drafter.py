"""What every source of draft tokens offers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray


class Guess(NamedTuple):
    token: int
    confidence: float  # from 0 to 1, by the drafter's own lights. `Acceptance` learns what it is worth


class Drafter(Protocol):
    """Serves one reply. A `context` is its tokens so far, followed by some that may yet be taken back."""

    name: str

    def observe(self, start: int, states: NDArray[np.float32]) -> None:
        """The model's hidden states from position `start` on. Any that it had after these are taken back."""
        return None

    def cost(self, context: Sequence[int]) -> float:
        """The seconds that a guess would take, or 0 if that is too little to count."""
        return 0.0

    def guess(self, context: Sequence[int]) -> Guess | None:
        """The next token."""
