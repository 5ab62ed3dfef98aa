"""Lets one process at a time fill a folder of the cache."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edge.errors import EdgeError
from edge.util.paths import make_folder

LOCK = ".lock"


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, which the kernel frees if the holder dies, and explain a failure to write."""
    try:
        with _locked(folder):
            for abandoned in folder.glob("*.partial"):
                abandoned.unlink()
            yield
    except OSError as error:
        raise EdgeError(
            f"can't write to the cache in {folder}: {error.strerror or error};"
            " set EDGE_HOME to a writable folder with enough room"
        ) from error


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    while True:
        make_folder(folder)
        with (folder / LOCK).open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                print(f"Waiting for another process that is writing to {folder}", file=sys.stderr)
                fcntl.flock(lock, fcntl.LOCK_EX)
            if os.fstat(lock.fileno()).st_nlink:  # 0 if the last holder removed the folder; then try again
                try:
                    yield
                finally:  # closing would not do, if a child that was forked meanwhile has the file open too
                    fcntl.flock(lock, fcntl.LOCK_UN)
                return
