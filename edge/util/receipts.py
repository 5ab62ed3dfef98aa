"""Records the revision and hash of each downloaded file, so that it can be checked without a network."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec

from edge.util.reading import Reader, read_blocks
from edge.util.records import read_record, write_record

RECEIPTS = ".receipts"
HUB_CLIENT_NOTES = ".cache/huggingface/download"  # where huggingface_hub, which Edge 0.1 used, has its own


class Receipt(msgspec.Struct, frozen=True):
    revision: str | None
    digest: str  # see `is_digest`
    modified: int | None = None  # the file's time in nanoseconds, which it gets back if it is fetched again


class Receipts(msgspec.Struct):
    version: int = 1
    files: dict[str, Receipt] = {}


def is_digest(etag: str) -> bool:
    """The hub's ETag is a large file's SHA-256, and the SHA-1 that git gives to a small one."""
    return bool(re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", etag))


def has_digest(path: Path, digest: str, read: Reader = read_blocks) -> bool:
    """False also if the file can't be read."""
    with suppress(OSError):
        if len(digest) == 64:
            hashes = [hashlib.sha256()]
        else:  # some mirrors leave out git's header
            hashes = [hashlib.sha1(b"blob %d\0" % path.stat().st_size), hashlib.sha1()]
        for block in read(path):
            for each in hashes:
                each.update(block)
        return any(each.hexdigest() == digest for each in hashes)
    return False


def read_receipts(folder: Path) -> dict[str, Receipt]:
    return (read_record(folder / RECEIPTS, Receipts) or Receipts()).files


def receipt_of(folder: Path, file: str) -> Receipt | None:
    return read_receipts(folder).get(file) or _note_of(folder, file)[0]


def written_since(folder: Path, file: str, state: os.stat_result) -> bool:
    """Whether the file's time has moved since its hash was recorded. True also if none was."""
    if receipt := read_receipts(folder).get(file):
        return state.st_mtime_ns != receipt.modified
    return state.st_mtime > _note_of(folder, file)[1] + 2  # FAT keeps times to 2 s


def _note_of(folder: Path, file: str) -> tuple[Receipt | None, float]:
    """What huggingface_hub noted after a download, and when."""
    with suppress(OSError, ValueError):
        revision, etag, time = (folder / HUB_CLIENT_NOTES / f"{file}.metadata").read_text().split()
        if is_digest(etag):
            return Receipt(revision, etag), float(time)
    return None, 0


def save_receipt(folder: Path, file: str, receipt: Receipt) -> None:
    """Hold the folder's lock."""
    if (files := read_receipts(folder)).get(file) != receipt:
        write_record(folder / RECEIPTS, Receipts(files=files | {file: receipt}))
