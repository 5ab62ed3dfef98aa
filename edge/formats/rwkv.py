"""Reads rwkv.cpp's model files: a header, then one record for each tensor, up to the end of the file."""

import struct
from collections.abc import Collection
from pathlib import Path

from edge.errors import ModelError
from edge.formats.blocks import BLOCK_TYPES, stored_size
from edge.formats.checkpoint import Checkpoint, Tensor
from edge.formats.files import map_file, tensor_bytes

MAGIC = b"fmgg"

_TYPES = {0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 7: "Q5_0", 8: "Q5_1", 9: "Q8_0"}
_MAX_NAME = 256
# The header doesn't give the version of the architecture. Each has a tensor that the older ones lack.
_MARKS = {"rwkv7": "k_k", "rwkv6": "time_maa_x", "rwkv5": "ln_x.weight", "rwkv4": "time_first"}


def read_rwkv(path: Path) -> Checkpoint:
    mapping = map_file(path)
    position = len(MAGIC)

    def take(form: str) -> tuple[int, ...]:
        nonlocal position
        start, position = position, position + struct.calcsize(form)
        if position > len(mapping):
            raise ModelError(f"{path} is cut off: it ends inside a header, at {len(mapping):,} bytes")
        return struct.unpack_from(form, mapping, start)

    version, vocabulary, width, layers, _ = take("<5I")
    if mapping[: len(MAGIC)] != MAGIC or version not in (100, 101):
        raise ModelError(f"{path} is not an rwkv.cpp file of version 100 or 101; its version is {version}")

    tensors: dict[str, Tensor] = {}
    while position < len(mapping):
        rank, length, number = take("<3I")
        if not (1 <= rank <= 4 and 1 <= length <= _MAX_NAME):
            raise ModelError(f"{path} is damaged: there is no tensor at byte {position - 12:,}")
        shape = take(f"<{rank}I")[::-1]
        name = bytes(take(f"{length}B")).decode(errors="replace")
        type = _type(path, name, number, version)
        if name in tensors or (type in BLOCK_TYPES and shape[-1] % BLOCK_TYPES[type].columns):
            raise ModelError(f"{path} is damaged: tensor {name} is repeated, or {shape} can't be {type}")
        data = tensor_bytes(path, mapping, name, position, stored_size(type, shape))
        tensors[name] = Tensor(name, type, shape, data)
        position += data.size

    metadata = {"vocabulary": vocabulary, "width": width, "layers": layers}
    return Checkpoint("rwkv", path, _architecture(path, tensors), metadata, tensors)


def _type(path: Path, name: str, number: int, version: int) -> str:
    if number not in _TYPES or (version == 100 and _TYPES[number] in BLOCK_TYPES):
        raise ModelError(
            f"{path}: tensor {name} has type {number} of file version {version}, which is unknown or"
            " from before May 2023, when rwkv.cpp changed its blocks; use the FP16 file, with quant"
        )
    return _TYPES[number]


def _architecture(path: Path, names: Collection[str]) -> str:
    for architecture, mark in _MARKS.items():
        if f"blocks.0.att.{mark}" in names:
            return architecture
    raise ModelError(f"{path} is cut off, or its first layer is none of RWKV 4 to 7")
