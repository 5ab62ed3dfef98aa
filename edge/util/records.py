"""The cache's small JSON files. Each starts with a CRC-32 of its rest, so a damaged one is never believed."""

import zlib
from pathlib import Path
from typing import TypeVar

import msgspec

from edge.util.paths import replacing

Record = TypeVar("Record", bound=msgspec.Struct)


def _start(rest: bytes) -> bytes:
    return b'{"crc32":"%08x",' % zlib.crc32(rest)


_START_BYTES = len(_start(b""))


def write_record(path: Path, record: msgspec.Struct) -> None:
    rest = msgspec.json.encode(record).removeprefix(b"{")
    with replacing(path) as file:
        file.write(_start(rest) + rest)


def read_record(path: Path, kind: type[Record], old_start: bytes | None = None) -> Record | None:
    """None if it is absent or damaged. A file that begins with `old_start` is from before the checksum."""
    try:
        data = path.read_bytes()
        if data.startswith(_start(data[_START_BYTES:])) or (old_start and data.startswith(old_start)):
            return msgspec.json.decode(data, type=kind)
    except (OSError, ValueError):
        pass
    return None
