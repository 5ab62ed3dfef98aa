"""Collects a vision tower's weights and config, from a folder or from an mmproj GGUF file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge.formats.checkpoint import Checkpoint, Description, Tensor, Weight
from edge.formats.floats import narrow
from edge.models.source import Source
from edge.models.tensors import split, values, vector

Order = NDArray[np.int64]

_TILE, _BLOCK = 16, 32  # heads are padded to a multiple of the first, and matrices' inputs of the second
_GGUF_PARTS = {"q": "attn_q", "k": "attn_k", "v": "attn_v", "qkv": "attn_qkv", "o": "attn_out"} | {
    "gate": "ffn_gate",
    "up": "ffn_up",
    "down": "ffn_down",
    "attention_norm": "ln1",
    "mlp_norm": "ln2",
    "q_norm": "attn_q_norm",
    "k_norm": "attn_k_norm",
    "post_attention_norm": "attn_post_norm",
    "post_mlp_norm": "ffn_post_norm",
}


class TowerReader:
    """Call its methods in the order in which a step reads the weights."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        modules: tuple[str, ...],  # those of a folder that make the tower
        layer_module: str,
        parts: Mapping[str, str],  # transformers' names for a layer's parts
        defaults: Mapping[str, Any],  # for what its vision_config leaves out
    ) -> None:
        if checkpoint.format == "gguf":
            tensors = {k: v for k, v in checkpoint.tensors.items() if not k.startswith(("a.", "mm.a."))}
            checkpoint = replace(checkpoint, architecture="clip.vision", tensors=tensors)
        else:
            named = {
                name.removeprefix("model.").replace(".linear.weight", ".weight"): tensor
                for name, tensor in checkpoint.tensors.items()
            }
            tensors = {name: tensor for name, tensor in named.items() if name.startswith(modules)}
            own = checkpoint.metadata.get("vision_config")
            settings = checkpoint.metadata | {**defaults} | (own if isinstance(own, dict) else {})
            checkpoint = replace(checkpoint, metadata=settings, tensors=tensors)
        self.source = source = Source(checkpoint)
        key = source.first("hidden_activation", "hidden_act")
        activation = "silu" if source.is_gguf and checkpoint.metadata.get("clip.use_silu") else None
        if (activation := source.setting("", key, activation)) not in (None, "gelu_pytorch_tanh"):
            raise source.unsupported(f"a vision tower with the activation {activation!r}")

        self._layer_module, self._parts = layer_module, parts
        self.layers = source.count("block_count", source.first("depth", "num_hidden_layers"))
        if self.layers > len(tensors):
            raise source.error(f"its tower claims {self.layers:,} layers, but has fewer tensors than that")
        self.width = source.count("embedding_length", "hidden_size")
        self.heads = source.count("attention.head_count", source.first("num_heads", "num_attention_heads"))
        self.patch = source.count("patch_size", "patch_size")
        self.head_size, rest = divmod(self.width, self.heads)
        if rest or self.head_size % 4:
            raise source.unsupported(f"a vision tower of {self.width} values in {self.heads} heads")
        self.rope_order: Order = np.arange(self.head_size)  # of each head's queries and keys
        self.weights: dict[str, Weight] = {}
        self._bounds: dict[str, list[float]] = {}

    def patch_embedding(self, kernel: NDArray[np.float32], bias: Tensor | None) -> None:
        """`kernel` is [width, rows, columns, colours]. It isn't quantised, so neither are the pixels."""
        matrix = kernel.reshape(self.width, -1)
        matrix = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % _TILE)))
        tensor = replace(vector("the patch embedding", matrix), shape=matrix.shape)
        self.weights["patch.weight"] = Weight(tensor, unquantised=True)
        if bias:
            self.weights["patch.bias"] = Weight(bias)

    def read(self, name: str, gguf: str, module: str, rows: int | None, *columns: int) -> int:
        """A matrix or a norm, with its bias if it has one. Returns its number of rows."""
        weight = self.source.tensor(f"{gguf}.weight", f"{module}.weight", rows, *columns)
        self.weights[f"{name}.weight"] = Weight(weight)
        if self.source.has(*(names := (f"{gguf}.bias", f"{module}.bias"))):
            self.weights[f"{name}.bias"] = Weight(self.source.tensor(*names, weight.shape[0]))
        for side in ("input", "output"):
            ends = [(f"{gguf}.{side}_{end}", f"{module}.{side}_{end}") for end in ("min", "max")]
            if self.source.has(*ends[0]):
                shape = (1,) * self.source.is_gguf
                bounds = [np.nan_to_num(values(self.source.tensor(*end, *shape))).item() for end in ends]
                self._bounds[f"{name}.{side}"] = bounds
        return weight.shape[0]

    def norm(self, layer: int, part: str) -> None:
        self.read(f"{layer}.{part}", *self.names(layer, part), self.width)

    def attention(self, layer: int) -> None:
        """A head that doesn't fill its tiles is padded with copies, which `Transformer.heads` makes zero."""
        size, width = self.head_size, self.width
        self.norm(layer, "attention_norm")
        if "qkv" in self._parts:
            self.read("qkv", *self.names(layer, "qkv"), 3 * width, width)
            matrices = split(self.weights.pop("qkv.weight").tensor, *[width] * 3)
            bias = self.tensor(layer, "qkv", 3 * width, kind="bias")
            del self.weights["qkv.bias"]
            for part, matrix, own in zip("qkv", matrices, values(bias).reshape(3, -1), strict=True):
                self.weights[f"{layer}.{part}.weight"] = Weight(matrix)
                self.weights[f"{layer}.{part}.bias"] = Weight(vector(bias.name, own))
        for part in "qkv":
            if "qkv" not in self._parts:
                self.read(f"{layer}.{part}", *self.names(layer, part), width, width)
            head = np.pad(np.arange(size) if part == "v" else self.rope_order, (0, -size % _TILE))
            self._reorder(f"{layer}.{part}", (np.arange(0, width, size)[:, None] + head).ravel())
        self.read(f"{layer}.o", *self.names(layer, "o"), width, width)
        self._pad_columns(f"{layer}.o.weight", size, _TILE)

    def mlp(self, layer: int, *inputs: str) -> None:
        """`inputs` are the matrices before the activation. Their outputs are padded to whole blocks."""
        self.norm(layer, "mlp_norm")
        stored = {part: part for part in (*inputs, "down")}
        first = self.tensor(layer, "up", None, None)
        if first.shape[1] != self.width and self.source.is_gguf:  # older converters swapped the two names
            stored |= {"up": "down", "down": "up"}
        for part in inputs:
            hidden = self.read(f"{layer}.{part}", *self.names(layer, stored[part]), None, self.width)
            self._reorder(f"{layer}.{part}", np.pad(np.arange(hidden), (0, -hidden % _BLOCK)))
        self.read(f"{layer}.down", *self.names(layer, stored["down"]), self.width, hidden)
        self._pad_columns(f"{layer}.down.weight", hidden, _BLOCK)

    def tensor(self, layer: int, part: str, *shape: int | None, kind: str = "weight") -> Tensor:
        gguf, module = self.names(layer, part)
        return self.source.tensor(f"{gguf}.{kind}", f"{module}.{kind}", *shape)

    def names(self, layer: int, part: str) -> tuple[str, str]:
        return f"v.blk.{layer}.{_GGUF_PARTS[part]}", f"{self._layer_module}.{layer}.{self._parts[part]}"

    def finish(self, architecture: str, merge: int, most_tokens: int, **own: Any) -> Description:
        """A token stands for `merge` by `merge` patches, and a tile has at most `most_tokens`."""
        source = self.source
        source.finish()
        if not (self.patch <= 64 and merge <= 8 and most_tokens * merge**2 <= 4096):
            raise source.unsupported(f"tiles of {most_tokens} tokens of {self.patch * merge} pixels")
        config = {
            "context": most_tokens * merge**2,
            "vocabulary": 1,
            "layers": self.layers,
            "width": self.width,
            "heads": self.heads,
            "head_size": self.head_size,
            "patch": self.patch,
            "merge": merge,
            "epsilon": source.number(
                "attention.layer_norm_epsilon", source.first("layer_norm_eps", "rms_norm_eps"), 1e-6
            ),
            "bounds": self._bounds,
        }
        return Description(architecture, config | own, self.weights)

    def _reorder(self, name: str, order: Order) -> None:
        for key in self.weights.keys() & {f"{name}.weight", f"{name}.bias"}:
            self.weights[key] = Weight(self.weights[key].tensor, order)

    def _pad_columns(self, name: str, size: int, multiple: int) -> None:
        """Put zeros after each `size` columns, up to a multiple."""
        if size % multiple:
            tensor = _unquantised(self.weights[name].tensor)
            groups = tensor.data.reshape(-1, size, tensor.data.size // (tensor.shape[0] * tensor.shape[1]))
            padded = np.pad(groups, ((0, 0), (0, -size % multiple), (0, 0)))
            shape = (tensor.shape[0], tensor.shape[1] // size * padded.shape[1])
            self.weights[name] = Weight(replace(tensor, shape=shape, data=padded.ravel()))


def _unquantised(tensor: Tensor) -> Tensor:
    """mmproj files have floats or Q8_0, whose blocks are an f16 scale and 32 codes."""
    if tensor.type != "Q8_0":
        values(tensor)  # refuses any other block type
        return tensor
    blocks = tensor.data.view([("scale", "<f2", (1,)), ("codes", "i1", _BLOCK)])
    floats = blocks["scale"].astype(np.float32) * blocks["codes"]
    return replace(tensor, type="F16", data=narrow(floats.ravel(), "F16"))
