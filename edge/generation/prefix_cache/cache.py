"""The prefix cache in memory: keeps snapshots of sequences, and finds the longest that a prompt can reuse."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait

import numpy as np

from edge.engines.snapshots import PAGE, Snapshot, Snapshots
from edge.generation.prefix_cache.disk_cache import DiskCache
from edge.generation.prefix_cache.tokens import Tokens, shared_length

MAX_ENTRIES = 256  # each prompt is compared with all of them
CHECKPOINT_INTERVAL = 256  # tokens between a recurrent model's checkpoints
WORTH_SAVING = 256  # the fewest new tokens for which a file is written
_FIRST_CHECKPOINT = 32  # tokens; an earlier checkpoint would not repay its extra step and its memory


class PrefixCache:
    def __init__(self, snapshots: Snapshots, disk: DiskCache | None = None) -> None:
        self._snapshots = snapshots
        self._disk = disk
        self._entries: dict[Snapshot, Tokens] = {}  # the least recently used first
        self._writes: list[tuple[Snapshot, Tokens, Future[None]]] = []  # under way; their snapshots must stay

    def checkpoints(self, length: int, boundaries: Callable[[], Iterable[int]]) -> dict[int, bool]:
        """The positions at which prefill takes a snapshot, ascending, each with whether to save it to disk.

        A recurrent state can't be cut back, so it is kept wherever a later prompt is likely to differ from
        this one: at the starts of messages, which `boundaries` finds. It is also kept one token before the
        end, since a repeat of this prompt must compute its last token to get logits.
        """
        if not self._snapshots.recurrent:
            return {length: False}
        places = dict.fromkeys(range(CHECKPOINT_INTERVAL, length, CHECKPOINT_INTERVAL), False)
        places |= dict.fromkeys((*boundaries(), length - 1), True)
        return {place: places[place] for place in sorted(places) if _FIRST_CHECKPOINT <= place < length}

    def resume(self, prompt: Tokens) -> tuple[int, int] | None:
        """A new sequence with the longest cached prefix, and its length. The last token is always left."""
        prefix = prompt[:-1]
        best, most = self._longest_match(prefix)
        while self._disk and len(prefix) >= most + PAGE:
            found = self._disk.find(prefix)
            if found.length < most + PAGE:
                break
            sequence = self._snapshots.resume(best, 0 if self._snapshots.recurrent else most // PAGE * PAGE)
            if self._disk.load(found, sequence):
                self.keep(sequence, prefix)
                return sequence, found.length
            self._snapshots.release(sequence)
        if best is None:
            return None
        self._touch(best)
        return self._snapshots.resume(best, most), most

    def keep(self, sequence: int, tokens: Sequence[int] | Tokens) -> None:
        """Snapshot a sequence, which holds a prefix of `tokens`. Redundant and old entries are evicted."""
        snapshot = self._snapshots.take(sequence)
        if snapshot is None:
            return
        new = self._entries[snapshot] = np.array(tokens[: snapshot.length], np.int32)
        self._writes = [write for write in self._writes if not write[2].done()]
        pinned = {write[0] for write in self._writes}
        for other, held in list(self._entries.items())[:-1]:
            if self._snapshots.recurrent and len(held) != len(new):
                continue
            length = shared_length(held, new)
            if length == len(new):
                self._touch(other)
                self._drop(snapshot)
                return
            if length == len(held) and other not in pinned:
                self._drop(other)
        while self._snapshots.size > self._snapshots.budget or len(self._entries) > MAX_ENTRIES:
            self._drop(next(entry for entry in self._entries if entry not in pinned))

    def save(self, computed: Sequence[int], reused: int, checkpoints: dict[int, bool]) -> None:
        """Write a finished job's state to the disk cache, if enough is new. Call `keep` first.

        A prompt that is mostly on disk already may have a tail that differs each time. So the new part of
        such a prompt is saved only after it has been seen a second time: up to the `reused` tokens.
        """
        if not self._disk or len(computed) < WORTH_SAVING:
            return
        tokens = np.array(computed, np.int32)
        # Look at pending writes before the disk cache, so that one that ends in between is not missed.
        pending = [shared_length(each, tokens) for _, each, write in self._writes if not write.done()]
        found = self._disk.find(tokens)
        self._disk.touch(found)
        saved = max((found.length, *pending))
        places = {reused}
        if 2 * saved <= len(tokens):
            places |= {len(tokens), *(place for place, on_disk in checkpoints.items() if on_disk)}
            if not self._snapshots.recurrent:
                places = {len(tokens)}
        for place in sorted(places):
            snapshot, length = self._longest_match(tokens[:place])
            worth = length >= saved + WORTH_SAVING
            if snapshot and worth and (write := self._disk.save(snapshot, tokens[:length], saved)):
                self._writes.append((snapshot, tokens[:length], write))
                saved = length

    def clear_memory(self) -> None:
        """Drop every snapshot. Writes under way hold valid data, so they finish first."""
        wait([write for _, _, write in self._writes])
        self._writes.clear()
        for snapshot in list(self._entries):
            self._drop(snapshot)

    def close(self) -> None:
        if self._disk:
            self._disk.close()

    def _longest_match(self, prefix: Tokens) -> tuple[Snapshot | None, int]:
        best, most = None, 0
        for snapshot, tokens in self._entries.items():
            length = shared_length(tokens, prefix)
            if length > most and (length == len(tokens) or not self._snapshots.recurrent):
                best, most = snapshot, length
        return best, most

    def _touch(self, snapshot: Snapshot) -> None:
        self._entries[snapshot] = self._entries.pop(snapshot)

    def _drop(self, snapshot: Snapshot) -> None:
        del self._entries[snapshot]
        self._snapshots.drop(snapshot)
