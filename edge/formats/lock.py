"""Lets one process at a time fill a folder of the cache."""

import fcntl
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge.errors import EdgeError


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, which the kernel frees if the holder dies, and explain a failure to write."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ".lock").open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"Waiting for another process that is writing to {folder}", file=sys.stderr)
                fcntl.flock(lock, fcntl.LOCK_EX)
            for abandoned in folder.glob("*.partial"):
                abandoned.unlink()
            yield
    except OSError as error:
        raise EdgeError(
            f"can't write to the cache in {folder}: {error.strerror or error};"
            " set EDGE_HOME to a writable folder with enough room"
        ) from error
