"""Collects a mixture of experts' weights, in any of the ways in which files store them."""

from typing import Any

from edge.formats.checkpoint import Tensor, Weight
from edge.models.reader import Reader
from edge.models.tensors import split, whole_tiles

_SEPARATE_NAMES = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))


class Experts:
    """`router` is one of native/cpu/scalar_router.c's. `hidden` is the width inside one expert."""

    def __init__(self, reader: Reader, hidden: int, router: str = "SOFTMAX_OF_CHOSEN") -> None:
        source = reader.source
        self._reader, self._hidden, self._router = reader, hidden, router
        self.count = source.count("expert_count", source.first("num_experts", "num_local_experts"))
        self._chosen = source.count("expert_used_count", source.first("top_k_experts", "num_experts_per_tok"))
        if self._chosen > self.count:
            raise source.error(f"each token is to use {self._chosen} experts, but there are {self.count}")

    def config(self) -> dict[str, Any]:
        """The arguments of `Graph.route`."""
        scale = self._reader.source.optional("expert_weights_scale", "routed_scaling_factor") or 1.0
        return {"experts": self.count, "chosen": self._chosen, "router": self._router, "scale": scale}

    def read(self, layer: int) -> None:
        """An expert's three matrices are packed together, so that it can be read from disk in one piece."""
        reader = self._reader
        router = whole_tiles(reader.tensor(layer, "router", self.count, reader.width))
        # A rounding error here sends a token to another expert, and the matrix is small.
        reader.weights[f"{layer}.router"] = Weight(router.tensor, router.row_order, unquantised=True)
        for expert, matrices in enumerate(self._matrices(layer)):
            for part, tensor in zip(("gate", "up", "down"), matrices, strict=True):
                reader.weights[f"{layer}.expert.{expert}.{part}"] = Weight(tensor)

    def _matrices(self, layer: int) -> list[tuple[Tensor, ...]]:
        source, count, hidden, width = self._reader.source, self.count, self._hidden, self._reader.width
        module = f"model.layers.{layer}.{self._reader.names['experts'][1]}"
        granite = module.removesuffix(".experts")

        def stacked(
            gguf: str, names: tuple[str, ...], rows: int, columns: int, parts: int = 1
        ) -> list[Tensor]:
            name = next((name for name in names if source.has("", name)), names[0])
            tensor = source.tensor(f"blk.{layer}.ffn_{gguf}_exps.weight", name, count, parts * rows, columns)
            return split(tensor, *[rows] * (count * parts))

        both = (f"{module}.gate_up_proj", f"{granite}.input_linear.weight")
        if any(source.has(f"blk.{layer}.ffn_gate_up_exps.weight", name) for name in both):
            halves = stacked("gate_up", both, hidden, width, parts=2)
            gates, ups = halves[::2], halves[1::2]
        elif source.is_gguf:
            gates, ups = (stacked(part, ("",), hidden, width) for part in ("gate", "up"))
        else:  # a tensor for each matrix of each expert
            names = _SEPARATE_NAMES[source.has("", f"{module}.0.w1.weight")]
            shapes = dict(zip(names, [(hidden, width), (hidden, width), (width, hidden)], strict=True))
            return [
                tuple(source.tensor("", f"{module}.{expert}.{name}.weight", *shapes[name]) for name in names)
                for expert in range(count)
            ]
        downs = stacked("down", (f"{module}.down_proj", f"{granite}.output_linear.weight"), width, hidden)
        return list(zip(gates, ups, downs, strict=True))
