"""Reads a large file a block at a time, to check it."""

import fcntl
import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

BLOCK = 4 << 20

Reader = Callable[[Path], Iterator[memoryview]]  # a block is valid until the next is asked for


def read_blocks(path: Path, direct: bool = False) -> Iterator[memoryview]:
    buffer = memoryview(mmap.mmap(-1, BLOCK))  # aligned to a page, as O_DIRECT needs
    with path.open("rb", buffering=0) as file:
        if direct:
            with suppress(OSError):  # the file system has no O_DIRECT
                fcntl.fcntl(file, fcntl.F_SETFL, os.O_DIRECT)
        for start in range(0, os.fstat(file.fileno()).st_size, BLOCK):
            yield buffer[: os.preadv(file.fileno(), [buffer], start)]


def read_from_disk(path: Path) -> Iterator[memoryview]:
    """Bypasses the page cache, which would hide damage on the disk, and which a loaded model needs."""
    return read_blocks(path, direct=True)
