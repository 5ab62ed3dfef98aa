"""Limits what the prefix cache writes, since writing wears a card out."""

import time
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from edge.protocol.status import WriteBudget
from edge.util.paths import replacing

DAY = 24 * 3600
FILE = ".budget"
_DAYS_TO_REFILL = 8


class Spent(msgspec.Struct, frozen=True):
    """What all processes together have written to the cache's folder, less what has been refilled since.

    The cap, which is `disk_cache_mb` in bytes, may be written in a burst. An eighth of it refills each day.
    """

    version: Literal[1]
    cap: Annotated[int, msgspec.Meta(ge=0)] = 0  # of the last process that wrote
    size: Annotated[int, msgspec.Meta(ge=0)] = 0
    at: float = 0  # Unix time

    @classmethod
    def read(cls, folder: Path) -> "Spent":
        try:
            return msgspec.json.decode((folder / FILE).read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError, UnicodeError):
            return cls(1)

    def budget(self, cap: int) -> WriteBudget:
        # A board without a clock may have saved a time that is years ahead, and must not wait for it.
        days = min(abs(time.time() - self.at) / DAY, _DAYS_TO_REFILL)
        daily = cap // _DAYS_TO_REFILL
        return WriteBudget(daily=daily, left=min(cap, max(0, cap - self.size) + int(days * daily)))


def spend(folder: Path, cap: int, size: int) -> bool:
    """Take `size` bytes from the budget, if it has them. The caller holds the folder's lock."""
    if affordable := size <= (left := Spent.read(folder).budget(cap).left):
        with replacing(folder / FILE) as file:
            file.write(msgspec.json.encode(Spent(1, cap, cap - left + size, time.time())))
    return affordable


class DailyAllowance:
    """An amount that one process may use up, and that is whole again a day after its first use."""

    def __init__(self, amount: int) -> None:
        self._amount, self._left, self._renewal = amount, 0, 0.0

    def take(self, amount: int) -> bool:
        if (now := time.monotonic()) >= self._renewal:
            self._left, self._renewal = self._amount, now + DAY
        if enough := amount <= self._left:
            self._left -= amount
        return enough
