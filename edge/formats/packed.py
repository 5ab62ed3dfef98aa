"""The packed file: weights as the core maps them, followed by everything else that a start needs.

head (64 bytes) | weights, each at a multiple of 64 | index (MessagePack) | tail
"""

import hashlib
import math
import os
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from edge.formats.blocks import TYPES, Bytes
from edge.formats.checkpoint import Description, Weight
from edge.formats.files import release
from edge.formats.pack import pack_matrix, pack_vector
from edge.formats.plan import Plan
from edge.formats.text_spec import TextSpec
from edge.util.paths import replacing

# Raise this when the same source would give a different file: a change to the layouts, the quantisers,
# an architecture's description, or TextSpec.
FORMAT_VERSION = 3

_ALIGNMENT = 64
_HEAD = struct.pack("<8sI", b"EDGEPACK", FORMAT_VERSION).ljust(_ALIGNMENT, b"\0")
_TAIL = struct.Struct("<QI")  # the index's offset and CRC-32
_WRITE_SIZE = 4 << 20  # large, aligned writes let the kernel back the mapping with huge pages


@dataclass(frozen=True)
class PackedWeight:
    layout: str
    rows: int  # before padding; 1 for a vector, which is plain F32 padded to a multiple of 16 values
    columns: int
    offset: int  # in the file, a multiple of 64
    size: int  # bytes, with padding


@dataclass(frozen=True)
class Packed:
    path: Path
    name: str  # short, for display
    architecture: str
    config: dict[str, Any]
    quant: str  # for display
    weights: dict[str, PackedWeight]  # in the order in which they lie in the file
    weights_hash: str  # SHA-256 of the packed weights
    source_bytes: int  # what the weights would take in a GGUF file
    text: TextSpec
    text_hash: str  # SHA-256 of the encoded `text`


class Origin(msgspec.Struct, frozen=True):
    """What a packed file was made from. Paths are bytes, since they need not be UTF-8."""

    source: bytes  # its real path
    stamp: str  # the source's `Source.stamp`
    quant: str | None  # None if the weights are as they were stored
    tokenizer: bytes | None = None  # a name or a path, if the user chose one
    tokenizer_stamp: str | None = None
    tower: bool = False


class _Index(msgspec.Struct):
    origin: Origin
    sealed: int  # the modification time that we gave the file; any other means that it must be hashed again
    architecture: str
    config: dict[str, Any]
    quant: str
    weights: dict[str, PackedWeight]
    weights_hash: str
    source_bytes: int
    text: msgspec.Raw
    text_hash: str


def _read_index(file: BinaryIO) -> tuple[_Index, int]:
    """The index, and its offset in the file."""
    if file.read(len(_HEAD)) == _HEAD:
        end = file.seek(-_TAIL.size, os.SEEK_END)
        start, checksum = _TAIL.unpack(file.read())
        if len(_HEAD) <= start < end and end - start <= 1 << 28:
            file.seek(start)
            encoded = file.read(end - start)
            if zlib.crc32(encoded) == checksum:
                index = msgspec.msgpack.decode(encoded, type=_Index)
                if _is_sound(index, start):
                    return index, start
    raise msgspec.DecodeError("damaged, or of another version")


def _is_sound(index: _Index, end: int) -> bool:
    """The core reads wherever the index points, so the weights must fill their part of the file exactly."""
    position = len(_HEAD)
    for weight in index.weights.values():
        sizes = (weight.rows, weight.columns)
        if weight.offset != position or weight.layout not in TYPES or weight.size < 1:
            return False
        if not all(map(_is_count, sizes)) or math.prod(sizes) > 8 * weight.size:
            return False
        position += weight.size + -weight.size % _ALIGNMENT
    return position == end and all(_is_count(index.config.get(key)) for key in ("context", "vocabulary"))


def _is_count(value: object) -> bool:
    return type(value) is int and 0 < value < 2**31


def read_origin(path: Path) -> Origin | None:
    """None if the file is absent, damaged or of another version."""
    try:
        with path.open("rb") as file:
            return _read_index(file)[0].origin
    except (OSError, msgspec.DecodeError):
        return None


def read_packed(path: Path, name: str, origin: Origin) -> Packed | None:
    """None if the file is absent, damaged, of another version, or made from something else."""
    try:
        with path.open("rb") as file:
            state = os.fstat(file.fileno())
            index, start = _read_index(file)
            if index.origin != origin:
                return None
            if state.st_mtime != index.sealed:
                if _hash_weights(file, start) != index.weights_hash:
                    return None
                _seal(file, index.sealed)
        text = msgspec.msgpack.decode(index.text, type=TextSpec)
    except (OSError, msgspec.DecodeError):
        return None
    return Packed(
        path=path,
        name=name,
        architecture=index.architecture,
        config=index.config,
        quant=index.quant,
        weights=index.weights,
        weights_hash=index.weights_hash,
        source_bytes=index.source_bytes,
        text=text,
        text_hash=index.text_hash,
    )


def reads_back(packed: Packed) -> bool:
    """Whether the weights have their hash when they are read from the disk, and not from the page cache."""
    try:
        with packed.path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            return _hash_weights(file, _read_index(file)[1]) == packed.weights_hash
    except (OSError, msgspec.DecodeError):
        return False


def write_packed(
    path: Path,
    origin: Origin,
    description: Description,
    plan: Plan,
    text: TextSpec,
    advance: Callable[[int], object],
) -> None:
    """`advance` is told how many more of the source's bytes are done."""
    digest = hashlib.sha256()
    weights = {}
    with replacing(path) as file:
        pending = bytearray(_HEAD)
        for name, weight in description.weights.items():
            tensor, layout = weight.tensor, plan.layouts[name]
            offset = file.tell() + len(pending)
            for chunk in _chunks(weight, layout):
                digest.update(chunk.data)
                pending += chunk.data
                while len(pending) >= _WRITE_SIZE:
                    file.write(memoryview(pending)[:_WRITE_SIZE])
                    del pending[:_WRITE_SIZE]
                    release(tensor.data)
            release(tensor.data)
            size = file.tell() + len(pending) - offset
            padding = bytes(-size % _ALIGNMENT)
            digest.update(padding)
            pending += padding
            weights[name] = PackedWeight(layout, *weight.shape, offset, size)
            advance(tensor.data.size)

        encoded_text = msgspec.msgpack.encode(text)
        index = _Index(
            origin=origin,
            sealed=int(time.time()) // 2 * 2 - 2,  # in the past; even, since FAT keeps times to 2 s
            architecture=description.architecture,
            config=description.config,
            quant=plan.label,
            weights=weights,
            weights_hash=digest.hexdigest(),
            source_bytes=plan.source_bytes,
            text=msgspec.Raw(encoded_text),
            text_hash=hashlib.sha256(encoded_text).hexdigest(),
        )
        encoded = msgspec.msgpack.encode(index)
        pending += encoded + _TAIL.pack(file.tell() + len(pending), zlib.crc32(encoded))
        file.write(pending)
        file.flush()
        _seal(file, index.sealed)


def _chunks(weight: Weight, layout: str) -> Iterator[Bytes]:
    if len(weight.tensor.shape) == 1:
        yield pack_vector(weight.tensor, weight.row_order)
    else:
        yield from pack_matrix(weight.tensor, weight.row_order, layout)


def _hash_weights(file: BinaryIO, end: int) -> str:
    digest = hashlib.sha256()
    for position in range(file.seek(len(_HEAD)), end, _WRITE_SIZE):
        digest.update(file.read(min(_WRITE_SIZE, end - position)))
    return digest.hexdigest()


def _seal(file: BinaryIO, sealed: int) -> None:
    with suppress(OSError):  # where times can't be set, each start checks the hash instead
        os.utime(file.fileno(), (sealed, sealed))
