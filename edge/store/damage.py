"""Finds damage in the cache, and takes damaged weights out of use. verify.py mends it.

The daemon imports this, so it needs no NumPy.
"""

import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from edge.formats import sketch_file
from edge.formats.packed_checks import CONDEMNED, find_damage
from edge.store.folders import packed_dir, prefixes_dir
from edge.store.listing import DROPPED, FOR_LLAMACPP, LISTING, read_dropped, read_listing
from edge.util.download import hub_dir
from edge.util.edits import is_usable_edit
from edge.util.paths import cache_dir
from edge.util.reading import Reader
from edge.util.receipts import RECEIPTS, Receipts, has_digest, receipt_of
from edge.util.records import read_record

_NOT_AS_WRITTEN = "it fails its checksum"
_NOT_THE_HUBS = "it doesn't have the hub's hash"


class Fault(NamedTuple):
    kind: Literal["packed", "sketch", "receipts", "listing", "dropped", "download", "edited", "unchecked"]
    path: Path
    cause: str
    repo: str = ""

    def __str__(self) -> str:
        state = {"unchecked": "has not been checked", "edited": "was edited"}.get(self.kind, "is damaged")
        return f"{self.path} {state}: {self.cause}"


def all_packed() -> list[Path]:
    """With their sketches."""
    return sorted(each for each in packed_dir().glob("*") if each.suffix in (".edge", ".sketch"))


def survey(packed: Iterable[Path], repos: Iterable[str], read: Reader) -> Iterator[Fault]:
    """Read every byte. Damaged weights are taken out of use as soon as they are found."""
    for path in packed:
        unchanged = _watch(path)
        if path.suffix == ".sketch":
            if not sketch_file.is_sound(path, read) and unchanged():
                yield Fault("sketch", path, _NOT_AS_WRITTEN)
        elif (cause := find_damage(path, read)) and unchanged():
            condemn(path)
            yield Fault("packed", path, cause)
    for repo in repos:
        yield from _survey_repo(repo, read)


def _survey_repo(repo: str, read: Reader) -> Iterator[Fault]:
    folder = hub_dir() / repo
    if (folder / RECEIPTS).exists() and not read_record(folder / RECEIPTS, Receipts):
        yield Fault("receipts", folder / RECEIPTS, _NOT_AS_WRITTEN, repo)
    has_listing, listed = (folder / LISTING).exists(), read_listing(folder).sizes
    if has_listing and not listed:
        yield Fault("listing", folder / LISTING, _NOT_AS_WRITTEN, repo)
    for path in sorted(folder.rglob("*")):
        file = str(path.relative_to(folder))
        if path.is_symlink() or not path.is_file():
            continue
        unchanged = _watch(path)
        if path.suffix == DROPPED:
            if not read_dropped(folder, file.removesuffix(DROPPED)):
                yield Fault("dropped", path, _NOT_AS_WRITTEN, repo)
        elif is_usable_edit(folder, file):
            yield Fault("edited", path, _NOT_THE_HUBS, repo)
        elif receipt := receipt_of(folder, file):
            if not has_digest(path, receipt.digest, read) and unchanged():
                _condemn_for_llamacpp(folder)
                yield Fault("download", path, _NOT_THE_HUBS, repo)
        elif file in listed:
            yield Fault("unchecked", path, "its hash was not recorded", repo)


def _watch(path: Path) -> Callable[[], bool]:
    """Tells later whether it is still the same file. A load may replace it while a check waits or reads."""

    def identity() -> tuple[int, int] | None:
        with suppress(OSError):
            return (state := path.stat()).st_ino, state.st_ctime_ns
        return None

    before = identity()
    return lambda: before is not None and identity() == before


def condemn(packed: Path) -> bool:
    """Take a damaged packed file, and what was computed from it, out of use. False if they were already."""
    with suppress(OSError):  # a worn card may have become read-only
        if packed.stat().st_mtime == CONDEMNED:
            return False
        os.utime(packed, (CONDEMNED, CONDEMNED))
        forget_prefixes()
        _raise_alarm()
    return True


def _condemn_for_llamacpp(folder: Path) -> None:
    """llama.cpp maps the download itself. It gets one whose marker isn't empty only after a check."""
    with suppress(OSError):
        for marker in (folder / FOR_LLAMACPP).rglob("*.kept"):
            if not marker.stat().st_size:
                marker.write_text("check it again")
                _raise_alarm()


def forget_prefixes() -> None:
    """A state from damaged weights has the sound model's fingerprint. Its name doesn't tell the model."""
    for state in prefixes_dir().glob("*.state"):
        with suppress(OSError):
            state.unlink()


def _alarm_path() -> Path:
    return cache_dir() / ".damage"


def _raise_alarm() -> None:
    _alarm_path().write_text(uuid.uuid4().hex)


def last_alarm() -> bytes:
    """Changes whenever any process finds weights damaged, which a daemon may have loaded."""
    with suppress(OSError):
        return _alarm_path().read_bytes()
    return b""
