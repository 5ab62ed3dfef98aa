"""What a model is, and the memory that it needs, worked out from its headers without packing it."""

import math
import mmap
import sys
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from edge._core import lib
from edge.engines.expert_cache import ExpertSizes, expert_sizes
from edge.errors import ModelError
from edge.formats.checkpoint import Checkpoint
from edge.formats.packed import PackedWeight
from edge.formats.packed_checks import FORMAT_VERSION
from edge.formats.plan import plan, stored_type
from edge.models import record
from edge.models.cache_group import PAGE, CacheGroup
from edge.protocol.limits import MAX_BATCH, MAX_SEQUENCES
from edge.store.engine_choice import with_engine
from edge.store.locate import ModelFiles
from edge.util.paths import cache_dir
from edge.util.records import read_record, write_record
from edge.util.version import __version__

# Memory besides the model's own buffers. docs/speed.md compares the sum with a process's real peak.
PYTHON = 56 << 20
_FIRST_RUN = 24 << 20  # what downloading and packing leave in the process
_TOKENIZER = 400  # bytes for each token; most is for grammars, and for what packing leaves behind
_LIBRARY_TOKENIZER = 1400  # the BERT family's, which the `tokenizers` library holds
_LLAMACPP_TOKENIZER = 1024
_LLAMACPP = 128 << 20  # its libraries and compute buffers


@dataclass(frozen=True)
class MemoryEstimate:
    """Sizes are in bytes, and for one sequence."""

    architecture: str
    engine: str  # the native engine's sizes come from its graph; llama.cpp's are approximate
    parameters: int
    quant: str
    trained: int  # the context length that the model was trained on
    size: int  # all the weights
    weights: int  # those that must stay in memory, which leaves out embeddings that are only looked up
    per_token: int  # those that one token reads, which also leaves out the experts that it doesn't choose
    cache_groups: list[CacheGroup]
    working: int  # activations, logits, and recurrent state with its log
    program: int  # Python and the tokenizer
    experts: ExpertSizes  # all 0 unless they can be streamed
    per_row: int = 0  # what an encoder adds to `working` for each row of a step, which holds a whole text

    @property
    def endless(self) -> bool:
        """Whether the model's graph has no KV cache, so that a longer context costs no memory."""
        return self.engine == "native" and not self.cache(1)

    def streamed(self, budget: int = 0) -> "MemoryEstimate":
        """With the experts on disk, and a cache of `budget` bytes or else the smallest."""
        total, least, most, borrowed = self.experts
        cache = max(least, min(most, budget - borrowed))
        return replace(self, weights=self.weights - total + cache, experts=ExpertSizes())

    def cache(self, context: int) -> int:
        return sum(group.size(min(context, self.trained)) for group in self.cache_groups)

    def working_at(self, context: int) -> int:
        return self.working + self.per_row * max(MAX_BATCH, min(context, self.trained))

    def total(self, context: int) -> int:
        return self.weights + self.cache(context) + self.working_at(context) + self.program

    def longest_context(self, limit: int | None) -> int:
        """The longest that fits in `limit` bytes, or 0 if none does."""
        if limit is None:
            return self.trained
        return bisect_right(range(1, min(self.trained, sys.maxsize) + 1), limit, key=self.total)


class _CacheEntry(msgspec.Struct):
    stamp: str
    estimate: MemoryEstimate = msgspec.field(name="needs")


def estimates_dir() -> Path:
    return cache_dir() / "needs"


def cached_estimate(files: ModelFiles, kv: str, engine: str | None) -> MemoryEstimate:
    """`estimate_memory`, kept on disk so that a warm start opens no source and builds its graph only once."""
    source = files.source
    path = estimates_dir() / f"{source.key}.{source.quant or 'stored'}.{kv}.{engine or 'any'}.json"
    # An expert's slot is whole pages, and a Raspberry Pi 5 can boot with either size of page.
    stamp = f"{source.stamp} {__version__} {FORMAT_VERSION} {mmap.PAGESIZE}"
    if (entry := read_record(path, _CacheEntry)) and entry.stamp == stamp:
        return entry.estimate
    estimate = files.mending(lambda: estimate_memory(files, kv, engine))
    with suppress(OSError):  # a cache that can't be written only costs time
        write_record(path, _CacheEntry(stamp, estimate))
    return estimate


def estimate_memory(files: ModelFiles, kv: str, engine: str | None) -> MemoryEstimate:
    source = files.source
    return with_engine(
        files,
        engine if files.is_gguf else "native",
        lambda: estimate_native(files, source.quant, kv),
        lambda _: _estimate_llamacpp(source.checkpoint, kv),
    )


def estimate_native(files: ModelFiles, quant: str | None, kv: str) -> MemoryEstimate:
    """Builds the graph that a load would build, over the sizes that the packed weights would have."""
    if packed := files.packed:  # its download was dropped
        return _estimate_packed(packed.architecture, packed.config, packed.weights, packed.quant, kv)
    weights, label = planned_weights(files, quant)
    estimate = _estimate_packed(files.description.architecture, files.description.config, weights, label, kv)
    return replace(estimate, architecture=files.source.checkpoint.architecture)


def planned_weights(files: ModelFiles, quant: str | None) -> tuple[dict[str, PackedWeight], str]:
    """The weights as they would be packed, and the name of that quantisation."""
    description = files.description
    chosen = plan(files.source.checkpoint, description, quant)
    weights, size = {}, 0
    for name, weight in description.weights.items():
        layout, (rows, columns) = chosen.layouts[name], weight.shape
        if len(weight.tensor.shape) == 1:
            length = -(-columns // lib.EDGE_TILE) * lib.EDGE_TILE * 4
        else:
            length = lib.edge_matrix_bytes(getattr(lib, f"EDGE_{layout}"), rows, columns)
        weights[name] = PackedWeight(layout, rows, columns, size, length)
        size += length
    return weights, chosen.label


def _estimate_packed(
    architecture: str, config: dict[str, Any], weights: dict[str, PackedWeight], quant: str, kv: str
) -> MemoryEstimate:
    graph = record(architecture, config, weights, kv, config["context"])
    working = graph.activation_bytes + graph.logits_stride + graph.state_bytes + graph.log_bytes
    if graph.whole_sequences:  # each text of a step may start a page
        working = MAX_SEQUENCES * graph.cache_groups[0].page_bytes
    tokenizer = _LIBRARY_TOKENIZER if architecture == "bert" else _TOKENIZER
    return MemoryEstimate(
        architecture=architecture,
        engine="native",
        parameters=sum(weight.rows * weight.columns for weight in weights.values()),
        quant=quant,
        trained=config["context"],
        size=sum(weight.size for weight in weights.values()),
        weights=graph.bytes_per_token + graph.idle_expert_bytes,
        per_token=graph.bytes_per_token,
        cache_groups=graph.cache_groups,
        working=working,
        program=PYTHON + _FIRST_RUN + tokenizer * config["vocabulary"],
        experts=expert_sizes(graph),
        per_row=graph.bytes_per_row if graph.whole_sequences else 0,
    )


def _estimate_llamacpp(checkpoint: Checkpoint, kv: str) -> MemoryEstimate:
    """Works from the GGUF keys that most of llama.cpp's architectures share."""
    metadata, tensors = checkpoint.metadata, checkpoint.tensors

    def number(key: str, default: int = 0, layer: int = 0) -> int:
        value: Any = metadata.get(f"{checkpoint.architecture}.{key}", default)
        if isinstance(value, list) and layer < len(value):  # one for each layer
            value = value[layer]
        if not isinstance(value, int) or value < 0:
            raise ModelError(f"{checkpoint.path}: {checkpoint.architecture}.{key} is not a count")
        return value

    values = 0  # how many the KV cache holds for each position
    interval = number("full_attention_interval") or 1  # every nth layer attends; the others are recurrent
    for layer in range(min(number("block_count"), len(tensors)) - number("attention.shared_kv_layers")):
        heads = number("attention.head_count", 0, layer)
        if heads and (layer + 1) % interval == 0:
            slides = number("attention.sliding_window_pattern", 0, layer)
            for part in ("key", "value"):
                length = number(f"attention.{part}_length", number("embedding_length") // heads)
                length = number(f"attention.{part}_length_swa", length) if slides else length
                values += number("attention.head_count_kv", heads, layer) * length

    tied = "output.weight" not in tensors  # then every token reads the whole embedding, as the output matrix
    looked_up = {"per_layer_token_embd.weight"} | (set() if tied else {"token_embd.weight"})
    weights = sum(tensor.data.size for name, tensor in tensors.items() if name not in looked_up)
    experts = sum(tensor.data.size for name, tensor in tensors.items() if "_exps." in name)
    chosen = experts * number("expert_used_count") // (number("expert_count") or 1)
    embedding = tensors.get("token_embd.weight")
    return MemoryEstimate(
        architecture=checkpoint.architecture,
        engine="llamacpp",
        parameters=sum(math.prod(tensor.shape) for tensor in tensors.values()),
        quant=stored_type(checkpoint, tensors.values()),
        trained=number("context_length") or 1,
        size=sum(tensor.data.size for tensor in tensors.values()),
        weights=weights,
        per_token=weights - experts + chosen,
        cache_groups=[CacheGroup(values * PAGE * (17 if kv == "q8" else 32) // 16)],
        working=_LLAMACPP,
        program=PYTHON + _LLAMACPP_TOKENIZER * (embedding.shape[0] if embedding else 0),
        experts=ExpertSizes(),
    )
