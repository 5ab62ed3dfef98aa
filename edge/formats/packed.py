"""The packed file: weights as the core maps them, followed by everything else that a start needs.

head (64 bytes) | weights, each at a multiple of 64 | index (MessagePack) | tail
"""

import hashlib
import math
import os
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
from edge.formats.packed_checks import (
    CONDEMNED,
    FORMAT_VERSION,
    HEAD,
    TAIL,
    Checksums,
    find_damage,
    read_encoded_index,
)
from edge.formats.plan import Plan
from edge.formats.text_spec import TextSpec
from edge.util.paths import replacing
from edge.util.reading import BLOCK, read_blocks, read_from_disk

_ALIGNMENT = 64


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


class _Index(Checksums):
    origin: Origin
    sealed: int  # the modification time that we gave the file; any other means that it must be checked again
    architecture: str
    config: dict[str, Any]
    quant: str
    weights: dict[str, PackedWeight]
    weights_hash: str
    source_bytes: int
    text: msgspec.Raw
    text_hash: str


def _read_index(file: BinaryIO) -> _Index:
    if file.read(len(HEAD)) == HEAD:
        encoded, start = read_encoded_index(file)
        if _is_sound(index := msgspec.msgpack.decode(encoded, type=_Index), start):
            return index
    raise msgspec.DecodeError("damaged, or of another version")


def _is_sound(index: _Index, end: int) -> bool:
    """The core reads wherever the index points, so the weights must fill their part of the file exactly."""
    position = len(HEAD)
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
            return _read_index(file).origin
    except (OSError, msgspec.DecodeError):
        return None


def read_weights_hash(path: Path, origin: Origin) -> str | None:
    """The hash that the weights had when they were packed, if the file was made from `origin`."""
    with suppress(OSError, msgspec.DecodeError), path.open("rb") as file:
        if (index := _read_index(file)).origin == origin:
            return index.weights_hash
    return None


def read_packed(path: Path, name: str, origin: Origin) -> Packed | None:
    """None if the file is absent, damaged, of another version, or made from something else."""
    try:
        with path.open("rb") as file:
            state = os.fstat(file.fileno())
            index = _read_index(file)
            if index.origin != origin:
                return None
            if state.st_mtime != index.sealed:
                # The page cache may hold a sound copy of a file that is damaged on the disk.
                if find_damage(path, read_from_disk if state.st_mtime == CONDEMNED else read_blocks):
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
    weights, checksums = {}, []
    with replacing(path) as file:
        pending = bytearray(HEAD)
        for name, weight in description.weights.items():
            tensor, layout = weight.tensor, plan.layouts[name]
            offset = file.tell() + len(pending)
            for chunk in _chunks(weight, layout):
                digest.update(chunk.data)
                pending += chunk.data
                # Large, aligned writes let the kernel back the mapping with huge pages.
                while len(pending) >= BLOCK:
                    checksums.append(zlib.crc32(memoryview(pending)[:BLOCK]))
                    file.write(memoryview(pending)[:BLOCK])
                    del pending[:BLOCK]
                    release(tensor.data)
            release(tensor.data)
            size = file.tell() + len(pending) - offset
            padding = bytes(-size % _ALIGNMENT)
            digest.update(padding)
            pending += padding
            weights[name] = PackedWeight(layout, *weight.shape, offset, size)
            advance(tensor.data.size)

        checksums += [zlib.crc32(pending[start : start + BLOCK]) for start in range(0, len(pending), BLOCK)]
        encoded_text = msgspec.msgpack.encode(text)
        index = _Index(
            version=FORMAT_VERSION,
            blocks=checksums,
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
        pending += encoded + TAIL.pack(file.tell() + len(pending), zlib.crc32(encoded))
        file.write(pending)
        file.flush()
        _seal(file, index.sealed)


def _chunks(weight: Weight, layout: str) -> Iterator[Bytes]:
    if len(weight.tensor.shape) == 1:
        yield pack_vector(weight.tensor, weight.row_order)
    else:
        yield from pack_matrix(weight.tensor, weight.row_order, layout)


def _seal(file: BinaryIO, sealed: int) -> None:
    with suppress(OSError):  # where times can't be set, each start checks the blocks instead
        os.utime(file.fileno(), (sealed, sealed))
