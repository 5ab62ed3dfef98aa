"""The prefix cache on disk.

A prefix may span several files, each with the KV cache pages that the files before it lack. Losing a file
only means that its tokens are computed again.
"""

import hashlib
import logging
import os
import shutil
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from edge.engines.snapshots import PAGE, Snapshot, Snapshots
from edge.errors import EdgeError
from edge.generation.prefix_cache.snapshot_files import Block, DamagedError, SnapshotFile
from edge.generation.prefix_cache.tokens import Tokens, shared_length
from edge.util.lock import writing_in

log = logging.getLogger(__name__)

LEFT_FREE = 256 << 20  # bytes of the disk that the cache leaves to others
_DAY = 24 * 3600
_TOUCH_AFTER = 3600  # seconds; a file's modification time records its last use, for eviction


class Found(NamedTuple):
    length: int  # how many of the tokens the files hold
    pages: list[tuple[SnapshotFile, int]]  # in order, each with the number of tokens covered up to its end
    state: SnapshotFile | None  # the file that holds the recurrent state, if the model has one


class DiskCache:
    """One thread at a time may call it. Files are written on a thread of its own."""

    def __init__(self, folder: Path, fingerprint: str, cap: int, snapshots: Snapshots) -> None:
        self._folder = folder
        self._fingerprint = fingerprint
        self._cap = cap
        self._snapshots = snapshots
        self._writer = ThreadPoolExecutor(1, "disk-cache")
        self._allowance = float(cap)  # bytes that may be written now; it refills by `cap` bytes a day
        self._refilled = time.monotonic()

    def find(self, tokens: Tokens) -> Found:
        matches = [(file, shared_length(file.tokens, tokens)) for file in list(self._files.values())]
        reach, pages = 0, []
        for file, length in sorted(matches, key=lambda match: (match[0].first_page, -match[1])):
            if file.first_page * PAGE <= reach < length:
                pages.append((file, reach := length))
        if not self._snapshots.recurrent:
            return Found(reach, pages, None)
        whole = [file for file, length in matches if len(file.tokens) == length <= reach]
        state = max(whole, key=lambda file: len(file.tokens), default=None)
        return Found(len(state.tokens) if state else 0, pages, state)

    def load(self, found: Found, sequence: int) -> bool:
        """Extend a sequence that ends at a page boundary. On failure, the caller must release it."""
        with self._snapshots.filling(sequence, found.length) as (pages, state):
            reads: dict[SnapshotFile, dict[int, Block]] = {}
            for index, page in pages.items():
                end = min((index + 1) * PAGE, found.length)
                file = next(file for file, length in found.pages if length >= end)
                reads.setdefault(file, {})[index - file.first_page] = page
            if found.state:
                reads.setdefault(found.state, {})[len(found.state.checksums) - 1] = state
            for file, blocks in reads.items():
                try:
                    file.read(blocks, self._snapshots.page_bytes)
                except DamagedError as error:
                    self._files.pop(file.path, None)
                    _discard(file.path, error)
                    return False
            return True

    def touch(self, found: Found) -> None:
        for file in filter(None, [*(file for file, _ in found.pages), found.state]):
            with suppress(OSError):
                if abs(time.time() - file.path.stat().st_mtime) > _TOUCH_AFTER:
                    os.utime(file.path)

    def save(self, snapshot: Snapshot, tokens: Tokens, saved: int) -> Future[None] | None:
        """Start writing what follows the first `saved` tokens. Keep the snapshot until the write is done."""
        first_page = saved // PAGE if self._snapshots.page_bytes else 0
        if (blocks := self._snapshots.blocks_of(snapshot, first_page, len(tokens))) is None:
            return None
        size = sum(block.size + 8 for block in blocks) + tokens.nbytes + 128
        now = time.monotonic()
        self._allowance = min(self._cap, self._allowance + (now - self._refilled) * self._cap / _DAY)
        self._refilled = now
        if size > self._allowance:
            return None
        self._allowance -= size
        with suppress(RuntimeError):  # the main thread has ended
            return self._writer.submit(self._write, tokens, first_page, blocks, size)
        return None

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
                    _discard(path, error)
        return files

    def _write(self, tokens: Tokens, first_page: int, blocks: list[Block], size: int) -> None:
        name = f"{self._fingerprint}-{hashlib.sha256(tokens.data).hexdigest()[:16]}-{first_page}.state"
        try:
            with writing_in(self._folder):
                self._folder.chmod(0o700)  # the files hold prompts
                if self._make_room(size):
                    file = SnapshotFile.write(
                        self._folder / name, self._fingerprint, tokens, first_page, blocks
                    )
                    self._files[file.path] = file
        except EdgeError as error:
            log.warning("a prompt's state is kept in memory only: %s", error)

    def _make_room(self, size: int) -> bool:
        """Evict the least recently used files. The cap is for all models together."""
        files = {path: path.stat() for path in self._folder.glob("*.state")}
        used = sum(status.st_size for status in files.values())
        limit = min(self._cap, used + shutil.disk_usage(self._folder).free - LEFT_FREE)
        if size > limit:
            return False
        for path in sorted(files, key=lambda path: files[path].st_mtime):
            if used + size <= limit:
                break
            self._files.pop(path, None)
            path.unlink(missing_ok=True)
            used -= files[path].st_size
        return True


def _discard(path: Path, cause: DamagedError) -> None:
    log.warning("the saved state in %s will be computed again: %s", path, cause)
    with suppress(OSError):
        path.unlink()
