"""The names of conversations' files, and a listing of their folder that is kept until that changes."""

import hashlib
import os
import re
import time
from bisect import bisect_left
from functools import cached_property, lru_cache
from pathlib import Path

SUFFIX = ".json"
_SETTLED = 2.0  # seconds; on some file systems, changes that are this close leave the same modification time


def digest(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:24]


def file_name(name: str) -> str:
    return f"{_hint(name)}.{digest(name)}{SUFFIX}"


def _hint(name: str) -> str:
    return re.sub("[^a-z0-9]+", "-", name.lower())[:40]


class Listing:
    def __init__(self, folder: Path) -> None:
        self._files = [each for each in os.listdir(folder) if each.endswith(SUFFIX)]
        self._files.sort()

    def candidates(self, prefix: str) -> list[str]:
        """The files of the conversations whose names start with `prefix`, and of any that look alike."""
        hint, files = _hint(prefix), self._files
        return files[bisect_left(files, hint) : bisect_left(files, hint + "~")]

    @cached_property
    def digests(self) -> frozenset[str]:
        return frozenset(each.removesuffix(SUFFIX).rpartition(".")[2] for each in self._files)


def listing(folder: Path) -> Listing:
    modified = folder.stat().st_mtime
    return _kept(folder, modified) if abs(time.time() - modified) > _SETTLED else Listing(folder)


@lru_cache(maxsize=1)
def _kept(folder: Path, _modified: float) -> Listing:
    return Listing(folder)
