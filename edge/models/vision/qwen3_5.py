"""Qwen3.5's tower: one tile of the image's own shape, a rope over its rows and columns, and an MLP on top."""

import math
from typing import Any

import numpy as np

from edge.formats.checkpoint import Checkpoint, Description, Weight
from edge.models import rope
from edge.models.graph import Graph
from edge.models.tensors import values, vector
from edge.models.vision.patches import COLUMN, ROW, Floats, Layout, View, concatenated, fitted
from edge.models.vision.reader import TowerReader
from edge.models.vision.transformer import Transformer

LANGUAGE_MODEL, PLACEHOLDER, FILTER = "qwen35", "<|image_pad|>", "bicubic"
_FEWEST_TOKENS, _USUAL_TOKENS, _MOST_TOKENS = 64, 144, 576
_DEFAULTS = {"depth": 27, "hidden_size": 1152, "num_heads": 16, "patch_size": 16}
_PARTS = {
    "qkv": "attn.qkv",
    "o": "attn.proj",
    "up": "mlp.linear_fc1",
    "down": "mlp.linear_fc2",
    "attention_norm": "norm1",
    "mlp_norm": "norm2",
}

merged = concatenated


def layout(config: dict[str, Any], width: int, height: int, detailed: bool) -> Layout:
    """An image keeps about its own size, if that gives neither too few tokens nor too many."""
    unit, most = config["patch"] * config["merge"], _MOST_TOKENS if detailed else _USUAL_TOKENS
    across, down = round(width / unit), round(height / unit)
    if _FEWEST_TOKENS <= across * down <= most:
        return Layout([View(across * unit, down * unit)], ["", ""])
    tokens = most if max(across, 1) * max(down, 1) > most else _FEWEST_TOKENS
    return Layout([fitted(width, height, unit, tokens)], ["", ""])


def positions(table: Floats, rows: int, columns: int) -> Floats:
    """The learnt square grid, stretched by bilinear interpolation so that its corners stay at the corners."""
    side = math.isqrt(len(table))
    grid = table.reshape(side, side, -1)
    for count in (rows, columns):
        below, rest = np.divmod(np.arange(count) * (side - 1), max(count - 1, 1))
        share = (rest / max(count - 1, 1)).astype(np.float32)[:, None, None]
        grid = (grid[below] * (1 - share) + grid[np.minimum(below + 1, side - 1)] * share).swapaxes(0, 1)
    return grid.reshape(rows * columns, -1)


def build(graph: Graph, config: dict[str, Any]) -> None:
    model = Transformer(graph, config)
    x = model.embedded()
    angles = rope.grid_angles(graph, config["rope_base"], config["head_size"], (ROW, COLUMN))
    graph.hidden_state = model.plain_layers(x, angles)


def build_projector(graph: Graph, config: dict[str, Any]) -> None:
    model = Transformer(graph, config)
    [h] = model.linear(graph.input(config["width"] * config["merge"] ** 2, 1), "merger")
    [graph.hidden_state] = model.linear(graph.gelu(h), "projector")


def describe(checkpoint: Checkpoint) -> Description:
    reader = TowerReader(checkpoint, ("visual.",), "visual.blocks", _PARTS, _DEFAULTS)
    source, width, patch = reader.source, reader.width, reader.patch
    merge = source.count("spatial_merge_size", "spatial_merge_size", 2)
    table = source.tensor("v.position_embd.weight", "visual.pos_embed.weight", None, width)
    if math.isqrt(table.shape[0]) ** 2 != table.shape[0]:
        raise source.error(f"its tower's {table.shape[0]} positions are not a square")
    reader.weights["positions"] = Weight(vector(table.name, values(table)))

    # The kernel spans two frames of a video, and an image is both of them.
    if source.is_gguf:
        names = ("v.patch_embd.weight", "v.patch_embd.weight.1")
        frames = [values(source.tensor(name, "", width, 3, patch, patch)) for name in names]
    else:
        both = values(source.tensor("", "visual.patch_embed.proj.weight", width, 3, 2, patch, patch))
        frames = [both[:, :, 0], both[:, :, 1]]
    bias = source.tensor("v.patch_embd.bias", "visual.patch_embed.proj.bias", width)
    reader.patch_embedding((frames[0] + frames[1]).transpose(0, 2, 3, 1), bias)

    for layer in range(reader.layers):
        reader.attention(layer)
        reader.mlp(layer, "up")
    reader.read("norm", "v.post_ln", "visual.merger.norm", width)
    hidden = reader.read("merger", "mm.0", "visual.merger.linear_fc1", None, width * merge**2)
    reader.read("projector", "mm.2", "visual.merger.linear_fc2", None, hidden)
    base = source.number("", "rope_parameters.rope_theta", 10_000)
    epsilon = 1e-6  # no config sets it, and an mmproj file has the language model's in its place
    return reader.finish("qwen3_5", merge, _MOST_TOKENS, rope_base=base, epsilon=epsilon)
