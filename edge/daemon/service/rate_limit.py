"""Limits how often each client may ask."""

import math

from edge.protocol.errors import RateLimitError

MAX_CLIENTS = 4096  # clients choose their own names, so the table needs a bound


class RateLimiter:
    """A token bucket for each client, which holds `burst` requests and refills at `rate` a second."""

    def __init__(self) -> None:
        self._buckets: dict[str, tuple[float, float]] = {}  # (tokens, time), least recently used first

    def take(self, client: str, rate: float, burst: int, now: float) -> None:
        left, then = self._buckets.pop(client, (burst, now))
        left = min(burst, left + (now - then) * rate)
        self._buckets[client] = (left - 1 if left >= 1 else left, now)
        if len(self._buckets) > MAX_CLIENTS:
            del self._buckets[next(iter(self._buckets))]
        if left < 1:
            raise RateLimitError(
                f"this client asks more than {rate:g} times a second (limits.rate);"
                f" ask again in {math.ceil((1 - left) / rate)} s"
            )
