"""Where Edge keeps things. `EDGE_HOME` moves all of it under one folder."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import platformdirs

_SERVICE_SOCKET = Path("/run/edge/edge.sock")


def _folder(name: str, default: Callable[[str], Path]) -> Path:
    home = os.environ.get("EDGE_HOME")
    return Path(home).expanduser().absolute() / name if home else default("edge")


def cache_dir() -> Path:
    """What can be made again: downloads and packed weights."""
    return _folder("cache", platformdirs.user_cache_path)


def state_dir() -> Path:
    """What must be kept, such as measured profiles, and the daemon's socket."""
    return _folder("state", platformdirs.user_state_path)


def service_socket() -> Path | None:
    """The systemd service's socket, if it exists and the user has no daemon of their own."""
    own = os.environ.get("EDGE_HOME") or (state_dir() / "edge.sock").exists()
    return None if own or not _SERVICE_SOCKET.exists() else _SERVICE_SOCKET


def sync_folder(folder: Path) -> None:
    """Make the folder's new, renamed and deleted names outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(folder: Path, mode: int = 0o777) -> None:
    """Make a folder and its parents, so that they outlast a power cut."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(mode, exist_ok=True)
        sync_folder(folder.parent)


@contextmanager
def replacing(path: Path, partial: Path | None = None) -> Iterator[BinaryIO]:
    """Write a file that takes the place of `path` whole, or not at all. Afterwards it is on the disk.

    Until then its name is `partial`, which by default is one that no other writer has.
    """
    make_folder(path.parent)
    partial = partial or path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        sync_folder(path.parent)
    finally:
        partial.unlink(missing_ok=True)
