"""The disk cache's file format: a header, KV cache pages from `first_page` on, and the recurrent state."""

import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge.generation.prefix_cache.tokens import Tokens
from edge.util.paths import replacing

Block = NDArray[np.uint8]

MAGIC, VERSION = b"EDGESTAT", 1
_START = struct.Struct("<8sIII")  # the magic, the version, and the header's size and checksum


class DamagedError(Exception):
    """The file can't be used, and should be deleted."""


class _Header(msgspec.Struct):
    fingerprint: str
    tokens: bytes  # int32, from the sequence's start
    first_page: int
    checksums: list[int]  # of the pages that follow, and then of the state


@dataclass(frozen=True, eq=False)
class SnapshotFile:
    path: Path
    tokens: Tokens
    first_page: int
    checksums: list[int]
    offset: int  # of the first page

    @classmethod
    def write(
        cls, path: Path, fingerprint: str, tokens: Tokens, first_page: int, blocks: Sequence[Block]
    ) -> "SnapshotFile":
        checksums = [zlib.crc32(block.data) for block in blocks]
        header = msgspec.msgpack.encode(_Header(fingerprint, tokens.tobytes(), first_page, checksums))
        with replacing(path) as file:
            file.write(_START.pack(MAGIC, VERSION, len(header), zlib.crc32(header)) + header)
            file.writelines(block.data for block in blocks)
        return cls(path, tokens, first_page, checksums, _START.size + len(header))

    @classmethod
    def open(cls, path: Path, fingerprint: str) -> "SnapshotFile":
        """Reads only the header."""
        try:
            with path.open("rb") as file:
                magic, version, size, checksum = _START.unpack(file.read(_START.size))
                data = file.read(min(size, path.stat().st_size))
            if (magic, version, checksum) != (MAGIC, VERSION, zlib.crc32(data)):
                raise DamagedError("its header is damaged, or of another version")
            header = msgspec.msgpack.decode(data, type=_Header)
        except (OSError, struct.error, msgspec.DecodeError) as error:
            raise DamagedError(error) from error
        if header.fingerprint != fingerprint:
            raise DamagedError("it belongs to another model")
        tokens = np.frombuffer(header.tokens, np.int32)
        return cls(path, tokens, header.first_page, header.checksums, _START.size + size)

    def read(self, blocks: Mapping[int, Block], page_bytes: int) -> None:
        """Fill `blocks`, whose keys are their indices in the file."""
        try:
            with self.path.open("rb", buffering=0) as file:
                for index, block in blocks.items():
                    file.seek(self.offset + index * page_bytes)
                    if file.readinto(block.data) != block.size:
                        raise DamagedError("it is cut off")
                    if zlib.crc32(block.data) != self.checksums[index]:
                        raise DamagedError("its checksum fails")
        except (OSError, DamagedError) as error:
            # These pages will be reused, and attention needs finite values even at their unused positions.
            for block in blocks.values():
                block[:] = 0
            raise DamagedError(error) from error
