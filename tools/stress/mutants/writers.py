"""Writes a checkpoint in its own format, with no validation. The formats' libraries refuse a damaged one."""

import json
import struct
from pathlib import Path
from typing import Any

import gguf

from edge.formats.checkpoint import Checkpoint
from edge.formats.rwkv import MAGIC

_ALIGNMENT = 32


def write(checkpoint: Checkpoint, path: Path) -> None:
    if checkpoint.format == "safetensors":
        (path / "config.json").write_text(json.dumps(checkpoint.metadata))
        (path / "model.safetensors").write_bytes(_safetensors(checkpoint))
    else:
        path.write_bytes(_gguf(checkpoint) if checkpoint.format == "gguf" else _rwkv(checkpoint))


def _string(text: str) -> bytes:
    data = text.encode()
    return struct.pack("<Q", len(data)) + data


def _value(value: Any) -> tuple[int, bytes]:
    """GGUF's number for its type, and its bytes. A list keeps the items that are of its first one's type."""
    if isinstance(value, list):
        items = [_value(each) for each in value]
        kind = items[0][0] if items else gguf.GGUFValueType.INT64
        kept = [data for each, data in items if each == kind]
        return gguf.GGUFValueType.ARRAY, struct.pack("<IQ", kind, len(kept)) + b"".join(kept)
    if isinstance(value, bool):
        return gguf.GGUFValueType.BOOL, bytes([value])
    if isinstance(value, int):
        kind = gguf.GGUFValueType.INT64 if value < 0 else gguf.GGUFValueType.UINT64
        return kind, struct.pack("<Q", value % 2**64)
    if isinstance(value, float):
        return gguf.GGUFValueType.FLOAT64, struct.pack("<d", value)
    return gguf.GGUFValueType.STRING, _string(str(value))


def _gguf(checkpoint: Checkpoint) -> bytes:
    head = bytearray(b"GGUF" + struct.pack("<IQQ", 3, len(checkpoint.tensors), len(checkpoint.metadata)))
    for key, value in checkpoint.metadata.items():
        kind, data = _value(value)
        head += _string(key) + struct.pack("<I", kind) + data
    body = bytearray()
    for name, tensor in checkpoint.tensors.items():
        rank, number = len(tensor.shape), gguf.GGMLQuantizationType[tensor.type]
        head += _string(name) + struct.pack(f"<I{rank}QIQ", rank, *tensor.shape[::-1], number, len(body))
        body += tensor.data.tobytes() + bytes(-tensor.data.size % _ALIGNMENT)
    return bytes(head + bytes(-len(head) % _ALIGNMENT) + body)


def _safetensors(checkpoint: Checkpoint) -> bytes:
    entries, body = {}, bytearray()
    for name, tensor in checkpoint.tensors.items():
        offsets = [len(body), len(body) + tensor.data.size]
        entries[name] = {"dtype": tensor.type, "shape": tensor.shape, "data_offsets": offsets}
        body += tensor.data.tobytes()
    head = json.dumps(entries).encode()
    return struct.pack("<Q", len(head)) + head + body


def _rwkv(checkpoint: Checkpoint) -> bytes:
    sizes = [checkpoint.metadata.get(key) for key in ("vocabulary", "width", "layers")]
    data = bytearray(MAGIC + struct.pack("<5I", 101, *(x % 2**32 if type(x) is int else 0 for x in sizes), 0))
    for name, tensor in checkpoint.tensors.items():
        number = gguf.GGMLQuantizationType[tensor.type].value
        number += number in (6, 7, 8)  # rwkv.cpp's Q5_0, Q5_1 and Q8_0 come one later
        fields = (len(tensor.shape), len(name), number, *tensor.shape[::-1])
        data += struct.pack(f"<{len(fields)}I", *fields) + name.encode() + tensor.data.tobytes()
    return bytes(data)
