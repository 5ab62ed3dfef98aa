"""The prefix cache: which tokens' states are kept, and which is the best start for a prompt."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait

import numpy as np

from edge.engines.snapshots import PAGE, Snapshot, Snapshots
from edge.generation.prefix_cache.disk_cache import DiskCache
from edge.generation.prefix_cache.tokens import Tokens, shared_length

MAX_ENTRIES = 256  # each prompt is compared with all of them
INTERVAL = 256  # tokens between a recurrent model's checkpoints
WORTH_SAVING = 256  # tokens that the disk lacks
_SHORTEST = 32  # an earlier checkpoint would save less than its step and its memory cost


class PrefixCache:
    def __init__(self, snapshots: Snapshots, shelf: DiskCache | None = None) -> None:
        self._snapshots = snapshots
        self._shelf = shelf
        self._entries: dict[Snapshot, Tokens] = {}  # the least recently used first
        self._writes: list[tuple[Snapshot, Tokens, Future[None]]] = []  # their snapshots can't be dropped

    def checkpoints(self, length: int, boundaries: Callable[[], Iterable[int]]) -> dict[int, bool]:
        """Where to keep the state while a prompt is read, ascending, and whether the disk should have it too.

        A recurrent state can't be cut back, so it is kept wherever a later prompt is likely to part from this
        one. `boundaries` finds where messages start. The same prompt again needs logits for its last token.
        """
        if not self._snapshots.recurrent:
            return {length: False}
        places = dict.fromkeys(range(INTERVAL, length, INTERVAL), False)
        places |= dict.fromkeys((*boundaries(), length - 1), True)
        return {place: places[place] for place in sorted(places) if _SHORTEST <= place < length}

    def resume(self, prompt: Tokens) -> tuple[int, int] | None:
        """A new sequence that holds the start of the prompt, and how many tokens that is. Never all."""
        wanted = prompt[:-1]
        best, most = self._best(wanted)
        while self._shelf and len(wanted) >= most + PAGE:
            found = self._shelf.find(wanted)
            if found.length < most + PAGE:
                break
            sequence = self._snapshots.resume(best, 0 if self._snapshots.recurrent else most // PAGE * PAGE)
            if self._shelf.load(found, sequence):
                self.keep(sequence, wanted)
                return sequence, found.length
            self._snapshots.release(sequence)
        if best is None:
            return None
        self._touch(best)
        return self._snapshots.resume(best, most), most

    def keep(self, sequence: int, tokens: Sequence[int] | Tokens) -> None:
        """`tokens` start with those that the sequence holds."""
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

    def save(self, held: Sequence[int], reused: int, checkpoints: dict[int, bool]) -> None:
        """Put on disk what is worth the writing, of a request that ended with `held` computed and kept.

        A prompt that is mostly on disk already may have a tail that differs each time. So of such a prompt,
        only the `reused` tokens are saved, which have now come twice.
        """
        if not self._shelf or len(held) < WORTH_SAVING:
            return
        tokens = np.array(held, np.int32)
        # These come first, so that a write that ends meanwhile is found on the shelf.
        pending = [shared_length(each, tokens) for _, each, write in self._writes if not write.done()]
        found = self._shelf.find(tokens)
        self._shelf.touch(found)
        saved = max((found.length, *pending))
        places = {reused}
        if 2 * saved <= len(tokens):
            places |= {len(tokens), *(place for place, wanted in checkpoints.items() if wanted)}
            if not self._snapshots.recurrent:
                places = {len(tokens)}
        for place in sorted(places):
            snapshot, length = self._best(tokens[:place])
            worth = length >= saved + WORTH_SAVING
            if snapshot and worth and (write := self._shelf.save(snapshot, tokens[:length], saved)):
                self._writes.append((snapshot, tokens[:length], write))
                saved = length

    def forget(self) -> None:
        """All that is in memory. What is on its way to the disk is sound, and gets there first."""
        wait([write for _, _, write in self._writes])
        self._writes.clear()
        for snapshot in list(self._entries):
            self._drop(snapshot)

    def close(self) -> None:
        if self._shelf:
            self._shelf.close()

    def _best(self, wanted: Tokens) -> tuple[Snapshot | None, int]:
        best, most = None, 0
        for snapshot, tokens in self._entries.items():
            length = shared_length(tokens, wanted)
            if length > most and (length == len(tokens) or not self._snapshots.recurrent):
                best, most = snapshot, length
        return best, most

    def _touch(self, snapshot: Snapshot) -> None:
        self._entries[snapshot] = self._entries.pop(snapshot)

    def _drop(self, snapshot: Snapshot) -> None:
        del self._entries[snapshot]
        self._snapshots.drop(snapshot)
