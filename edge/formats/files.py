"""Opens a model's files, with clear errors for one that is missing, empty, cut off or an LFS pointer."""

import json
import mmap
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge.errors import ModelError

_LFS_POINTER = b"version https://git-lfs."


def map_file(path: Path) -> mmap.mmap:
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
            if not start:
                raise ModelError(f"{path} is empty")
            if start == _LFS_POINTER:
                raise ModelError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull`")
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except FileNotFoundError:
        raise ModelError(f"{path} is missing") from None
    except OSError as error:
        raise ModelError(f"can't read {path}: {error.strerror}") from error


def first_bytes(path: Path, count: int) -> bytes:
    with map_file(path) as mapping:
        return mapping[:count]


def tensor_bytes(path: Path, mapping: mmap.mmap, name: str, start: int, size: int) -> NDArray[np.uint8]:
    if start + size > len(mapping):
        raise ModelError(
            f"{path} is cut off: it has {len(mapping):,} bytes, and tensor {name} ends at {start + size:,}"
        )
    return np.frombuffer(mapping, np.uint8, size, start)


def release(data: NDArray[np.uint8]) -> None:
    """Drop the resident pages of the file that `data` is mapped from. They are read again if needed."""
    owner: object = data
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, memoryview) and owner.readonly and isinstance(owner.obj, mmap.mmap):
        owner.obj.madvise(mmap.MADV_DONTNEED)


def read_json(path: Path) -> dict[str, Any]:
    with map_file(path) as mapping:
        try:
            value = json.loads(mapping[:])
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise ModelError(f"{path} must hold a JSON object")
    return value
