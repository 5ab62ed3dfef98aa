"""Llama 2 and 3: pre-norm layers of grouped-query attention and a gated MLP."""

from typing import Any

from edge.formats.checkpoint import Checkpoint, Description
from edge.models import rope
from edge.models.decoder import Decoder
from edge.models.graph import Graph
from edge.models.reader import Reader
from edge.models.source import Source

DEFAULTS = {"max_position_embeddings": 2048, "rms_norm_eps": 1e-6}


def build(graph: Graph, config: dict[str, Any]) -> None:
    model = Decoder(graph, config)
    x = graph.embed("embedding")
    angles = rope.angles(graph, config["rope"])
    for layer in graph.layers(config["layers"]):
        graph.add(x, model.attention(x, layer, angles))
        graph.add(x, model.mlp(x, layer, graph.swiglu))
    model.logits(model.norm(x, "norm"))


def describe(checkpoint: Checkpoint) -> Description:
    reader = Reader(Source(checkpoint, DEFAULTS), interleaved=True)
    reader.blocks()
    if reader.source.is_gguf:  # which may be a Mistral
        return reader.finish("llama", windows=reader.windows())
    return reader.finish("llama")
