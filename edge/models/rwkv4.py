"""RWKV-4: each channel keeps a decaying average of its values."""

from typing import Any

from edge.formats.checkpoint import Checkpoint, Description
from edge.models.graph import Graph, Value
from edge.models.rwkv import gated_channel_mix, lerps, stack
from edge.models.rwkv_source import RwkvSource


def build(graph: Graph, config: dict[str, Any]) -> None:
    stack(graph, config, _time_mix, channel_mix)


def _time_mix(graph: Graph, layer: int, h: Value, before: Value) -> Value:
    x = lerps(graph, f"{layer}.mix", "rkv", before, h)
    r, k, v = (graph.matmul(x[name], f"{layer}.{name}") for name in "rkv")
    average = graph.recur("WKV4", k, v, graph.vector(f"{layer}.first"), graph.vector(f"{layer}.decay"))
    return graph.matmul(graph.glu(r, average), f"{layer}.o")


def channel_mix(graph: Graph, layer: int, h: Value, before: Value) -> Value:
    return gated_channel_mix(graph, layer, before, h)


def describe(checkpoint: Checkpoint) -> Description:
    source = RwkvSource(checkpoint)
    for _ in source.layers():
        for name in "rkv":
            source.vector(f"mix_{name}", "", f"att.time_mix_{name}")
        source.projections("rkv")
        source.vector("first", "", "att.time_first")
        source.vector("decay", "", "att.time_decay")  # the file holds -exp(w)
        source.projections("o")
        source.channel_mix("kr", "time_mix")
    return source.finish()
