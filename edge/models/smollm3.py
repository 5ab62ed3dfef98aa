"""SmolLM3: llama in which every fourth layer has no rope."""

from typing import Any

from edge.formats.checkpoint import Checkpoint, Description
from edge.models import rope
from edge.models.decoder import Decoder
from edge.models.graph import Graph
from edge.models.reader import Reader
from edge.models.source import Source

DEFAULTS = {
    "max_position_embeddings": 32_768,
    "num_key_value_heads": 4,
    "rms_norm_eps": 1e-6,
    "rope_theta": 2e6,
}


def build(graph: Graph, config: dict[str, Any]) -> None:
    model = Decoder(graph, config)
    x = graph.embed("embedding")
    angles = rope.angles(graph, config["rope"])
    for layer in graph.layers(config["layers"]):
        graph.add(x, model.attention(x, layer, angles if config["rotary"][layer] else None))
        graph.add(x, model.mlp(x, layer, graph.swiglu))
    model.logits(model.norm(x, "norm"))


def describe(checkpoint: Checkpoint) -> Description:
    source = Source(checkpoint, DEFAULTS)
    reader = Reader(source, interleaved=True)
    reader.blocks()
    period = source.count("", "no_rope_layer_interval", 4)
    # Whatever its name says, no_rope_layers has a 1 for each layer with a rope.
    listed = source.each("attention.rope_pattern", "no_rope_layers", reader.layers, int)
    rotary = [bool(listed[i] if listed else (i + 1) % period) for i in range(reader.layers)]
    sliding = source.flag("", "use_sliding_window", False)
    windows = reader.windows([not turns for turns in rotary]) if sliding else [0] * reader.layers
    return reader.finish("smollm3", rotary=rotary, windows=windows)
