"""Gemma 4's tower: its language model's layers over one tile of the image's shape, and then a pooling."""

import math
from typing import Any

import numpy as np

from edge.formats.checkpoint import Checkpoint, Description, Weight
from edge.models import rope
from edge.models.graph import Graph, Value
from edge.models.tensors import values, vector
from edge.models.vision.patches import COLUMN, ROW, Floats, Layout, fitted, grouped
from edge.models.vision.reader import TowerReader
from edge.models.vision.transformer import Transformer

LANGUAGE_MODEL, PLACEHOLDER, FILTER = "gemma4", "<|image|>", "bicubic"
ROW_TOKEN = 0  # an image's rows take their per-layer embeddings from the padding token
_USUAL_TOKENS, _MOST_TOKENS = 70, 280  # two of the budgets that it was trained with
_DEFAULTS = {"hidden_size": 768, "num_attention_heads": 12, "num_hidden_layers": 16, "patch_size": 16}
_PARTS = (
    {part: f"self_attn.{part}_proj" for part in "qkvo"}
    | {part: f"self_attn.{part}" for part in ("q_norm", "k_norm")}
    | {part: f"mlp.{part}_proj" for part in ("gate", "up", "down")}
    | {"attention_norm": "input_layernorm", "post_attention_norm": "post_attention_layernorm"}
    | {"mlp_norm": "pre_feedforward_layernorm", "post_mlp_norm": "post_feedforward_layernorm"}
)


def layout(config: dict[str, Any], width: int, height: int, detailed: bool) -> Layout:
    tokens = _MOST_TOKENS if detailed else _USUAL_TOKENS
    return Layout(
        [fitted(width, height, config["patch"] * config["merge"], tokens)], ["<|image>", "<image|>"]
    )


def positions(table: Floats, rows: int, columns: int) -> Floats:
    across, down = table.reshape(2, -1, table.shape[1])
    return (down[:rows, None] + across[:columns]).reshape(rows * columns, -1)


def merged(states: Floats, size: int) -> Floats:
    """The sum of each square, added up in a fixed order. The projector scales it."""
    return np.add.accumulate(grouped(states, size), 1)[:, -1]


def build(graph: Graph, config: dict[str, Any]) -> None:
    model, epsilon, size = Transformer(graph, config), config["epsilon"], config["head_size"]

    def norm(x: Value, name: str) -> Value:
        return graph.rms_norm(x, f"{name}.weight", epsilon)

    x = model.embedded()
    angles = rope.grid_angles(graph, config["rope_base"], size, (COLUMN, ROW))
    for layer in graph.layers(config["layers"]):
        q, k, v = model.heads(norm(x, f"{layer}.attention_norm"), layer)
        # A head's padding is zero, so it only makes the mean of squares smaller by this share.
        padded = q.width // config["heads"]
        share = size / padded
        q = graph.rms_norm(q, f"{layer}.q_norm", epsilon * share)
        k = graph.rms_norm(k, f"{layer}.k_norm", epsilon * share)
        v = graph.normalise(v, padded, epsilon * share, math.sqrt(share))
        graph.add(x, norm(model.attention([q, k, v], layer, angles, share), f"{layer}.post_attention_norm"))
        gate, up = model.linear(norm(x, f"{layer}.mlp_norm"), f"{layer}.gate", f"{layer}.up")
        [h] = model.linear(graph.geglu(gate, up), f"{layer}.down")
        graph.add(x, norm(h, f"{layer}.post_mlp_norm"))
    graph.hidden_state = x


def build_projector(graph: Graph, config: dict[str, Any]) -> None:
    width = config["width"]
    x = graph.scale(graph.input(width, 1), math.sqrt(width) / config["merge"] ** 2)
    if "mean" in graph.weights:
        graph.add_scaled(x, graph.vector("mean"), -1)
        x = graph.multiply(x, graph.vector("scale"))
    x = graph.matmul(graph.normalise(x, width, config["epsilon"]), "projector.weight")
    graph.hidden_state = graph.scale(x, 1 / math.sqrt(x.width))  # the language model scales its inputs up


def describe(checkpoint: Checkpoint) -> Description:
    modules = ("vision_tower.", "embed_vision.")
    reader = TowerReader(checkpoint, modules, "vision_tower.encoder.layers", _PARTS, _DEFAULTS)
    source, width, patch, size = reader.source, reader.width, reader.patch, reader.head_size
    merge = source.count("projector.scale_factor", "pooling_kernel_size", 3)
    module = "vision_tower.patch_embedder"
    table = source.tensor("v.position_embd.weight", f"{module}.position_embedding_table", 2, None, width)
    if table.shape[1] < (longest := _MOST_TOKENS * merge):
        raise source.unsupported(f"a tower with positions for only {table.shape[1]} patches across")
    reader.weights["positions"] = Weight(vector(table.name, values(table)[:, :longest]))
    if source.is_gguf:
        kernel = values(source.tensor("v.patch_embd.weight", "", width, 3, patch, patch)).transpose(
            0, 2, 3, 1
        )
    else:
        kernel = values(source.tensor("", f"{module}.input_proj.weight", width, 3 * patch**2))
    reader.patch_embedding(kernel, None)

    # Each half of a head has a rope of its own. The core wants all pairs' first values before their second.
    reader.rope_order = np.arange(size).reshape(2, 2, -1).swapaxes(0, 1).ravel()
    for layer in range(reader.layers):
        reader.attention(layer)
        for part in ("q_norm", "k_norm"):
            gains = reader.tensor(layer, part, size)
            reader.weights[f"{layer}.{part}"] = Weight(gains, np.pad(reader.rope_order, (0, -size % 16)))
        reader.norm(layer, "post_attention_norm")
        reader.mlp(layer, "gate", "up")
        reader.norm(layer, "post_mlp_norm")
    if source.has("v.std_bias", "vision_tower.std_bias"):
        for name, stored in (("mean", "std_bias"), ("scale", "std_scale")):
            reader.weights[name] = Weight(source.tensor(f"v.{stored}", f"vision_tower.{stored}", width))
    reader.read("projector", "mm.input_projection", "embed_vision.embedding_projection", None, width)
    base = source.number("", "rope_parameters.rope_theta", 100)
    return reader.finish("gemma4", merge, _MOST_TOKENS, rope_base=base)
