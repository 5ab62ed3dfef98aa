"""The prefix cache on disk.

A prefix may span several files, each with the KV cache pages that the files before it lack. A length is
usable if the files cover the pages that each cache group reads there, and one has the recurrent state, if
any. Losing a file only means that its tokens are computed again.
"""

import hashlib
import logging
import os
import shutil
import time
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from edge.board.memory import show_size
from edge.engines.snapshots import Snapshot, Snapshots
from edge.errors import EdgeError
from edge.generation.prefix_cache.snapshot_files import Block, Contents, DamagedError, SnapshotFile, file_size
from edge.generation.prefix_cache.tokens import Tokens, shared_length
from edge.generation.prefix_cache.write_budget import DailyAllowance, Spent, spend
from edge.models.cache_group import PAGE, pages_for
from edge.util.forks import BackgroundThread
from edge.util.lock import writing_in
from edge.util.paths import replacing

log = logging.getLogger(__name__)

LEFT_FREE = 256 << 20  # bytes of the disk that the cache leaves to others
_SUFFIXES = (".state", ".replies")
UNPROVED_BYTES = 8 << 20  # a day, for states that have not proved worth keeping
_TOUCH_AFTER = 3600  # seconds; a file's modification time records its last use, for eviction


class Found(NamedTuple):
    length: int  # the most tokens that can be resumed
    shared: int  # the most that a file has in common with the prompt
    firsts: list[int]  # for each cache group, the index of the first page to load
    files: dict[Contents, int]  # those that hold part of it, each with how many of its tokens match


class DiskCache:
    """One thread at a time may call it. Files are written on a thread of its own."""

    def __init__(self, folder: Path, fingerprint: str, cap: int, snapshots: Snapshots) -> None:
        self._folder = folder
        self._fingerprint = fingerprint
        self._cap = cap
        self._snapshots = snapshots
        self._writer = BackgroundThread("disk-cache")
        self._pending: list[tuple[Contents, Future[None]]] = []  # the writes that may be under way
        self._unproved = DailyAllowance(UNPROVED_BYTES)
        self._over_budget = False  # whether that has been logged

    def find(self, tokens: Tokens, with_pending: bool = False) -> Found:
        """What is found `with_pending` writes can't be loaded."""
        matches, groups = self._matches(tokens, with_pending), self._snapshots.groups
        shared = max(matches.values(), default=0)
        covered = [_covered(matches, number) for number in range(len(groups))]
        lengths = {
            end for file, end in matches.items() if end == len(file.tokens) or not self._snapshots.state_bytes
        }
        for length in sorted(lengths, reverse=True):
            firsts = [
                max(first, group.first_kept(length))
                for group, runs in zip(groups, covered, strict=True)
                for first, end in (runs if group.page_bytes else [(0, length)])
                if first <= group.first_seen(length) and first * PAGE <= length <= end
            ]
            if len(firsts) == len(groups):
                return Found(length, shared, firsts, matches)
        return Found(0, shared, [], {})

    def load(self, found: Found, base: Snapshot | None, shared: int) -> int | None:
        """A new sequence, unless a file is damaged. Pages in `base`'s first `shared` tokens are not read."""
        with self._snapshots.filling(found.length, found.firsts, base, shared) as (sequence, blank):
            reads: dict[SnapshotFile, dict[int, Block]] = {}
            for group, pages in enumerate(blank.pages):
                for index, page in pages.items():
                    file = _file_with_page(found, group, index)
                    reads.setdefault(file, {})[file.block_of(group, index)] = page
            if blank.state.size:
                reads.setdefault(_file_with_state(found), {})[-1] = blank.state
            try:
                for file, blocks in reads.items():
                    file.read(blocks)
                return sequence
            except DamagedError as error:
                self._files.pop(file.path, None)
                log.warning("%s", _discard(file.path, error))
        self._snapshots.release(sequence)
        return None

    def touch(self, found: Found) -> None:
        """Mark the files that `load` would read as used."""
        if not found.length:
            return
        files = {_file_with_state(found)} if self._snapshots.state_bytes else set()
        for number, (group, first) in enumerate(zip(self._snapshots.groups, found.firsts, strict=True)):
            indices = range(first, pages_for(found.length)) if group.page_bytes else ()
            files |= {_file_with_page(found, number, index) for index in indices}
        for file in files:
            with suppress(OSError):
                if abs(time.time() - file.path.stat().st_mtime) > _TOUCH_AFTER:
                    os.utime(file.path)

    def save(self, snapshot: Snapshot, tokens: Tokens, *, proved: bool) -> Future[None] | None:
        """Start writing what the files lack of `tokens`. Keep the snapshot until the write is done.

        Every write needs room in the budget. One that is not `proved` must also fit in `UNPROVED_BYTES`.
        """
        matches, firsts, stop = self._matches(tokens, with_pending=True), [], pages_for(len(tokens))
        for number, group in enumerate(self._snapshots.groups):
            first = group.first_seen(snapshot.earliest) if group.page_bytes else stop
            ends = [end // PAGE for start, end in _covered(matches, number) if start <= first]
            firsts.append(max([first, *ends]))
        contents, page_bytes = Contents(tokens, firsts), [each.page_bytes for each in self._snapshots.groups]
        size = file_size(contents, page_bytes, self._snapshots.state_bytes)
        if not (proved or self._unproved.take(size)) or not self._is_in_budget(size):
            return None
        if (held := self._snapshots.blocks_of(snapshot, [range(first, stop) for first in firsts])) is None:
            return None
        blocks = [*(page for pages in held.pages for page in pages.values()), held.state]
        with suppress(RuntimeError):  # the main thread has ended
            self._pending.append(
                (contents, write := self._writer.submit(self._write, contents, blocks, size))
            )
            return write
        return None

    def save_replies(self, path: Path, data: bytes) -> None:
        """Start writing a memory of replies, which shares this cache's folder, cap and budget."""
        with suppress(RuntimeError):  # the main thread has ended
            self._writer.submit(self._write_replies, path, data)

    def close(self) -> None:
        """Waits for the writes under way."""
        self._writer.shutdown()

    @cached_property
    def _files(self) -> dict[Path, SnapshotFile]:
        files = {}
        with suppress(OSError):
            for path in self._folder.glob(f"{self._fingerprint}-*.state"):
                try:
                    files[path] = SnapshotFile.open(path, self._fingerprint)
                except DamagedError as error:
                    log.warning("%s", _discard(path, error))
        return files

    def _matches(self, tokens: Tokens, with_pending: bool) -> dict[Contents, int]:
        # Look at the pending writes before the files, so that one that ends in between is not missed.
        self._pending = [(contents, write) for contents, write in self._pending if not write.done()]
        files = [contents for contents, _ in self._pending if with_pending] + list(self._files.values())
        return {file: length for file in files if (length := shared_length(file.tokens, tokens))}

    def _is_in_budget(self, size: int) -> bool:
        left = Spent.read(self._folder).budget(self._cap).left
        if size > left and not self._over_budget:
            log.info(
                "a prompt's state of %s is kept in memory only, since %s is left of the write budget;"
                " a larger disk_cache_mb allows more",
                show_size(size),
                show_size(left),
            )
        self._over_budget |= size > left
        return size <= left

    def _write(self, contents: Contents, blocks: list[Block], size: int) -> None:
        digest = hashlib.sha256(contents.tokens.data).hexdigest()[:16]
        name = f"{self._fingerprint}-{digest}-{'-'.join(map(str, contents.firsts))}.state"
        try:
            with writing_in(self._folder):
                self._folder.chmod(0o700)  # the files hold prompts
                if self._make_room(size):
                    file = SnapshotFile.write(self._folder / name, self._fingerprint, contents, blocks)
                    self._files[file.path] = file
        except EdgeError as error:
            log.warning("a prompt's state is kept in memory only: %s", error)

    def _write_replies(self, path: Path, data: bytes) -> None:
        try:
            with writing_in(self._folder):
                self._folder.chmod(0o700)
                if self._make_room(len(data)):
                    with replacing(path) as file:
                        file.write(data)
        except EdgeError as error:
            log.warning("the memory of replies is not saved: %s", error)

    def _make_room(self, size: int) -> bool:
        """Charge the budget, and evict the least recently used files. Both are for all models together."""
        files = {path: path.stat() for path in self._folder.iterdir() if path.suffix in _SUFFIXES}
        used = sum(status.st_size for status in files.values())
        limit = min(self._cap, used + shutil.disk_usage(self._folder).free - LEFT_FREE)
        if size > limit or not spend(self._folder, self._cap, size):
            return False
        for path in sorted(files, key=lambda path: files[path].st_mtime):
            if used + size <= limit:
                break
            self._files.pop(path, None)
            path.unlink(missing_ok=True)
            used -= files[path].st_size
        return True


def used_bytes(folder: Path) -> int:
    total = 0
    for path in folder.glob("*"):
        with suppress(OSError):  # another process has evicted it
            total += path.stat().st_size * (path.suffix in _SUFFIXES)
    return total


def verify(folder: Path) -> list[str]:
    """Read every saved state whole, and delete those that are damaged. Returns what was wrong."""
    problems = []
    for path in sorted(folder.glob("*.state")):
        try:
            SnapshotFile.open(path, path.name.partition("-")[0]).verify()
        except DamagedError as error:
            if path.exists():  # and not just evicted by another process
                problems.append(_discard(path, error))
    return problems


def _covered(matches: dict[Contents, int], group: int) -> list[tuple[int, int]]:
    """The files' unbroken runs of a group's pages: each one's first page, and the position at its end."""
    runs: list[tuple[int, int]] = []
    for first, end in sorted((file.firsts[group], end) for file, end in matches.items()):
        if runs and first * PAGE <= runs[-1][1]:
            runs[-1] = (runs[-1][0], max(runs[-1][1], end))
        elif first * PAGE <= end:
            runs.append((first, end))
    return runs


def _file_with_page(found: Found, group: int, index: int) -> SnapshotFile:
    """Of several, the one that matches furthest, so that few files are read and the others can age."""
    return _furthest(found, (file for file in found.files if file.firsts[group] <= index))


def _file_with_state(found: Found) -> SnapshotFile:
    return _furthest(found, (file for file in found.files if len(file.tokens) == found.length))


def _furthest(found: Found, files: Iterable[Contents]) -> SnapshotFile:
    file = max(files, key=found.files.__getitem__)
    assert isinstance(file, SnapshotFile)
    return file


def _discard(path: Path, cause: DamagedError) -> str:
    with suppress(OSError):
        path.unlink()
    return f"the saved state in {path} will be computed again: {cause}"
