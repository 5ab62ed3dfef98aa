"""Granite: llama with multipliers on the embedding, attention, residuals and logits."""

from typing import Any

from edge.formats.checkpoint import Checkpoint, Description
from edge.models import llama, rope
from edge.models.decoder import Decoder
from edge.models.graph import Graph
from edge.models.reader import NAMES, Reader
from edge.models.source import Source

DEFAULTS = llama.DEFAULTS | {"attention_multiplier": 1.0}

# Granite 4's dense models are saved as hybrids that have no Mamba layers and no experts.
_HYBRID = "granitemoehybrid"
_HYBRID_NAMES = NAMES | {"gate_up": ("", "shared_mlp.input_linear"), "down": ("", "shared_mlp.output_linear")}


def build(graph: Graph, config: dict[str, Any]) -> None:
    model, residual = Decoder(graph, config), config["residual_scale"]
    x = graph.scale(graph.embed("embedding"), config["embedding_scale"])
    angles = rope.angles(graph, config["rope"]) if config["rotary"] else None
    for layer in graph.layers(config["layers"]):
        graph.add(x, graph.scale(model.attention(x, layer, angles), residual))
        graph.add(x, graph.scale(model.mlp(x, layer, graph.swiglu), residual))
    model.logits(graph.scale(model.norm(x, "norm"), 1 / config["logit_divisor"]))


def describe(checkpoint: Checkpoint) -> Description:
    source, hybrid = Source(checkpoint, DEFAULTS), checkpoint.architecture == _HYBRID
    reader = Reader(source, _HYBRID_NAMES if hybrid else NAMES, interleaved=True)
    reader.layer_types()  # refuses Mamba
    for layer in range(reader.layers):
        reader.attention(layer)
        reader.mlp(layer, source.count("", "shared_intermediate_size") if hybrid else None)
    if hybrid:
        rotary = source.setting("", "position_embedding_type") == "rope"
    else:
        rotary = source.flag("rope.scaling.finetuned", "", True)  # llama.cpp's switch for this family
    return reader.finish(
        "granite",
        rotary=rotary,
        attention_scale=source.optional("attention.scale", "attention_multiplier"),
        embedding_scale=source.optional("embedding_scale", "embedding_multiplier") or 1.0,
        residual_scale=source.optional("residual_scale", "residual_multiplier") or 1.0,
        logit_divisor=source.number("logit_scale", "logits_scaling", 1),
    )
