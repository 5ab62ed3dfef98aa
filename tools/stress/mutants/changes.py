"""Ways to damage a model. Most keep its files readable, so that the damage gets as far as the core."""

import json
import math
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import msgspec
import numpy as np

from edge.formats import sentence_transformers
from edge.formats.blocks import BLOCK_TYPES, TYPES, stored_size
from edge.formats.checkpoint import Checkpoint, Tensor
from edge.formats.floats import FLOAT_TYPES, narrow
from edge.formats.gguf import read_gguf
from edge.formats.rwkv import read_rwkv
from edge.formats.safetensors import read_safetensors
from edge.models import ARCHITECTURES
from tools.stress.mutants.writers import write

Change = Callable[[Random, Path], str]  # alters a model in place, and says how

_READERS = {"": read_safetensors, ".gguf": read_gguf, ".bin": read_rwkv}
_SIZES = (0, 1, 2, 3, 8, 15, 16, 17, 24, 32, 48, 64, 80, 128, 160, 256, 272, 512)
_COUNTS = (*_SIZES, -1, 65_536, 2**24, 2**31 - 1, 2**31, 2**32, 2**63 - 1, -(2**63))
_NUMBERS = (0.0, -1.0, 1e-45, 1e-12, 0.5, 1.0000001, 1e12, 3e38, 1e300, math.inf, math.nan)
_OTHERS: tuple[Any, ...] = (None, True, False, "", "x", "{{", "\0", [], [0], [[1]], ["x"], {}, {"x": 1})


def _odd(random: Random, old: Any) -> Any:
    """An unusual value to replace `old`, most often of the same type."""
    if random.random() < 0.3:
        return random.choice((*_OTHERS, *_OTHERS, *_COUNTS, *_NUMBERS))
    if type(old) is int:
        near = (old + 1, old - 1, old + 16, old + 64, old * 2, old // 2)
        return random.choice(near if random.random() < 0.5 else _COUNTS)
    if isinstance(old, float):
        return random.choice(_NUMBERS)
    if isinstance(old, str) and (old in ARCHITECTURES or old in TYPES):
        return random.choice(list(ARCHITECTURES if old in ARCHITECTURES else TYPES))
    if isinstance(old, str | list) and old:
        cut = random.randrange(len(old))
        return random.choice((old[:cut], old[cut:], old * 2, old[::-1]))
    return not old if isinstance(old, bool) else random.choice(_OTHERS)


def _alter(random: Random, holder: Any) -> str:
    """Drops or replaces one value, at any depth."""
    key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
    value = holder[key]
    if isinstance(value, dict | list) and value and random.random() < 0.8:
        return f"{key}.{_alter(random, value)}"
    if random.random() < 0.1:
        del holder[key]
        return f"{key} dropped"
    holder[key] = _odd(random, value)
    return f"{key} = {holder[key]!r:.60}"


def _damage(random: Random, data: bytearray, span: range) -> str:
    at, kind = random.choice(span), random.choice(("bit", "bit", "word", "word", "noise", "cut", "shift"))
    if kind == "bit":
        data[at] ^= 1 << random.randrange(8)
    elif kind == "word":
        data[at : at + 4] = struct.pack("<I", random.choice(_COUNTS) % 2**32)
    elif kind == "noise":
        data[at : at + 256] = random.randbytes(len(data[at : at + 256]))
    elif kind == "cut":
        del data[at:]
    else:
        data[at : at + random.randrange(9)] = random.randbytes(random.randrange(9))
    return f"{kind} at {at}"


def raw_bytes(random: Random, path: Path) -> str:
    file = random.choice(sorted(filter(Path.is_file, path.rglob("*")))) if path.is_dir() else path
    data = bytearray(file.read_bytes())
    how = _damage(random, data, range(min(len(data), random.choice((64, 1024, 8192, len(data))))))
    file.write_bytes(data)
    return f"{file.name}: {how}"


def tokenizer_json(random: Random, folder: Path) -> str:
    """Or one of the files of sentence-transformers."""
    own = [
        name for name in sentence_transformers.FILES if name.endswith(".json") and (folder / name).exists()
    ]
    file = folder / random.choice(("tokenizer.json", "tokenizer.json", "tokenizer_config.json", *own))
    content = json.loads(file.read_bytes())
    how = _alter(random, content)
    file.write_text(json.dumps(content))
    return f"{file.name}: {how}"


def _on_checkpoint(change: Callable[[Random, Checkpoint], str]) -> Change:
    def rewrite(random: Random, path: Path) -> str:
        checkpoint = _READERS["" if path.is_dir() else path.suffix](path)
        for name, tensor in checkpoint.tensors.items():  # they are mapped from the file that is replaced
            checkpoint.tensors[name] = replace(tensor, data=tensor.data.copy())
        how = change(random, checkpoint)
        write(checkpoint, path)
        return how

    return rewrite


def _remade(random: Random, tensor: Tensor, kind: str, shape: tuple[int, ...]) -> Tensor:
    """With as many bytes as it should have, and mostly finite values."""
    generator = np.random.default_rng(random.getrandbits(32))
    if kind in FLOAT_TYPES:
        data = narrow(generator.standard_normal(math.prod(shape), np.float32) / np.float32(8), kind)
    else:
        data = generator.integers(0, 256, stored_size(kind, shape), np.uint8) & np.uint8(0xBF)
    return Tensor(tensor.name, kind, shape, data)


@_on_checkpoint
def setting(random: Random, checkpoint: Checkpoint) -> str:
    return _alter(random, checkpoint.metadata)


@_on_checkpoint
def one_tensor(random: Random, checkpoint: Checkpoint) -> str:
    name = random.choice(list(checkpoint.tensors))
    tensor = checkpoint.tensors.pop(name)
    shape, kind, way = list(tensor.shape), tensor.type, random.randrange(7)
    if way == 0:
        return f"{name} dropped"
    if way == 1:
        shape[random.randrange(len(shape))] = random.choice(_SIZES)
    elif way == 2:
        shape = random.choice((shape[::-1], [1, *shape], [*shape, 1], [math.prod(shape)], []))
    elif way < 6:
        kind = random.choice(list(FLOAT_TYPES if checkpoint.format == "safetensors" else TYPES))
    checkpoint.tensors[name] = made = _remade(random, tensor, kind, tuple(shape))
    if way == 6:  # the largest finite values, which overflow once they are used
        made.data[:] = np.resize(
            np.frombuffer(b"\xff\x7b" if kind != "F32" else b"\0\0\0\x7f", "u1"), made.data.size
        )
    return f"{name} is {kind} {shape}{', huge' * (way == 6)}"


def _integers(holder: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    for key, value in holder.items():
        if type(value) is int:
            yield holder, key
        elif isinstance(value, dict):
            yield from _integers(value)


@_on_checkpoint
def one_size(random: Random, checkpoint: Checkpoint) -> str:
    """A size changes in every tensor and setting, perhaps with its multiples, so they still agree."""
    sizes = sorted({size for tensor in checkpoint.tensors.values() for size in tensor.shape} - {1})
    old, new = random.choice(sizes), random.choice(_SIZES[1:])
    changed = {old: new}
    if random.random() < 0.5:
        changed = {
            old * times // 4: new * times // 4 for times in (1, 2, 4, 8, 12, 16, 20) if old * times > 32
        }
    for holder, key in _integers(checkpoint.metadata):
        holder[key] = changed.get(holder[key], holder[key])
    for name, tensor in checkpoint.tensors.items():
        shape = tuple(changed.get(size, size) for size in tensor.shape)
        whole = tensor.type not in BLOCK_TYPES or shape[-1] % BLOCK_TYPES[tensor.type].columns == 0
        if shape != tensor.shape:
            checkpoint.tensors[name] = _remade(random, tensor, tensor.type if whole else "F16", shape)
    return f"sizes {changed}"


def _index_span(data: bytes | bytearray) -> range:
    return range(struct.unpack("<QI", data[-12:])[0], len(data) - 12)


def _write_keeping_mtime(path: Path, data: bytes | bytearray) -> None:
    """Write without changing the modification time, as corruption on an SD card would."""
    before = path.stat()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def packed_bytes(random: Random, path: Path) -> str:
    data = bytearray(path.read_bytes())
    index = _index_span(data)
    spans = (range(64), range(index.start), range(index.start), index, range(index.stop, len(data)))
    how = _damage(random, data, random.choice(spans))
    _write_keeping_mtime(path, data)
    return how


def packed_index(random: Random, path: Path) -> str:
    """Damage the index, and give it a valid checksum, as a faulty writer would."""
    data = path.read_bytes()
    span = _index_span(data)
    index = msgspec.msgpack.decode(data[span.start : span.stop])
    part = random.choice(("config", "config", "weights", "weights", "weights", "architecture"))
    if part == "architecture":
        how = index[part] = random.choice([*ARCHITECTURES, "x"])
    else:
        how = _alter(random, index[part])
    encoded = msgspec.msgpack.encode(index)
    _write_keeping_mtime(
        path, data[: span.start] + encoded + struct.pack("<QI", span.start, zlib.crc32(encoded))
    )
    return f"{part}: {how}"


_ANY = (raw_bytes, setting, one_tensor, one_size)
CHANGES: dict[str, tuple[Change, ...]] = {
    "gguf": (*_ANY, setting),
    "safetensors": (*_ANY, setting, tokenizer_json),
    "rwkv": (*_ANY, one_tensor),
    "packed": (packed_bytes, packed_index, packed_index),
}
