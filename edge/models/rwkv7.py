"""RWKV-7: each head's matrix learns in context, by taking out what it holds under a key as it writes anew."""

from typing import Any

from edge.formats.checkpoint import Checkpoint, Description
from edge.models.graph import Graph, Value
from edge.models.rwkv import HEAD_EPSILON, lerps, stack
from edge.models.rwkv_source import RwkvSource

_INPUTS = "rwkvag"  # in the order in which files stack them
_MOST_DECAY = 0.6065306597126334  # e ^ -0.5


def build(graph: Graph, config: dict[str, Any]) -> None:
    size = config["head_size"]
    first_values: list[Value] = []  # later layers blend the first one's into their own

    def time_mix(graph: Graph, layer: int, h: Value, before: Value) -> Value:
        x = lerps(graph, f"{layer}.mix", _INPUTS, h, before)
        r, k, v = (graph.matmul(x[name], f"{layer}.{name}") for name in "rkv")
        gates = _gates(graph, layer, x)
        if layer:
            v = graph.lerp(v, first_values[0], gates["v"])
        else:
            first_values.append(v)
        decay, rate = graph.exp(gates["w"], -_MOST_DECAY), gates["a"]
        removal = graph.multiply(k, graph.vector(f"{layer}.k_k"))
        k = graph.lerp(k, graph.multiply(k, rate), graph.vector(f"{layer}.k_a"))
        removal = graph.unit_length(removal, size)

        y = graph.recur("WKV7", r, k, v, decay, removal, graph.multiply(removal, rate), size=size)
        y = graph.layer_norm(y, f"{layer}.head_norm", HEAD_EPSILON, size)
        graph.add_wkv_bonus(y, graph.multiply(r, graph.vector(f"{layer}.r_k")), k, v, size)
        return graph.matmul(graph.multiply(y, gates["g"]), f"{layer}.o")

    stack(graph, config, time_mix, _channel_mix)


def _gate_names(layer: int) -> str:
    return "wavg" if layer else "wag"


def _gates(graph: Graph, layer: int, x: dict[str, Value]) -> dict[str, Value]:
    """Each goes through two low-rank matrices. All the first ones run together, and then all the second."""
    between = {"w": graph.tanh, "g": graph.sigmoid}
    gates = {}
    for name in _gate_names(layer):
        low = graph.matmul(x[name], f"{layer}.{name}1")
        gates[name] = between[name](low) if name in between else low
    for name, low in gates.items():
        gates[name] = graph.matmul(low, f"{layer}.{name}2")
        if name != "g":
            graph.add(gates[name], graph.vector(f"{layer}.{name}0"))
            gates[name] = graph.sigmoid(gates[name])
    return gates


def _channel_mix(graph: Graph, layer: int, h: Value, before: Value) -> Value:
    x = graph.lerp(h, before, graph.vector(f"{layer}.channel_mix_k"))
    return graph.matmul(graph.squared_relu(graph.matmul(x, f"{layer}.up")), f"{layer}.down")


def describe(checkpoint: Checkpoint) -> Description:
    source = RwkvSource(checkpoint)
    width, size = source.width, source.head_size("r_k")

    def names(name: str) -> tuple[str, str, str]:
        return name, f"time_mix_{name}", f"att.{name}"

    for layer in source.layers():
        source.vectors([f"mix_{name}" for name in _INPUTS], "time_mix_lerp_fused", "att.x_rwkvag")
        source.projections("rkv")
        ranks = {n: source.matrix(*names(f"{n}1"), None, width, sensitive=True) for n in _gate_names(layer)}
        for name, rank in ranks.items():
            source.matrix(*names(f"{name}2"), width, rank, sensitive=True)
            if name != "g":
                source.vector(*names(f"{name}0"))
        for name in ("k_k", "k_a", "r_k"):
            source.vector(*names(name))
        source.norm("head_norm", "time_mix_ln", "att.ln_x")
        source.projections("o")
        source.channel_mix("k", "x")
    # Some files give the first layer a value gate, which has nothing to blend.
    idle = [form.format(i) for form in ("blk.0.time_mix_v{}.weight", "blocks.0.att.v{}") for i in range(3)]
    return source.finish(*idle, head_size=size)
