"""What the cache records beside a repository's downloads. The daemon imports this, so it needs no NumPy."""

import glob
from contextlib import suppress
from pathlib import Path

import msgspec

from edge.errors import EdgeError
from edge.formats.file_names import gguf_parts
from edge.store.hub_names import INDEX, WEIGHTS, HubName, choose
from edge.util.download import hub_dir
from edge.util.records import read_record

LISTING = ".listing"  # kept beside the downloads, so that a name picks the same files without a network
DROPPED = ".dropped"  # ends the name of the file that takes the place of weights that were dropped
FOR_LLAMACPP = ".llamacpp"  # a folder, with a marker for each download that llama.cpp has been given
_OLD_START = b'{"revision":'  # of a record that was written without a checksum


class Listing(msgspec.Struct):
    revision: str | None
    sizes: dict[str, int | None]  # every file in the repository; a mirror may not give sizes


class Dropped(msgspec.Struct):
    """What is kept of a download whose weights were deleted once they were packed."""

    revision: str | None
    stamp: str  # the `Source.stamp` that it had, by which its packed files are found
    files: dict[str, tuple[int, int]]  # the deleted files' sizes, and modification times in nanoseconds


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def all_repos() -> list[str]:
    return sorted(name.rstrip("/") for name in glob.glob("*/*/", root_dir=hub_dir()))


def read_listing(folder: Path) -> Listing:
    return read_record(folder / LISTING, Listing, _OLD_START) or Listing(None, {})


def dropped_path(folder: Path, file: str | None) -> Path:
    """`file` is a model's first, or None for the safetensors model."""
    return folder / f"{file or WEIGHTS}{DROPPED}"


def read_dropped(folder: Path, file: str | None) -> Dropped | None:
    return read_record(dropped_path(folder, file), Dropped, _OLD_START)


def downloaded_weights(folder: Path, file: str | None) -> list[tuple[int, int]]:
    """Each file's size and time, as in `Dropped`. Empty unless all are here or were dropped."""
    with suppress(OSError, ValueError):
        paths = gguf_parts(folder / (file or WEIGHTS))
        if file is None and not paths[0].exists():
            shards = msgspec.json.decode((folder / INDEX).read_bytes(), type=_Index).weight_map
            paths = [folder / shard for shard in set(shards.values())]
        return [(state.st_size, state.st_mtime_ns) for state in map(Path.stat, paths)]
    return list(dropped.files.values()) if (dropped := read_dropped(folder, file)) else []


def is_downloaded(name: HubName, quant: str | None) -> bool:
    folder = hub_dir() / name.repo
    with suppress(EdgeError):
        return bool(downloaded_weights(folder, choose(name, quant, read_listing(folder).sizes).file))
    return False
