"""The header of the file with an output head's sketch. The daemon imports this, so it needs no NumPy."""

import struct
import zlib
from contextlib import suppress
from pathlib import Path

from edge.util.reading import Reader

_VERSION = 2
_START = struct.Struct("<8sI32s16x")  # a name, the version and the packed weights' hash
HEADER_BYTES = _START.size + 4  # a cache line, which ends with a CRC-32 of all the file's other bytes


def start_of(weights_hash: str) -> bytes:
    return _START.pack(b"EDGESKCH", _VERSION, bytes.fromhex(weights_hash))


def checksum_of(start: bytes, data: memoryview) -> bytes:
    return struct.pack("<I", zlib.crc32(data, zlib.crc32(start)))


def is_sound(path: Path, read: Reader) -> bool:
    stored, checksum = None, 0
    with suppress(OSError):
        for block in read(path):
            if stored is None:
                stored, checksum = bytes(block[_START.size : HEADER_BYTES]), zlib.crc32(block[: _START.size])
                block = block[HEADER_BYTES:]
            checksum = zlib.crc32(block, checksum)
        return stored == struct.pack("<I", checksum)
    return False
