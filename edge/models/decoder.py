"""The blocks that transformer families share, over the weights and config that a `Reader` collects."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from edge.errors import ModelError
from edge.models import rope

if TYPE_CHECKING:
    from collections.abc import Callable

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
            k = self._centred(k, layer, turned=angles is not None)
        cache = graph.remember(k, v, config["kv_heads"])
        self.finish_mixing(layer, x, q)
        mixed = graph.attend(q, cache, window=config["windows"][layer], scale=config["attention_scale"])
        return self.project(mixed, layer, "o")[0]

    def mlp(self, x: Value, layer: int, gated: Callable[[Value, Value], Value]) -> Value:
        gate, up = self.project(self.norm(x, f"{layer}.mlp_norm"), layer, "gate", "up")
        return self.project(gated(gate, up), layer, "down")[0]

    def norm(self, x: Value, name: str) -> Value:
        return self.graph.rms_norm(x, name, self.config["epsilon"])

    def project(self, x: Value, layer: int, *parts: str) -> list[Value]:
        """The biases come after all the products, which can then share a stage."""
        results = {f"{layer}.{part}": self.graph.matmul(x, f"{layer}.{part}") for part in parts}
        for name, result in results.items():
            if name in self._biased:
                self.graph.add(result, self.graph.vector(f"{name}_bias"))
        return list(results.values())

    def finish_mixing(self, layer: int, *kept: Value) -> None:
        """Later positions have all that they need of this layer. If it is the last, most rows can go."""
        if layer == self.config["layers"] - 1:
            self.graph.keep_wanted_rows(*kept)

    def _centred(self, keys: Value, layer: int, turned: bool) -> Value:
        """Takes out the part of the bias that all positions share, which softmax ignores anyway.

        Qwen2's reaches the hundreds, and would use up the precision of the cache.
        """
        graph, heads, size = self.graph, self.config["kv_heads"], self.config["head_size"]
        if not 0 < size <= keys.width or heads * size != keys.width:
            raise ModelError(f"{heads} heads of {size} values are not the {keys.width} of the keys")
        gains = self._steady_gains if turned else [1.0] * size
        factors = graph.numbers([-gain for gain in gains] * heads)
        return graph.multiply_add(graph.vector(f"{layer}.k_bias"), factors, keys)

    @cached_property
    def _steady_gains(self) -> list[float]:
        return rope.steady_gains(self.graph, self.config["rope"], self.config["head_size"])

    def logits(self, normalised: Value) -> None:
        self.graph.logits(normalised, "embedding" if self.config["tied"] else "head")
