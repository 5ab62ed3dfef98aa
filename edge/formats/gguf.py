"""Reads GGUF files of versions 2 and 3, whole or split."""

import mmap
import struct
from pathlib import Path
from typing import Any

from edge.errors import ModelError
from edge.formats.blocks import BLOCK_TYPES, TYPES, stored_size
from edge.formats.checkpoint import Checkpoint, Tensor
from edge.formats.file_names import gguf_parts
from edge.formats.files import map_file, tensor_bytes

# Every type that GGUF numbers, so that an error can name those without a decoder.
_TENSOR_TYPES = {
    0: "F32", 1: "F16", 2: "Q4_0", 3: "Q4_1", 6: "Q5_0", 7: "Q5_1", 8: "Q8_0", 9: "Q8_1", 10: "Q2_K",
    11: "Q3_K", 12: "Q4_K", 13: "Q5_K", 14: "Q6_K", 15: "Q8_K", 16: "IQ2_XXS", 17: "IQ2_XS", 18: "IQ3_XXS",
    19: "IQ1_S", 20: "IQ4_NL", 21: "IQ3_S", 22: "IQ2_S", 23: "IQ4_XS", 24: "I8", 25: "I16", 26: "I32",
    27: "I64", 28: "F64", 29: "IQ1_M", 30: "BF16", 34: "TQ1_0", 35: "TQ2_0", 39: "MXFP4", 40: "NVFP4",
    41: "Q1_0", 42: "Q2_0", 43: "F8_E4M3",
}  # fmt: skip

# general.file_type: what a quantised file's mixture of types is called.
FILE_TYPES = {
    2: "Q4_0", 3: "Q4_1", 7: "Q8_0", 8: "Q5_0", 9: "Q5_1", 10: "Q2_K", 11: "Q3_K_S", 12: "Q3_K_M",
    13: "Q3_K_L", 14: "Q4_K_S", 15: "Q4_K_M", 16: "Q5_K_S", 17: "Q5_K_M", 18: "Q6_K", 21: "Q2_K_S",
    25: "IQ4_NL", 30: "IQ4_XS", 19: "IQ2_XXS", 20: "IQ2_XS", 28: "IQ2_S", 29: "IQ2_M", 23: "IQ3_XXS",
    22: "IQ3_XS", 26: "IQ3_S", 27: "IQ3_M", 38: "MXFP4_MOE",
}  # fmt: skip
# The mixtures that only llama.cpp runs.
OTHER_FILE_TYPES = {24: "IQ1_S", 31: "IQ1_M", 36: "TQ1_0", 37: "TQ2_0"}

# Metadata value types, as struct's codes.
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_STRING, _ARRAY = 8, 9

# Far above any real file's, and low enough that a damaged count costs little time and memory.
_MAX_ENTRIES = 1 << 16
_MAX_ITEMS = 1 << 22
_MAX_STRING = 1 << 27


class _Header:
    """A cursor over the start of a file."""

    def __init__(self, path: Path, mapping: mmap.mmap) -> None:
        self.path, self.mapping, self.position = path, mapping, 0

    def damaged(self, cause: str) -> ModelError:
        return ModelError(f"{self.path} is damaged: {cause}")

    def cut_off(self) -> ModelError:
        return ModelError(
            f"{self.path} is cut off: it ends inside its header, at {len(self.mapping):,} bytes"
        )

    def numbers(self, code: str, count: int) -> tuple[Any, ...]:
        layout = struct.Struct(f"<{count}{code}")
        start, self.position = self.position, self.position + layout.size
        if self.position > len(self.mapping):
            raise self.cut_off()
        return layout.unpack_from(self.mapping, start)

    def integer(self, code: str) -> int:
        return int(self.numbers(code, 1)[0])

    def count(self, code: str, limit: int, what: str) -> int:
        count = self.integer(code)
        if count > limit:
            raise self.damaged(f"it claims {count:,} {what}")
        return count

    def strings(self, count: int) -> list[str]:
        # A vocabulary passes through this loop, so it works on locals and makes few calls.
        mapping, end, size = self.mapping, self.position, len(self.mapping)
        read_length = struct.Struct("<Q").unpack_from
        strings = []
        for _ in range(count):
            start = end + 8
            if start > size:
                raise self.cut_off()
            (length,) = read_length(mapping, end)
            if length > _MAX_STRING:
                raise self.damaged(f"it claims a string of {length:,} bytes")
            end = start + length
            if end > size:
                raise self.cut_off()
            strings.append(mapping[start:end].decode(errors="replace"))
        self.position = end
        return strings

    def values(self, key: str, type: int, count: int) -> list[Any]:
        if type == _STRING:
            return self.strings(count)
        if type not in _NUMBERS:
            raise self.damaged(f"key {key[:80]!r} has values of type {type}")
        return list(self.numbers(_NUMBERS[type], count))

    def entry(self) -> tuple[str, Any]:
        (key,), type = self.strings(1), self.integer("I")
        if type != _ARRAY:
            return key, self.values(key, type, 1)[0]
        type = self.integer("I")
        return key, self.values(key, type, self.count("Q", _MAX_ITEMS, f"items in {key[:80]!r}"))

    def tensor(self) -> tuple[str, str, tuple[int, ...], int]:
        """Name, type, shape, and offset from the start of the data."""
        (name,) = self.strings(1)
        shape = self.numbers("Q", self.count("I", 4, f"dimensions for tensor {name[:80]!r}"))[::-1]
        if not shape or 0 in shape:
            raise self.damaged(f"tensor {name[:80]!r} has shape {shape}")
        number = self.integer("I")
        type = _TENSOR_TYPES.get(number, f"number {number}")
        if type in BLOCK_TYPES and shape[-1] % BLOCK_TYPES[type].columns:
            raise self.damaged(f"tensor {name} has rows of {shape[-1]}, which are not whole {type} blocks")
        return name, type, shape, self.integer("Q")


def _read_part(path: Path) -> tuple[dict[str, Any], list[Tensor]]:
    mapping = map_file(path)
    if mapping[:4] != b"GGUF":
        raise ModelError(f"{path} is not a GGUF file: it starts with {mapping[:16]!r}")
    header = _Header(path, mapping)
    _, version = header.numbers("I", 2)
    if version in (2 << 24, 3 << 24):
        raise ModelError(f"{path} is a big-endian GGUF file; Edge reads little-endian ones")
    if version not in (2, 3):
        raise ModelError(f"{path} is GGUF version {version}; Edge reads versions 2 and 3")
    tensor_count = header.count("Q", _MAX_ENTRIES, "tensors")
    metadata = dict(header.entry() for _ in range(header.count("Q", _MAX_ENTRIES, "metadata keys")))
    entries = [header.tensor() for _ in range(tensor_count)]

    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        raise header.damaged(f"general.alignment is {alignment!r}")
    start = header.position + -header.position % alignment
    # A tensor of a type without a decoder is taken to reach as far as the next one.
    offsets = sorted({offset for *_, offset in entries})
    ends = dict(zip(offsets, [*offsets[1:], len(mapping) - start], strict=False))
    tensors = []
    for name, type, shape, offset in entries:
        if offset % alignment:
            raise header.damaged(f"tensor {name} is not aligned to {alignment} bytes")
        size = stored_size(type, shape) if type in TYPES else max(ends[offset] - offset, 1)
        data = tensor_bytes(path, mapping, name, start + offset, size)
        tensors.append(Tensor(name, type, shape, data))
    return metadata, tensors


def read_gguf(path: Path) -> Checkpoint:
    paths = gguf_parts(path)
    parts = [_read_part(part) for part in paths]
    metadata = parts[0][0]
    total = metadata.get("split.tensors.count")
    tensors: dict[str, Tensor] = {}
    for index, (part, (keys, found)) in enumerate(zip(paths, parts, strict=True)):
        number, count = keys.get("split.no", 0), keys.get("split.count") or 1
        if not isinstance(number, int):
            raise ModelError(f"{part} is damaged: split.no is {number!r}")
        if (number, count) != (index, len(paths)):
            raise ModelError(
                f"{part} holds part {number + 1} of {count}, but its name says {index + 1} of {len(paths)};"
                " the parts of a split file must keep their names, NAME-00001-of-0000N.gguf and so on"
            )
        if keys.get("split.tensors.count") != total:
            raise ModelError(f"{part} is part of a different model than {paths[0].name}")
        for tensor in found:
            if tensors.setdefault(tensor.name, tensor) is not tensor:
                raise ModelError(f"{part} holds tensor {tensor.name}, which the model already has")
    if len(paths) > 1 and total != len(tensors):
        names = ", ".join(map(str, paths))
        raise ModelError(f"{names} don't belong together: they hold {len(tensors)} tensors, not {total}")
    architecture = metadata.get("general.architecture")
    if not isinstance(architecture, str):
        raise ModelError(f"{paths[0]} names no architecture (general.architecture)")
    return Checkpoint("gguf", paths[0], architecture, metadata, tensors)
