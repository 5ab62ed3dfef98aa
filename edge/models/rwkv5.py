"""RWKV-5: each head keeps a matrix that decays at a fixed rate. 5.2 adds a gate, and rates by channel."""

from typing import Any

from edge.formats.checkpoint import Checkpoint, Description
from edge.models.graph import Graph, Value
from edge.models.rwkv import lerps, stack
from edge.models.rwkv4 import channel_mix
from edge.models.rwkv_source import RwkvSource

EPSILON = 1e-5  # of the heads' norm, as in rwkv.cpp, whose files these are. The rwkv package has 64e-5.


def build(graph: Graph, config: dict[str, Any]) -> None:
    def time_mix(graph: Graph, layer: int, h: Value, before: Value) -> Value:
        x = lerps(graph, f"{layer}.mix", config["inputs"], before, h)
        y = {name: graph.matmul(x[name], f"{layer}.{name}") for name in x}
        return read_heads(graph, layer, y, graph.vector(f"{layer}.decay"), config["head_size"], EPSILON)

    stack(graph, config, time_mix, channel_mix)


def read_heads(
    graph: Graph, layer: int, x: dict[str, Value], decay: Value, size: int, epsilon: float
) -> Value:
    """The present token reaches the output by its bonus, before it has entered the state."""
    r, k, v = (x[name] for name in "rkv")
    y = graph.recur("WKV6", r, k, v, decay, size=size)
    graph.add_wkv_bonus(y, graph.multiply(r, graph.vector(f"{layer}.bonus")), k, v, size)
    y = graph.layer_norm(y, f"{layer}.head_norm", epsilon, size)
    return graph.matmul(graph.swiglu(x["g"], y) if "g" in x else y, f"{layer}.o")


def describe(checkpoint: Checkpoint) -> Description:
    source = RwkvSource(checkpoint)
    gated = source.has("", "blocks.0.att.gate.weight")
    inputs, bonus = ("rkvg", "time_faaaa") if gated else ("rkv", "time_first")
    size = source.head_size(bonus)
    for _ in source.layers():
        for name in inputs:
            source.vector(f"mix_{name}", "", f"att.time_mix_{name}")
        source.projections(inputs)
        # The file holds both as factors.
        source.vector("decay", "", "att.time_decay", 1 if gated else size)
        source.vector("bonus", "", f"att.{bonus}", 1 if gated else size)
        source.norm("head_norm", "", "att.ln_x")
        source.projections("o")
        source.channel_mix("kr", "time_mix")
    return source.finish(head_size=size, inputs=inputs)
