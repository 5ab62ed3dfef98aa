"""Collects an RWKV's weights from a GGUF or an rwkv.cpp file."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from edge.errors import UnsupportedError
from edge.formats.checkpoint import Checkpoint, Description, Tensor, Weight
from edge.models.source import Source
from edge.models.tensors import split, values, vector

CONTEXT = 1 << 20  # a recurrent model has no limit of its own

_PROJECTIONS = {"r": "receptance", "k": "key", "v": "value", "g": "gate", "o": "output"}


class RwkvSource:
    """Methods take our name, GGUF's, then rwkv.cpp's. In `layers`, names are relative to the layer."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        if checkpoint.format == "safetensors":
            raise UnsupportedError(f"{checkpoint.path}: Edge reads RWKV from a GGUF or an rwkv.cpp file")
        self.source = Source(checkpoint)
        self.width = self.source.count("embedding_length", "width")
        self._layers = self.source.count("block_count", "layers")
        self._weights: dict[str, Weight] = {}
        self._prefixes = ("", "", "")
        self._vocabulary = self.matrix("embedding", "token_embd", "emb.weight", None, self.width, True)
        self.norm("embedding_norm", "token_embd_norm", "blocks.0.ln0")

    def layers(self) -> Iterator[int]:
        for layer in range(self._layers):
            self._prefixes = (f"{layer}.", f"blk.{layer}.", f"blocks.{layer}.")
            self.norm("time_norm", "attn_norm", "ln1")
            yield layer
        self._prefixes = ("", "", "")

    def finish(self, *harmless: str, **config: Any) -> Description:
        source = self.source
        self.norm("norm", "output_norm", "ln_out")
        self.matrix("head", "output", "head.weight", self._vocabulary, self.width, True)
        source.finish(*harmless)
        halving = source.setting("rescale_every_n_layers", "halve_every")
        config |= {
            "context": CONTEXT,
            "vocabulary": self._vocabulary,
            "layers": self._layers,
            "epsilon": source.number("attention.layer_norm_epsilon", "epsilon", 1e-5),
            "halve_every": source.count("rescale_every_n_layers", "halve_every") if halving else 0,
        }
        return Description(source.checkpoint.architecture, config, self._weights)

    def has(self, gguf: str, other: str) -> bool:
        return self.source.has(*self._names(f"{gguf}.weight", other))

    def head_size(self, bonus: str) -> int:
        """`bonus` names a tensor of rwkv.cpp's that has a row for each head."""
        if self.source.is_gguf:
            size = self.source.count("wkv.head_size", "")
        else:
            size = self.width // self._tensor("", f"blocks.0.att.{bonus}").shape[0]
        if not size or self.width % size:
            raise self.source.error(f"heads of {size} values don't divide its width of {self.width}")
        return size

    def matrix(
        self, name: str, gguf: str, other: str, rows: int | None, columns: int, sensitive: bool = False
    ) -> int:
        """Returns its number of rows."""
        tensor = self.source.tensor(*self._names(f"{gguf}.weight", other), rows, columns)
        self._keep(name, tensor, sensitive)
        return tensor.shape[0]

    def projections(self, letters: str) -> None:
        for letter in letters:
            name = _PROJECTIONS[letter]
            self.matrix(letter, f"time_mix_{name}", f"att.{name}.weight", self.width, self.width)

    def stacked(self, names: Sequence[str], gguf: str, other: str, *shape: int | None) -> int:
        """Small matrices of one size, held in one tensor. Returns the rows of each."""
        tensor = self.source.tensor(*self._names(f"{gguf}.weight", other), *shape)
        rows, left = divmod(math.prod(tensor.shape[:-1]), len(names))
        if left:
            raise self.source.error(f"tensor {tensor.name} doesn't hold {len(names)} equal matrices")
        for name, part in zip(names, split(tensor, *[rows] * len(names)), strict=True):
            self._keep(name, part, True)
        return rows

    def vectors(self, names: Sequence[str], gguf: str, other: str, repeats: int = 1) -> None:
        """One after another in a tensor of any shape. With `repeats`, each value serves so many channels."""
        self._vectors(names, self._tensor(f"{gguf}.weight", other), repeats)

    def vector(self, name: str, gguf: str, other: str, repeats: int = 1) -> None:
        self.vectors([name], gguf, other, repeats)

    def norm(self, name: str, gguf: str, other: str) -> None:
        for part in ("weight", "bias"):
            self._vectors([f"{name}.{part}"], self._tensor(f"{gguf}.{part}", f"{other}.{part}"), 1)

    def channel_mix(self, letters: str, mix: str) -> None:
        """`mix` is how rwkv.cpp's names for the token shift's weights start. An input "r" feeds a gate."""
        self.norm("channel_norm", "attn_norm_2", "ln2")
        for letter in letters:
            self.vector(f"channel_mix_{letter}", f"channel_mix_lerp_{letter}", f"ffn.{mix}_{letter}")
        hidden = self.matrix("up", "channel_mix_key", "ffn.key.weight", None, self.width)
        if "r" in letters:
            self.matrix(
                "channel_gate", "channel_mix_receptance", "ffn.receptance.weight", self.width, self.width
            )
        self.matrix("down", "channel_mix_value", "ffn.value.weight", self.width, hidden)

    def _names(self, gguf: str, other: str) -> tuple[str, str]:
        return self._prefixes[1] + gguf, self._prefixes[2] + other

    def _tensor(self, gguf: str, other: str) -> Tensor:
        names = self._names(gguf, other)
        found = self.source.checkpoint.tensors.get(names[not self.source.is_gguf])
        return self.source.tensor(*names, *(found.shape if found else ()))

    def _vectors(self, names: Sequence[str], tensor: Tensor, repeats: int) -> None:
        if math.prod(tensor.shape) * repeats != (count := len(names) * self.width):
            raise self.source.error(
                f"tensor {tensor.name} has shape {tensor.shape}, but needs {count // repeats} values"
            )
        for name, row in zip(names, np.repeat(values(tensor), repeats).reshape(len(names), -1), strict=True):
            self._keep(name, vector(tensor.name, row))

    def _keep(self, name: str, tensor: Tensor, sensitive: bool = False) -> None:
        self._weights[self._prefixes[0] + name] = Weight(tensor, sensitive=sensitive)
