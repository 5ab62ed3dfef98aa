"""The blocks that vision towers share, over the weights and config that a `TowerReader` collects."""

import math
from typing import Any

from edge.models.graph import Graph, Value


class Transformer:
    def __init__(self, graph: Graph, config: dict[str, Any]) -> None:
        self.graph, self.config = graph, config

    def embedded(self) -> Value:
        """A row brings a patch's pixels, followed by the embedding of its position."""
        graph, width = self.graph, self.config["width"]
        pixels = graph.weights["patch.weight"].columns
        both = graph.input(pixels + width, 1)
        [x] = self.linear(graph.slice(both, 0, pixels), "patch")
        graph.add(x, graph.slice(both, pixels, width))
        return x

    def linear(self, x: Value, *names: str) -> list[Value]:
        """Biases are added after all the products, so that the core can run those as one stage."""
        graph = self.graph
        results = [graph.matmul(self._clamped(x, f"{name}.input"), f"{name}.weight") for name in names]
        for name, result in zip(names, results, strict=True):
            if f"{name}.bias" in graph.weights:
                graph.add(result, graph.vector(f"{name}.bias"))
        return [self._clamped(each, f"{name}.output") for name, each in zip(names, results, strict=True)]

    def heads(self, x: Value, layer: int) -> list[Value]:
        """The queries, keys and values. Where a head was padded to whole tiles, its padding is zero."""
        results = self.linear(x, *(f"{layer}.{part}" for part in "qkv"))
        size, padded = self.config["head_size"], results[0].width // self.config["heads"]
        if size == padded:
            return results
        mask = self.graph.numbers([float(at % padded < size) for at in range(results[0].width)])
        return [self.graph.multiply(each, mask) for each in results]

    def attention(self, qkv: list[Value], layer: int, angles: Value | None, scale: float) -> Value:
        graph, heads, (q, k, v) = self.graph, self.config["heads"], qkv
        if angles:
            graph.rope(q, angles, heads)
            graph.rope(k, angles, heads)
        return self.linear(graph.attend(q, graph.store_kv(k, v, heads), scale=scale), f"{layer}.o")[0]

    def plain_layers(self, x: Value, angles: Value | None) -> Value:
        """Those of the original vision transformer, and the layer norm after them."""
        graph, epsilon = self.graph, self.config["epsilon"]
        scale = 1 / math.sqrt(self.config["head_size"])
        for layer in graph.layers(self.config["layers"]):
            qkv = self.heads(graph.layer_norm(x, f"{layer}.attention_norm", epsilon), layer)
            graph.add(x, self.attention(qkv, layer, angles, scale))
            [h] = self.linear(graph.layer_norm(x, f"{layer}.mlp_norm", epsilon), f"{layer}.up")
            graph.add(x, *self.linear(graph.gelu(h), f"{layer}.down"))
        return graph.layer_norm(x, "norm", epsilon)

    def _clamped(self, x: Value, name: str) -> Value:
        if name not in self.config["bounds"]:
            return x
        low, high = (self.graph.constant(bound, x.width) for bound in self.config["bounds"][name])
        return self.graph.clamp(x, low, high)
