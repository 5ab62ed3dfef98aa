"""A packed file's version and checksums. The daemon imports this, so it needs no NumPy.

The index has a CRC-32 for each block of the head and the weights, and the tail has one for the index.
"""

import os
import struct
import zlib
from pathlib import Path
from typing import BinaryIO

import msgspec

from edge.util.reading import BLOCK, Reader, read_blocks

# Raise this when the same source would give a different file: a change to the layouts, the quantisers,
# an architecture's description, or TextSpec.
FORMAT_VERSION = 4

_HEAD = struct.Struct("<8sI52x")
HEAD = _HEAD.pack(b"EDGEPACK", FORMAT_VERSION)
TAIL = struct.Struct("<QI")  # the index's offset and CRC-32
CONDEMNED = 0  # the modification time of a file in which damage was found, so that a load checks it


class Checksums(msgspec.Struct):
    """The part of the index that a check needs."""

    version: int  # as in the head, which tells a damaged head from another version's
    blocks: list[int]


def read_encoded_index(file: BinaryIO) -> tuple[bytes, int]:
    """The index, and its offset in the file."""
    if (end := file.seek(0, os.SEEK_END) - TAIL.size) > len(HEAD):
        file.seek(end)
        start, checksum = TAIL.unpack(file.read())
        if len(HEAD) <= start < end and end - start <= 1 << 28:
            file.seek(start)
            if zlib.crc32(encoded := file.read(end - start)) == checksum:
                return encoded, start
    raise msgspec.DecodeError("the index is damaged")


def find_damage(path: Path, read: Reader = read_blocks) -> str | None:
    """What is wrong with the file. None also if it is absent, or of a version that no load would use."""
    try:
        with path.open("rb") as file:
            head = file.read(len(HEAD))
            encoded, end = read_encoded_index(file)
        if head != HEAD and msgspec.msgpack.decode(encoded, type=_Versioned).version != FORMAT_VERSION:
            return None
        expected, rest = msgspec.msgpack.decode(encoded, type=Checksums).blocks, b""
        for number, block in enumerate(read(path)):
            weights = block[: max(0, end - number * BLOCK)]
            if weights and [zlib.crc32(weights)] != expected[number : number + 1]:
                return f"the block at {number * BLOCK >> 20} MiB fails its checksum"
            rest += block[len(weights) :]
        if rest == encoded + TAIL.pack(end, zlib.crc32(encoded)):  # which may have come from the page cache
            return None
    except FileNotFoundError:
        return None
    except OSError as error:
        return f"it can't be read: {error.strerror}"
    except msgspec.DecodeError:
        pass
    return "it is cut off, or its index fails its checksum"


class _Versioned(msgspec.Struct):
    version: int = 0  # versions before 4 have none in the index
