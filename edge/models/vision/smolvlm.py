"""SmolVLM's tower: SigLIP over square tiles, and one matrix over each square of neighbouring patches."""

import math
from typing import Any

from edge.formats.checkpoint import Checkpoint, Description, Weight
from edge.models.graph import Graph
from edge.models.tensors import values, vector
from edge.models.vision.patches import Floats, Layout, View, concatenated
from edge.models.vision.reader import TowerReader
from edge.models.vision.transformer import Transformer

LANGUAGE_MODEL, PLACEHOLDER, FILTER = "llama", "<image>", "lanczos"
_AROUND = "<fake_token_around_image>"
_MOST_TILES = 4  # along the longer side
_DEFAULTS = {
    "hidden_size": 1152,
    "image_size": 224,
    "num_attention_heads": 16,
    "num_hidden_layers": 12,
    "patch_size": 32,
}
_PARTS = {part: f"self_attn.{part}_proj" for part in "qkv"} | {
    "o": "self_attn.out_proj",
    "up": "mlp.fc1",
    "down": "mlp.fc2",
    "attention_norm": "layer_norm1",
    "mlp_norm": "layer_norm2",
}

merged = concatenated


def layout(config: dict[str, Any], width: int, height: int, detailed: bool) -> Layout:
    """The whole image is squeezed into one tile. For detail, a grid of tiles comes before that."""
    side = math.isqrt(config["context"]) * config["patch"]
    whole, last = View(side, side), [f"{_AROUND}<global-img>", _AROUND]
    if not detailed:
        return Layout([whole], last)
    longer = max(width, height)
    count = min(max(-(-longer // side), 2), _MOST_TILES)
    across, down = (-(-count * length // longer) for length in (width, height))
    text = [
        "\n" * (row > 0 and column == 0) + f"{_AROUND}<row_{row + 1}_col_{column + 1}>"
        for row in range(down)
        for column in range(across)
    ]
    return Layout([View(side, side, across, down), whole], [*text, f"\n\n{last[0]}", last[1]])


def positions(table: Floats, rows: int, columns: int) -> Floats:
    return table


def build(graph: Graph, config: dict[str, Any]) -> None:
    model = Transformer(graph, config)
    graph.hidden_state = model.plain_layers(model.embedded(), None)


def build_projector(graph: Graph, config: dict[str, Any]) -> None:
    x = graph.input(config["width"] * config["merge"] ** 2, 1)
    graph.hidden_state = graph.matmul(x, "projector.weight")


def describe(checkpoint: Checkpoint) -> Description:
    modules = ("vision_model.", "connector.")
    reader = TowerReader(checkpoint, modules, "vision_model.encoder.layers", _PARTS, _DEFAULTS)
    source, width, patch = reader.source, reader.width, reader.patch
    side = source.count("image_size", "image_size") // patch
    merge = source.count("projector.scale_factor", "scale_factor", 2)
    if side % merge:
        raise source.error(f"a tile of {side} patches across can't be cut into squares of {merge}")
    module = "vision_model.embeddings"
    table = source.tensor("v.position_embd.weight", f"{module}.position_embedding.weight", side**2, width)
    reader.weights["positions"] = Weight(vector(table.name, values(table)))
    kernel = source.tensor("v.patch_embd.weight", f"{module}.patch_embedding.weight", width, 3, patch, patch)
    bias = source.tensor("v.patch_embd.bias", f"{module}.patch_embedding.bias", width)
    reader.patch_embedding(values(kernel).transpose(0, 2, 3, 1), bias)
    for layer in range(reader.layers):
        reader.attention(layer)
        reader.mlp(layer, "up")
    reader.read("norm", "v.post_ln", "vision_model.post_layernorm", width)
    reader.read("projector", "mm.model.fc", "connector.modality_projection.proj", None, width * merge**2)
    return reader.finish("smolvlm", merge, (side // merge) ** 2)
