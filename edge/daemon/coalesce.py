"""Joins pieces, so that a weak link or an idle event loop is not woken for every token."""

import math
import time
from collections.abc import Callable

from edge.protocol.reply import Piece, joined

WHOLE = math.inf  # the interval for a reply that is not streamed: nothing is sent until its end


class Coalescer:
    """Lets the first text through at once, and then one piece in each `interval` seconds."""

    def __init__(self, interval: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._interval = interval
        self._clock = clock
        self._due = math.inf if interval == WHOLE else -math.inf
        self._held: list[Piece] = []
        self._has_text = False

    def add(self, piece: Piece) -> Piece | None:
        """Buffer a piece. When it is time to send, return all the buffered pieces joined into one."""
        self._held.append(piece)
        self._has_text |= bool(piece.text or piece.reasoning)
        now = self._clock()
        if piece.finish_reason is None and (not self._has_text or now < self._due):
            return None
        coalesced = joined(self._held)
        self._held, self._has_text, self._due = [], False, now + self._interval
        return coalesced
