"""What a model is, and the memory that it needs, worked out from its headers without packing it."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from edge._core import lib
from edge.errors import ModelError, UnsupportedError
from edge.formats.checkpoint import Checkpoint
from edge.formats.packed import FORMAT_VERSION, PackedWeight, packed_shape
from edge.formats.plan import plan, stored_type
from edge.formats.source import Source
from edge.models import describe, record
from edge.util.paths import cache_dir, replacing
from edge.util.version import __version__

PAGE: int = lib.EDGE_PAGE

# What no graph shows. docs/speed.md compares the sum with a process's real peak.
_PYTHON = 56 << 20
_TOKENIZER = 1024  # bytes for each token of the vocabulary
_LLAMACPP = 128 << 20  # its libraries and compute buffers


class MemoryEstimate(msgspec.Struct, frozen=True):
    """Sizes are in bytes, and for one sequence."""

    architecture: str
    engine: str  # for "llamacpp", the sizes from `weights` on are estimates
    parameters: int
    quant: str
    trained: int  # the longest context
    size: int  # of all the weights
    weights: int  # those that every token reads, which leaves out an embedding that is only looked up
    page: int  # the cache of 64 positions
    working: int  # activations, logits and recurrent state
    program: int  # Python and the tokenizer

    def cache(self, context: int) -> int:
        return -(-min(context, self.trained) // PAGE) * self.page

    def total(self, context: int) -> int:
        return self.weights + self.cache(context) + self.working + self.program


class _Kept(msgspec.Struct):
    stamp: str
    needs: MemoryEstimate


def needs_dir() -> Path:
    return cache_dir() / "needs"


def needs_of(source: Source, kv: str, engine: str | None) -> MemoryEstimate:
    """`measure`, remembered, so that a warm start opens no source and builds its graph only once."""
    path = needs_dir() / f"{source.key}.{source.quant or 'stored'}.{kv}.{engine or 'any'}.json"
    stamp = f"{source.stamp} {__version__} {FORMAT_VERSION}"
    with suppress(OSError, msgspec.DecodeError):
        kept = msgspec.json.decode(path.read_bytes(), type=_Kept)
        if kept.stamp == stamp:
            return kept.needs
    needs = measure(source.read(), source.quant, kv, engine)
    with suppress(OSError), replacing(path) as file:  # a cache that can't be written only costs time
        file.write(msgspec.json.encode(_Kept(stamp, needs)))
    return needs


def measure(checkpoint: Checkpoint, quant: str | None, kv: str, engine: str | None) -> MemoryEstimate:
    is_gguf = checkpoint.format == "gguf"
    if not (is_gguf and engine == "llamacpp"):
        try:
            return _native(checkpoint, quant, kv)
        except UnsupportedError:
            if not is_gguf or engine == "native":
                raise
    return _estimate(checkpoint, kv)


def _native(checkpoint: Checkpoint, quant: str | None, kv: str) -> MemoryEstimate:
    description = describe(checkpoint)
    chosen, config = plan(checkpoint, description, quant), description.config
    weights, size = {}, 0
    for name, weight in description.weights.items():
        layout, (rows, columns) = chosen.layouts[name], packed_shape(weight)
        if len(weight.tensor.shape) == 1:
            length = -(-columns // lib.EDGE_TILE) * lib.EDGE_TILE * 4
        else:
            length = lib.edge_matrix_bytes(getattr(lib, f"EDGE_{layout}"), rows, columns)
        weights[name] = PackedWeight(layout, rows, columns, size, length)
        size += length
    graph = record(description.architecture, config, weights, kv, config["context"])
    return MemoryEstimate(
        architecture=checkpoint.architecture,
        engine="native",
        parameters=sum(weight.rows * weight.columns for weight in weights.values()),
        quant=chosen.label,
        trained=config["context"],
        size=size,
        weights=graph.bytes_per_token,
        page=graph.page_bytes,
        working=graph.activation_bytes + graph.logits_stride + graph.state_bytes,
        program=_PYTHON + _TOKENIZER * config["vocabulary"],
    )


def _estimate(checkpoint: Checkpoint, kv: str) -> MemoryEstimate:
    """For llama.cpp, from the keys that its architectures share."""
    metadata, tensors = checkpoint.metadata, checkpoint.tensors

    def number(key: str, default: int = 0, layer: int = 0) -> int:
        value: Any = metadata.get(f"{checkpoint.architecture}.{key}", default)
        if isinstance(value, list) and layer < len(value):  # one for each layer
            value = value[layer]
        if not isinstance(value, int) or value < 0:
            raise ModelError(f"{checkpoint.path}: {checkpoint.architecture}.{key} is not a count")
        return value

    values = 0  # in the cache, for each position
    interval = number("full_attention_interval") or 1  # the layers between are recurrent
    for layer in range(min(number("block_count"), len(tensors)) - number("attention.shared_kv_layers")):
        heads = number("attention.head_count", 0, layer)
        if heads and (layer + 1) % interval == 0:
            slides = number("attention.sliding_window_pattern", 0, layer)
            for part in ("key", "value"):
                length = number(f"attention.{part}_length", number("embedding_length") // heads)
                length = number(f"attention.{part}_length_swa", length) if slides else length
                values += number("attention.head_count_kv", heads, layer) * length

    looked_up = {"per_layer_token_embd.weight"} | (
        {"token_embd.weight"} if "output.weight" in tensors else set()
    )
    embedding = tensors.get("token_embd.weight")
    return MemoryEstimate(
        architecture=checkpoint.architecture,
        engine="llamacpp",
        parameters=sum(math.prod(tensor.shape) for tensor in tensors.values()),
        quant=stored_type(checkpoint, tensors.values()),
        trained=number("context_length") or 1,
        size=sum(tensor.data.size for tensor in tensors.values()),
        weights=sum(tensor.data.size for name, tensor in tensors.items() if name not in looked_up),
        page=values * PAGE * (17 if kv == "q8" else 32) // 16,
        working=_LLAMACPP,
        program=_PYTHON + _TOKENIZER * (embedding.shape[0] if embedding else 0),
    )
