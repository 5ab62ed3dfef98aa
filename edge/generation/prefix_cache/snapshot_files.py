"""The disk cache's file format: a header, each cache group's last pages, and the recurrent state."""

import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

from edge.generation.prefix_cache.tokens import Tokens
from edge.models.cache_group import pages_for
from edge.util.paths import replacing

Block = NDArray[np.uint8]

MAGIC, VERSION = b"EDGESTAT", 2
_START = struct.Struct("<8sIII")  # the magic, the version, and the header's size and checksum


class DamagedError(Exception):
    """The file can't be used, and should be deleted."""


class _Header(msgspec.Struct):
    fingerprint: str
    tokens: bytes  # int32, from the sequence's start
    firsts: list[int]
    sizes: list[int]  # of the blocks that follow: the pages, and then the state
    checksums: list[int]


@dataclass(frozen=True, eq=False)
class Contents:
    """What a file holds, or will hold once it is written."""

    tokens: Tokens
    firsts: list[int]  # for each cache group, the index of its first page. They go on to the last token


def file_size(contents: Contents, page_bytes: Sequence[int], state_bytes: int) -> int:
    """At most. `page_bytes` has one size for each cache group."""
    stop, in_header = pages_for(len(contents.tokens)), 12  # bytes for a block's size and checksum
    pages = zip(page_bytes, contents.firsts, strict=True)
    rest = state_bytes + contents.tokens.nbytes + 172  # the other fields of the header
    return sum((size + in_header) * (stop - first) for size, first in pages) + rest


@dataclass(frozen=True, eq=False)
class SnapshotFile(Contents):
    path: Path
    offsets: list[int]  # of the blocks
    sizes: list[int]
    checksums: list[int]

    @classmethod
    def write(
        cls, path: Path, fingerprint: str, contents: Contents, blocks: Sequence[Block]
    ) -> "SnapshotFile":
        sizes, checksums = [block.size for block in blocks], [zlib.crc32(block.data) for block in blocks]
        header = _Header(fingerprint, contents.tokens.tobytes(), contents.firsts, sizes, checksums)
        data = msgspec.msgpack.encode(header)
        with replacing(path) as file:
            file.write(_START.pack(MAGIC, VERSION, len(data), zlib.crc32(data)) + data)
            file.writelines(block.data for block in blocks)
        return cls._from_header(path, header, len(data))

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
        return cls._from_header(path, header, size)

    @classmethod
    def _from_header(cls, path: Path, header: _Header, size: int) -> "SnapshotFile":
        offsets = list(accumulate(header.sizes[:-1], initial=_START.size + size))
        tokens = np.frombuffer(header.tokens, np.int32)
        return cls(tokens, header.firsts, path, offsets, header.sizes, header.checksums)

    def block_of(self, group: int, index: int) -> int:
        """The place among the file's blocks of the page that has this index in its sequence."""
        before = sum(pages_for(len(self.tokens)) - first for first in self.firsts[:group])
        return before + index - self.firsts[group]

    def verify(self) -> None:
        """Read every block, with memory for only one."""
        buffer = np.empty(max(self.sizes), np.uint8)
        self.read({index: buffer[:size] for index, size in enumerate(self.sizes)})

    def read(self, blocks: Mapping[int, Block]) -> None:
        """Fill `blocks`, whose keys are their places in the file. The state's is -1."""
        try:
            with self.path.open("rb", buffering=0) as file:
                for index, block in blocks.items():
                    file.seek(self.offsets[index])
                    if file.readinto(block.data) != block.size:
                        raise DamagedError("it is cut off")
                    if zlib.crc32(block.data) != self.checksums[index]:
                        raise DamagedError("its checksum fails")
        except (OSError, DamagedError) as error:
            # These pages will be reused, and attention needs finite values even at their unused positions.
            for block in blocks.values():
                block[:] = 0
            raise DamagedError(error) from error
