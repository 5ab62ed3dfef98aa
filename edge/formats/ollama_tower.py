"""Reads the vision tower inside one of Ollama's GGUF files as if it were llama.cpp's mmproj file."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from edge.errors import UnsupportedError
from edge.formats.checkpoint import Checkpoint, Tensor
from edge.formats.floats import FLOAT_TYPES
from edge.formats.ollama_gguf import TOWER_PREFIXES

_Tensors = dict[str, Tensor]

_QWEN_NAMES = {
    "v.pos_embed.": "v.position_embd.",
    "v.patch_embed.": "v.patch_embd.",
    "v.merger.norm.": "v.post_ln.",
    "v.merger.linear_fc1.": "mm.0.",
    "v.merger.linear_fc2.": "mm.2.",
    ".mlp.linear_fc1.": ".ffn_up.",
    ".mlp.linear_fc2.": ".ffn_down.",
    ".norm1.": ".ln1.",
    ".norm2.": ".ln2.",
}
# v.clamp_data has these four bounds for each of these matrices of each layer, and then for the projector.
_BOUNDS = ("input_min", "input_max", "output_min", "output_max")
_CLAMPED = ("attn_q", "attn_k", "attn_v", "attn_out", "ffn_gate", "ffn_up", "ffn_down")


def vision_tower(checkpoint: Checkpoint) -> Checkpoint:
    """Any other file comes back as it is."""
    prefix = f"{checkpoint.architecture}.vision."
    if checkpoint.architecture not in _TOWERS or f"{prefix}block_count" not in checkpoint.metadata:
        return checkpoint
    kind, translate = _TOWERS[checkpoint.architecture]
    keys = {
        key.removeprefix(prefix): value
        for key, value in checkpoint.metadata.items()
        if key.startswith(prefix)
    }
    tensors = {
        name.replace("model.vision_tower.", "v."): tensor
        for name, tensor in checkpoint.tensors.items()
        if name.startswith(TOWER_PREFIXES) and not name.startswith(("a.", "mm.a."))
    }
    try:
        tensors = translate(keys, tensors)
    except ValueError as error:
        raise UnsupportedError(
            f"{checkpoint.path}: Edge can't run Ollama's vision tower with {error}"
        ) from None
    metadata = {f"clip.vision.{key}": value for key, value in keys.items()} | {"clip.projector_type": kind}
    return replace(checkpoint, architecture="clip", metadata=metadata, tensors=tensors)


def _gemma4(keys: dict[str, Any], tensors: _Tensors) -> _Tensors:
    if not (packed := tensors.pop("v.clamp_data", None)):
        return tensors
    layers = sum(name.startswith("v.blk.") and name.endswith(".attn_q.weight") for name in tensors)
    matrices = [f"v.blk.{layer}.{part}" for layer, part in product(range(layers), _CLAMPED)]
    matrices.append("mm.input_projection")
    if (packed.type, packed.shape) != ("F32", (len(_BOUNDS) * len(matrices),)):
        raise ValueError(f"a v.clamp_data of {packed.type} {packed.shape}")
    for matrix, bounds in zip(matrices, packed.data.reshape(len(matrices), len(_BOUNDS), -1), strict=True):
        if bounds.any():  # zeros stand for no bounds
            for name, data in zip(_BOUNDS, bounds, strict=True):
                tensors[f"{matrix}.{name}"] = Tensor(packed.name, "F32", (1,), data)
    return tensors


def _qwen3_5(keys: dict[str, Any], stored: _Tensors) -> _Tensors:
    if keys.get("rope.freq_base", 10_000) != 10_000:
        raise ValueError(f"a rope base of {keys['rope.freq_base']}")
    tensors = {}
    for name, tensor in stored.items():
        for theirs, ours in _QWEN_NAMES.items():
            name = name.replace(theirs, ours)
        tensors[name] = tensor
    for name in [name for name in tensors if ".attn_q." in name]:
        names = [name.replace(".attn_q.", f".attn_{part}.") for part in "qkv"]
        parts = [tensors.pop(each) for each in names if each in tensors]
        if len(parts) != 3 or len({(part.type, part.shape) for part in parts}) != 1:
            raise ValueError(f"queries, keys and values of different types or shapes ({name})")
        rows, *columns = parts[0].shape
        data = np.concatenate([part.data for part in parts])
        tensors[name.replace(".attn_q.", ".attn_qkv.")] = replace(
            parts[0], shape=(3 * rows, *columns), data=data
        )

    # It is [width * colours, frames, rows, columns], where an mmproj file has a tensor for each frame.
    if (kernel := tensors.get("v.patch_embd.weight")) and "v.patch_embd.weight.1" not in tensors:
        if (
            kernel.type not in FLOAT_TYPES
            or len(kernel.shape) != 4
            or kernel.shape[1] != 2
            or kernel.shape[0] % 3
        ):
            raise ValueError(f"a patch embedding of {kernel.type} {kernel.shape}")
        frames, shape = (
            kernel.data.reshape(kernel.shape[0], 2, -1),
            (kernel.shape[0] // 3, 3, *kernel.shape[2:]),
        )
        for frame, name in enumerate(("v.patch_embd.weight", "v.patch_embd.weight.1")):
            tensors[name] = replace(kernel, shape=shape, data=frames[:, frame].ravel())
    return tensors


_TOWERS: dict[str, tuple[str, Callable[[dict[str, Any], _Tensors], _Tensors]]] = {
    "gemma4": ("gemma4v", _gemma4),
    "qwen35": ("qwen3vl_merger", _qwen3_5),
    "qwen35moe": ("qwen3vl_merger", _qwen3_5),
}
