"""The blocks that transformer families share, over the weights and config that a `Reader` collects."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from edge.errors import ModelError
from edge.models import rope
from edge.models.graph import Graph, Value


class Decoder:
    """A block takes the residual stream `x`, normalises it, and returns what is to be added to it."""

    def __init__(self, graph: Graph, config: dict[str, Any]) -> None:
        self.graph, self.config = graph, config
        self._biased = set(config["biased"])

    def attention(self, x: Value, layer: int, angles: Value | None) -> Value:
        graph, config = self.graph, self.config
        q, k, v = self.project(self.norm(x, f"{layer}.attention_norm"), layer, "q", "k", "v")
        if config["head_norms"]:
            q, k = self.norm(q, f"{layer}.q_norm"), self.norm(k, f"{layer}.k_norm")
        if angles is not None:
            graph.rope(q, angles, config["heads"])
            graph.rope(k, angles, config["kv_heads"])
        if f"{layer}.k" in self._biased and not config["head_norms"]:
            k = self._centred(k, layer, rotated=angles is not None)
        cache = graph.store_kv(k, v, config["kv_heads"])
        self.drop_rows_if_last(layer, x, q)
        mixed = graph.attend(q, cache, window=config["windows"][layer], scale=config["attention_scale"])
        return self.project(mixed, layer, "o")[0]

    def mlp(self, x: Value, layer: int, gated: Callable[[Value, Value], Value]) -> Value:
        gate, up = self.project(self.norm(x, f"{layer}.mlp_norm"), layer, "gate", "up")
        return self.project(gated(gate, up), layer, "down")[0]

    def norm(self, x: Value, name: str) -> Value:
        return self.graph.rms_norm(x, name, self.config["epsilon"])

    def project(self, x: Value, layer: int, *parts: str) -> list[Value]:
        """Biases are added after all the products, so that the core can run those as one stage."""
        results = {f"{layer}.{part}": self.graph.matmul(x, f"{layer}.{part}") for part in parts}
        for name, result in results.items():
            if name in self._biased:
                self.graph.add(result, self.graph.vector(f"{name}_bias"))
        return list(results.values())

    def drop_rows_if_last(self, layer: int, *kept: Value) -> None:
        """Once the last layer has stored its keys and values, rows that want no logits can be dropped."""
        if layer == self.config["layers"] - 1:
            self.graph.select_output_rows(*kept)

    def _centred(self, keys: Value, layer: int, rotated: bool) -> Value:
        """Subtracts the part of the key bias that is the same at every position. Softmax ignores it anyway.

        Qwen2's key biases reach the hundreds, and would use up the precision of the KV cache.
        """
        graph, heads, size = self.graph, self.config["kv_heads"], self.config["head_size"]
        if not 0 < size <= keys.width or heads * size != keys.width:
            raise ModelError(f"{heads} heads of {size} values are not the {keys.width} of the keys")
        gains = self._steady_gains if rotated else [1.0] * size
        factors = graph.numbers([-gain for gain in gains] * heads)
        return graph.multiply_add(graph.vector(f"{layer}.k_bias"), factors, keys)

    @cached_property
    def _steady_gains(self) -> list[float]:
        return rope.steady_gains(self.graph, self.config["rope"], self.config["head_size"])

    def logits(self, normalised: Value) -> None:
        self.graph.logits(normalised, "embedding" if self.config["tied"] else "head")
