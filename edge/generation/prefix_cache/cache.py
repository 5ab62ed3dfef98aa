"""The prefix cache in memory: keeps snapshots of sequences, and finds the longest that a prompt can reuse."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, wait
from typing import NamedTuple

import numpy as np

from edge.engines.snapshots import Snapshot, Snapshots
from edge.generation.prefix_cache import checkpoints
from edge.generation.prefix_cache.admission import WORTH_SAVING, Admission
from edge.generation.prefix_cache.checkpoints import Checkpoints
from edge.generation.prefix_cache.disk_cache import DiskCache
from edge.generation.prefix_cache.tokens import Tokens, shared_length
from edge.models.cache_group import PAGE

MAX_ENTRIES = 256  # each prompt is compared with all of them


class Resumed(NamedTuple):
    sequence: int | None  # None if nothing can be reused
    length: int
    checkpoints: Checkpoints  # the prompt's own, and perhaps one where it parts from an earlier prompt


class PrefixCache:
    def __init__(self, snapshots: Snapshots, disk: DiskCache | None = None) -> None:
        self._snapshots = snapshots
        self._disk = disk
        self._admission = Admission()
        self._entries: dict[Snapshot, Tokens] = {}  # the least recently used first
        self._writes: list[tuple[Snapshot, Future[None]]] = []  # under way; their snapshots must stay

    def checkpoints(self, length: int, boundaries: Callable[[], Iterable[int]]) -> Checkpoints:
        return checkpoints.for_prompt(self._snapshots, length, boundaries)

    def resume(self, prompt: Tokens, planned: Checkpoints) -> Resumed:
        """A new sequence with the longest cached prefix. The last token is always left."""
        prefix, sequence = prompt[:-1], None
        matches = self._matches(prefix)
        best, most = _longest_usable(matches, len(prefix))
        nearest = max(matches, key=matches.__getitem__, default=None)
        shared = in_memory = matches[nearest] if nearest else 0
        while self._disk and sequence is None and len(prefix) >= most + PAGE:
            found = self._disk.find(prefix)
            shared = max(in_memory, found.shared)
            if found.length < most + PAGE:
                break
            if (sequence := self._disk.load(found, nearest, in_memory)) is not None:
                self.keep(sequence, prefix)
                most = found.length
        if best and sequence is None:
            self._touch(best)
            sequence = self._snapshots.resume(best, most)
            self._drop_outgrown(matches, {most, *planned})  # now, so that this prefill reuses their pages
        return Resumed(sequence, most, checkpoints.with_branch(self._snapshots, planned, most, shared))

    def keep(self, sequence: int, tokens: Sequence[int] | Tokens) -> None:
        """Snapshot a sequence, which holds a prefix of `tokens`. Redundant and old entries are evicted."""
        snapshot = self._snapshots.take(sequence)
        if snapshot is None:
            return
        new = np.array(tokens[: snapshot.length], np.int32)
        matches, pinned = self._matches(new), self._pinned()
        self._entries[snapshot] = new
        for other, length in matches.items():
            if length == snapshot.length and other.earliest <= snapshot.earliest:
                self._touch(other)
                self._drop(snapshot)
                return
            if length == other.length and snapshot.earliest <= other.earliest and other not in pinned:
                self._drop(other)
        while self._snapshots.size > self._snapshots.budget or len(self._entries) > MAX_ENTRIES:
            self._drop(next(entry for entry in self._entries if entry not in pinned))

    def finish(self, sequence: int, computed: Sequence[int], reused: int, planned: Checkpoints) -> None:
        """Keep the state of a job that has ended. Its sequence holds the `computed` tokens."""
        tokens = np.array(computed, np.int32)
        self.keep(sequence, tokens)
        matches = self._matches(tokens)
        self._save(tokens, matches, reused, planned)
        self._drop_outgrown(matches, {reused, *planned, len(tokens)})

    def _drop_outgrown(self, matches: dict[Snapshot, int], places: set[int]) -> None:
        """Drop a conversation's older snapshots, which would hold every window and every turn's state.

        Those stay that serve the first token, one of `places`, or a place where another entry branches off.
        """
        places = {1, *places} | {length for entry, length in matches.items() if length < entry.length}
        serving = {_longest_usable(matches, place)[0] for place in places} | self._pinned()
        for entry, length in matches.items():
            if length == entry.length and entry not in serving:
                self._drop(entry)

    def _save(self, tokens: Tokens, matches: dict[Snapshot, int], reused: int, planned: Checkpoints) -> None:
        """Write what has proved worth keeping of a finished job's state, and more of it if that is small."""
        if not self._disk or len(tokens) < WORTH_SAVING:
            return
        saved = self._disk.find(tokens, with_pending=True).length
        self._disk.touch(self._disk.find(tokens))
        prompt = tokens[: max(planned, default=0)]
        proved = self._admission.worth(prompt, saved, reused)
        if proved and proved == len(prompt):  # the chat's next turn will have the reply too
            proved = min(len(tokens), proved + WORTH_SAVING - 1)
        places = {proved, reused}
        if 2 * saved <= len(tokens):  # or else the rest may be a tail that differs each time
            places |= {len(tokens), *(place for place, on_disk in planned.items() if on_disk)}
        usable: dict[Snapshot, list[int]] = {}
        for place in sorted(places):
            snapshot, length = _longest_usable(matches, place)
            if snapshot:
                usable.setdefault(snapshot, []).append(length)
        for snapshot, lengths in usable.items():
            for length in reversed(lengths):  # the longest that can be afforded
                if length < saved + WORTH_SAVING:
                    break
                if write := self._disk.save(snapshot, tokens[:length], proved=length <= proved):
                    self._writes.append((snapshot, write))
                    if self._snapshots.state_bytes:  # each file has a whole state, but only the new pages
                        saved = length
                    break

    def clear_memory(self) -> None:
        """Drop every snapshot. Writes under way hold valid data, so they finish first."""
        wait([write for _, write in self._writes])
        self._writes.clear()
        for snapshot in list(self._entries):
            self._drop(snapshot)

    def close(self) -> None:
        if self._disk:
            self._disk.close()

    def _matches(self, tokens: Tokens) -> dict[Snapshot, int]:
        """The entries that start as `tokens` do, each with how many it has in common with them."""
        return {
            entry: length for entry, own in self._entries.items() if (length := shared_length(own, tokens))
        }

    def _pinned(self) -> set[Snapshot]:
        self._writes = [(snapshot, write) for snapshot, write in self._writes if not write.done()]
        return {snapshot for snapshot, _ in self._writes}

    def _touch(self, snapshot: Snapshot) -> None:
        self._entries[snapshot] = self._entries.pop(snapshot)

    def _drop(self, snapshot: Snapshot) -> None:
        del self._entries[snapshot]
        self._snapshots.drop(snapshot)


def _longest_usable(matches: dict[Snapshot, int], limit: int) -> tuple[Snapshot | None, int]:
    """The entry that resumes the most tokens, up to `limit`. Of equals, the one that goes furthest back."""
    usable = [(entry, min(length, limit)) for entry, length in matches.items()]
    usable = [(entry, length) for entry, length in usable if length >= max(entry.earliest, 1)]
    return max(usable, key=lambda match: (match[1], -match[0].earliest), default=(None, 0))
