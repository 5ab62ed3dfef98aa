"""Reads a folder as transformers saves it: config.json, and one safetensors file or an index of shards."""

from pathlib import Path
from typing import Annotated

import msgspec

from edge.errors import ModelError
from edge.formats.blocks import stored_size
from edge.formats.checkpoint import Checkpoint, Tensor
from edge.formats.file_names import ADAPTER_CONFIG
from edge.formats.files import map_file, read_json, tensor_bytes
from edge.formats.floats import FLOAT_TYPES

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"

_MAX_HEADER = 100_000_000  # the format's own limit
_Size = Annotated[int, msgspec.Meta(ge=0)]


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[_Size, ...]
    data_offsets: tuple[_Size, _Size]


def read_tensors(path: Path) -> dict[str, Tensor]:
    mapping = map_file(path)
    start = 8 + int.from_bytes(mapping[:8], "little")
    if start > _MAX_HEADER or mapping[8:9] not in (b"{", b""):
        raise ModelError(f"{path} is not a safetensors file: it starts with {mapping[:16]!r}")
    if start > len(mapping):
        raise ModelError(f"{path} is cut off: it ends inside its header, at {len(mapping):,} bytes")
    try:
        header = msgspec.json.decode(mapping[8:start], type=dict[str, object])
        header.pop("__metadata__", None)
        entries = {name: msgspec.convert(entry, _Entry) for name, entry in header.items()}
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ModelError(f"{path} is damaged: its header is not valid ({error})") from error

    tensors = {}
    for name, entry in entries.items():
        first, last = entry.data_offsets
        # Other types are refused only when packed, since files also carry masks and counters.
        if last < first or (
            entry.dtype in FLOAT_TYPES and last - first != stored_size(entry.dtype, entry.shape)
        ):
            raise ModelError(
                f"{path} is damaged: tensor {name} is {entry.dtype} {entry.shape} in {last - first:,} bytes"
            )
        data = tensor_bytes(path, mapping, name, start + first, last - first)
        tensors[name] = Tensor(name, entry.dtype, entry.shape, data)
    return tensors


def read_index(path: Path) -> dict[str, list[str]]:
    """The tensors that each shard should hold, by the shard's file name."""
    weight_map = read_json(path).get("weight_map")
    if not isinstance(weight_map, dict):
        raise ModelError(f"{path} has no weight_map")
    shards: dict[str, list[str]] = {}
    for name, shard in weight_map.items():
        if not isinstance(shard, str) or "/" in shard or not shard.endswith(".safetensors"):
            raise ModelError(f"{path} puts tensor {name} in {shard!r}, not in a safetensors file beside it")
        shards.setdefault(shard, []).append(name)
    return shards


def _read_shards(folder: Path) -> dict[str, Tensor]:
    tensors = {}
    for shard, names in read_index(folder / INDEX).items():
        found = read_tensors(folder / shard)
        for name in names:
            if name not in found:
                raise ModelError(f"{folder / shard} lacks tensor {name}, which {INDEX} puts there")
            tensors[name] = found[name]
    return tensors


def only_an_adapter(name: object, base: str = "") -> ModelError:
    return ModelError(
        f"{name} is a LoRA adapter, not a model; load the model that it was made for{base}"
        f" and give this as its adapter (--adapter {name})"
    )


def read_safetensors(folder: Path) -> Checkpoint:
    present = {path.name for path in folder.iterdir()}
    if not present & {WEIGHTS, INDEX}:
        if ADAPTER_CONFIG in present:
            base = read_json(folder / ADAPTER_CONFIG).get("base_model_name_or_path")
            raise only_an_adapter(folder, f", {base}," if base else "")
        ggufs = sorted(name for name in present if name.endswith(".gguf"))
        hint = f"; to use a GGUF file, give its own path, such as {folder / ggufs[0]}" if ggufs else ""
        raise ModelError(f"{folder} holds neither {WEIGHTS} nor {INDEX}{hint}")
    config = read_json(folder / "config.json")
    architecture = config.get("model_type")
    if not isinstance(architecture, str):
        raise ModelError(f"{folder / 'config.json'} names no architecture (model_type)")
    if "hadamard_packing.json" in present:
        raise ModelError(f"{folder}/hadamard_packing.json asks for a Hadamard transform, which Edge lacks")
    if config.get("quantization_config"):
        raise ModelError(
            f"{folder} is quantised for another engine (config.json has a quantization_config);"
            " use the original model or a GGUF file"
        )
    tensors = read_tensors(folder / WEIGHTS) if WEIGHTS in present else _read_shards(folder)
    return Checkpoint("safetensors", folder, architecture, config, tensors)
