"""One file per architecture. Each has `describe`, used when packing, and `build`, used at load."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from edge.errors import ModelError, UnsupportedError
from edge.formats.checkpoint import DRAFT_HEAD, Checkpoint, Description
from edge.formats.packed import Packed, PackedWeight
from edge.models import (
    bert,
    embedding_gemma,
    gemma3,
    gemma4,
    gemma4_assistant,
    granite,
    lfm2,
    llama,
    mistral,
    nomic_bert,
    phi3,
    qwen2,
    qwen3,
    qwen3_5,
    qwen3_embedding,
    rwkv4,
    rwkv5,
    rwkv6,
    rwkv7,
    smollm3,
    smolvlm,
)
from edge.models.graph import Graph
from edge.models.ops import PackedAdapter
from edge.protocol.limits import MAX_BATCH

# By GGUF's general.architecture and by config.json's model_type.
ARCHITECTURES: dict[str, ModuleType] = {
    "bert": bert,
    "gemma-embedding": embedding_gemma,
    "gemma2": gemma3,
    "gemma3": gemma3,
    "gemma3_text": gemma3,
    "gemma4": gemma4,
    "gemma4-assistant": gemma4_assistant,
    "gemma4_assistant": gemma4_assistant,
    "gemma4_text": gemma4,
    "granite": granite,
    "granitehybrid": granite,
    "granitemoe": granite,
    "granitemoehybrid": granite,
    "granitemoeshared": granite,
    "idefics3": smolvlm,
    "lfm2": lfm2,
    "lfm2_moe": lfm2,
    "lfm2moe": lfm2,
    "lfm3": lfm2,
    "llama": llama,
    "ministral": mistral,
    "mistral": mistral,
    "nomic-bert": nomic_bert,
    "nomic_bert": nomic_bert,
    "phi3": phi3,
    "qwen2": qwen2,
    "qwen3": qwen3,
    "qwen35": qwen3_5,
    "qwen35moe": qwen3_5,
    "qwen3_5": qwen3_5,
    "qwen3_5_moe": qwen3_5,
    "qwen3_5_moe_text": qwen3_5,
    "qwen3_5_text": qwen3_5,
    "qwen3_moe": qwen3,
    "qwen3moe": qwen3,
    "roberta": bert,
    "rwkv4": rwkv4,
    "rwkv5": rwkv5,
    "rwkv6": rwkv6,
    "rwkv7": rwkv7,
    "smollm3": smollm3,
    "smolvlm": smolvlm,
    "xlm-roberta": bert,
}
# Encoders that go by a language model's name, and that `recognises` tells from it.
_ENCODERS: dict[str, ModuleType] = {"gemma3_text": embedding_gemma, "qwen3": qwen3_embedding}
_REPACK = "; if its packed file is damaged, `edge remove` the model and load it again"


def describe(checkpoint: Checkpoint) -> Description:
    module = ARCHITECTURES.get(checkpoint.architecture)
    if module is None:
        raise UnsupportedError(
            f"{checkpoint.path}: unknown architecture {checkpoint.architecture!r}; "
            f"Edge runs: {', '.join(ARCHITECTURES)}"
        )
    if (encoder := _ENCODERS.get(checkpoint.architecture)) and encoder.recognises(checkpoint):
        module = encoder
    description: Description = module.describe(checkpoint)
    return description


def record(
    architecture: str,
    config: dict[str, Any],
    weights: Mapping[str, PackedWeight],
    kv: str,
    context: int,
    adapter: PackedAdapter | None = None,
) -> Graph:
    own = {name: weight for name, weight in weights.items() if not name.startswith(DRAFT_HEAD)}
    graph = Graph(own, kv, context)
    graph.adapter = adapter
    with recording(graph, architecture):
        if "encoder" in config:
            graph.take_whole_sequences()
        elif config.get("bidirectional_images"):
            graph.longest_run = MAX_BATCH
        ARCHITECTURES[architecture].build(graph, config)
    logits = graph.ops[-1].width if graph.head_matrix else config["vocabulary"]  # an encoder has none
    if not config["vocabulary"] == graph.ops[0].number == logits:
        raise ModelError(f"the model's matrices aren't for a vocabulary of {config['vocabulary']}{_REPACK}")
    return graph


def draft_head_weights(packed: Packed) -> dict[str, PackedWeight]:
    """All of a file that is only a draft head. Of another, those of its own draft head, if it has one."""
    weights = packed.weights
    if packed.architecture == gemma4_assistant.NAME:
        return weights
    return {name.removeprefix(DRAFT_HEAD): weights[name] for name in weights if name.startswith(DRAFT_HEAD)}


def record_draft_head(
    packed: Packed, main: Graph, main_config: dict[str, Any], kv: str, context: int
) -> Graph:
    graph = Graph(draft_head_weights(packed), kv, context)
    with recording(graph, packed.architecture):
        ARCHITECTURES[packed.architecture].build_draft_head(graph, packed.config, main, main_config)
    return graph


@contextmanager
def recording(graph: Graph, architecture: str) -> Iterator[None]:
    """Finishes the graph."""
    with using_settings(architecture):
        yield
        graph.finish()


@contextmanager
def using_settings(architecture: str) -> Iterator[None]:
    """A packed file's settings that can't be used become a `ModelError`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise ModelError(
            f"the model's settings don't describe a {architecture} ({error!r}){_REPACK}"
        ) from error
