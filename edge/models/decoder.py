"""The blocks that transformer families share, over the weights and config that a `Reader` collects."""

from functools import cached_property
from typing import Any

from edge.errors import ModelError
from edge.models import encoder, rope
from edge.models.graph import Gated, Graph, Value


class Decoder:
    """A block takes the residual stream `x`, normalises it, and returns what is to be added to it."""

    def __init__(self, graph: Graph, config: dict[str, Any]) -> None:
        self.graph, self.config = graph, config
        self._biased = set(config["biased"])
        self.last_stateful_layer = config["layers"] - 1  # the last that stores anything for later positions
        self.carried: list[Value] = []  # besides the residual stream, what the layers after that one read

    def has(self, layer: int, part: str) -> bool:
        return f"{layer}.{part}" in self.graph.weights

    def attention(self, x: Value, layer: int, angles: Value | None) -> Value:
        graph, config = self.graph, self.config
        parts = ("q", "k", "v", *["attention_gate"] * self.has(layer, "attention_gate"))
        q, k, v, *gates = self.project(self.norm(x, f"{layer}.attention_norm"), layer, *parts)
        gates = [graph.sigmoid(gate) for gate in gates]
        if config["head_norms"]:
            q, k = self.norm(q, f"{layer}.q_norm"), self.norm(k, f"{layer}.k_norm")
        if angles is not None:
            graph.rope(q, angles, config["heads"])
            graph.rope(k, angles, config["kv_heads"])
        if f"{layer}.k" in self._biased and not config["head_norms"]:
            k = self._centred(k, layer, rotated=angles is not None)
        window, softcap = config["windows"][layer], config.get("attention_softcap")
        cache = graph.store_kv(k, v, config["kv_heads"], window)
        self.drop_rows_if_last(layer, x, q, *gates)
        ahead = window - 1 if window and graph.whole_sequences else None  # an encoder's reaches both ways
        mixed = graph.attend(q, cache, window, config["attention_scale"], softcap, ahead)
        for gate in gates:  # it has a factor for each value, or for each head
            per_value = gate.width == mixed.width
            mixed = (
                graph.multiply(mixed, gate) if per_value else graph.scale_heads(mixed, gate, cache.head_size)
            )
        return self.project(mixed, layer, "o")[0]

    def mlp(self, x: Value, layer: int, gated: Gated) -> Value:
        """A dense MLP, or a mixture of experts with perhaps a shared expert, whichever the layer has."""
        graph, h = self.graph, self.norm(x, f"{layer}.mlp_norm")
        if not self.has(layer, "router"):
            return self.dense(h, layer, gated)
        total = self.experts(h, h, layer, gated)
        if self.has(layer, "shared_gate"):
            shared = self.dense(h, layer, gated, "shared_")
            if self.has(layer, "shared_weight"):
                weight = graph.sigmoid(graph.matmul(h, f"{layer}.shared_weight"))
                shared = graph.scale_heads(shared, weight, shared.width)
            graph.add(total, shared)
        return total

    def dense(self, h: Value, layer: int, gated: Gated, prefix: str = "") -> Value:
        gate, up = self.project(h, layer, f"{prefix}gate", f"{prefix}up")
        return self.project(gated(gate, up), layer, f"{prefix}down")[0]

    def experts(self, h: Value, router_input: Value, layer: int, gated: Gated) -> Value:
        graph = self.graph
        logits = graph.matmul(router_input, f"{layer}.router")
        vectors: dict[str, Any] = {
            key: graph.vector(f"{layer}.router_{key}")
            for key in ("bias", "scales")
            if self.has(layer, f"router_{key}")
        }
        routing = graph.route(logits, **self.config["experts"], **vectors)
        return graph.mix_experts(h, routing, f"{layer}.expert", gated)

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
        """Once a layer has stored all that later positions need, rows that want no output can be dropped."""
        if layer == self.last_stateful_layer:
            self.graph.select_output_rows(*kept, *self.carried)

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
        """An encoder has none, and ends in its hidden state."""
        if "encoder" in self.config:
            encoder.finish(self.graph, self.config, normalised)
            return
        head = "embedding" if self.config["tied"] else "head"
        self.graph.logits(normalised, head, self.config.get("logit_softcap"))
