"""Drafts from earlier replies: a table of fixed size, from n-grams to the token that most often followed."""

import logging
import math
import struct
import time
import zlib
from array import array
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from edge.generation.prefix_cache.disk_cache import DiskCache
from edge.generation.speculation.drafter import Drafter, Guess

log = logging.getLogger(__name__)

SLOTS = 1 << 17  # of eight bytes each
SAVE_INTERVAL = 6 * 3600  # seconds; at most one write in this time, to spare an SD card
# For each length of n-gram, longest first: how many unseen occurrences are assumed to have gone otherwise.
_DOUBT = {8: 0.3, 3: 1.2, 2: 2.0, 1: 5.0}
_MOST_SEEN = 60  # counts are halved here, so that the table follows a change of habit
_HEADER = struct.pack("<8sI", b"EDGERPLY", 1)  # a name and the version. The table follows, compressed


class ReplyMemory(Drafter):
    """One serves all of a model's replies.

    A slot holds, from the top: 16 bits of the n-gram's hash, 32 of the token, 8 for how often that token
    came, and 8 for how often the n-gram was seen.
    """

    name = "memory"

    def __init__(self, disk: DiskCache | None, path: Path) -> None:
        """Without a disk cache, the file at `path` is neither read nor written."""
        self._disk, self._path, table = disk, path, None
        with suppress(OSError):
            if disk and (table := _unpacked(path.read_bytes())) is None:
                log.warning("the saved memory of replies is damaged, so it starts empty")
        self._slots = array("Q", table or bytes(8 * SLOTS))
        self._changed, self._saved = False, -math.inf

    def guess(self, context: Sequence[int]) -> Guess | None:
        for order, doubt in _DOUBT.items():
            key = hash(tuple(context[-order:]))
            slot = self._slots[key % SLOTS]
            if slot and slot >> 48 == key >> 32 & 0xFFFF:
                token, hits, seen = slot >> 16 & 0xFFFFFFFF, slot >> 8 & 255, slot & 255
                return Guess(token, min(hits, seen) / (seen + doubt))
        return None

    def learn(self, tokens: list[int], start: int) -> None:
        """Count the tokens from `start` on."""
        slots = self._slots
        for position in range(start, len(tokens)):
            actual, self._changed = tokens[position], True
            for order in _DOUBT:
                key = hash(tuple(tokens[max(0, position - order) : position]))
                slot, check = slots[key % SLOTS], key >> 32 & 0xFFFF
                token, hits, seen = slot >> 16 & 0xFFFFFFFF, slot >> 8 & 255, slot & 255
                if slot >> 48 != check:
                    if hits > 1:  # another n-gram has proved itself, and gives way only to several
                        slots[key % SLOTS] = slot - (1 << 8)
                        continue
                    token, hits, seen = actual, 1, 0
                elif token == actual:
                    hits += 1
                elif hits <= 1:
                    token, hits = actual, 1
                elif seen % 3 == 2:  # a token that comes a quarter of the time keeps its place
                    hits -= 1
                if max(hits, seen) >= _MOST_SEEN:
                    hits, seen = (hits + 1) // 2, seen // 2
                slots[key % SLOTS] = check << 48 | token << 16 | hits << 8 | seen + 1

    def save(self, now: bool = False) -> None:
        """Write it to the disk cache, if it has changed and the last write was long enough ago."""
        if self._disk and self._changed and (now or time.monotonic() > self._saved + SAVE_INTERVAL):
            self._disk.save_replies(self._path, _HEADER + zlib.compress(self._slots, 1))
            self._changed, self._saved = False, time.monotonic()


def verify(folder: Path) -> list[str]:
    """Delete the saved memories that are damaged. Returns what was wrong."""
    problems = []
    for path in sorted(folder.glob("*.replies")):
        with suppress(OSError):
            if _unpacked(path.read_bytes()) is None:
                problems.append(f"the memory of replies in {path} was damaged, so it starts empty")
                path.unlink()
    return problems


def _unpacked(data: bytes) -> bytes | None:
    """The table, if `data` is a sound file of this version."""
    with suppress(zlib.error):
        stream = zlib.decompressobj()
        table = stream.decompress(data[len(_HEADER) :], 8 * SLOTS + 1)
        if data.startswith(_HEADER) and stream.eof and len(table) == 8 * SLOTS:
            return table
    return None
