"""RWKV-6: version 5, with mixtures and decay rates that depend on the token, through low-rank matrices."""

from typing import Any

from edge.formats.checkpoint import Checkpoint, Description
from edge.models.graph import Graph, Value
from edge.models.rwkv import HEAD_EPSILON, gated_channel_mix, stack
from edge.models.rwkv5 import read_heads
from edge.models.rwkv_source import RwkvSource

_INPUTS = "wkvrg"  # in the order in which files stack them


def build(graph: Graph, config: dict[str, Any]) -> None:
    def time_mix(graph: Graph, layer: int, h: Value, before: Value) -> Value:
        probe = graph.lerp(h, before, graph.vector(f"{layer}.mix_x"))
        low = {name: graph.tanh(graph.matmul(probe, f"{layer}.mix_{name}1")) for name in _INPUTS}
        x = {}
        for name in _INPUTS:
            share = graph.matmul(low[name], f"{layer}.mix_{name}2")
            graph.add(share, graph.vector(f"{layer}.mix_{name}"))
            x[name] = graph.lerp(h, before, share)

        y = {name: graph.matmul(x[name], f"{layer}.{name}") for name in "rkvg"}
        w = graph.matmul(graph.tanh(graph.matmul(x["w"], f"{layer}.w1")), f"{layer}.w2")
        graph.add(w, graph.vector(f"{layer}.w0"))
        return read_heads(graph, layer, y, graph.exp(graph.exp(w), -1), config["head_size"], HEAD_EPSILON)

    stack(graph, config, time_mix, gated_channel_mix)


def describe(checkpoint: Checkpoint) -> Description:
    source = RwkvSource(checkpoint)
    width, size = source.width, source.head_size("time_faaaa")
    shares, first, second = ([f"mix_{name}{part}" for name in _INPUTS] for part in ("", "1", "2"))
    for _ in source.layers():
        source.vector("mix_x", "time_mix_lerp_x", "att.time_maa_x")
        rank = source.stacked(first, "time_mix_w1", "att.time_maa_w1", None, width)
        source.stacked(second, "time_mix_w2", "att.time_maa_w2", len(_INPUTS), width, rank)
        if source.has("time_mix_lerp_fused", ""):
            source.vectors(shares, "time_mix_lerp_fused", "")
        else:
            for name in _INPUTS:
                source.vector(f"mix_{name}", f"time_mix_lerp_{name}", f"att.time_maa_{name}")
        source.projections("rkvg")
        rank = source.matrix("w1", "time_mix_decay_w1", "att.time_decay_w1", None, width, sensitive=True)
        source.matrix("w2", "time_mix_decay_w2", "att.time_decay_w2", width, rank, sensitive=True)
        source.vector("w0", "time_mix_decay", "att.time_decay")
        source.vector("bonus", "time_mix_first", "att.time_faaaa")
        source.norm("head_norm", "time_mix_ln", "att.ln_x")
        source.projections("o")
        source.channel_mix("kr", "time_maa")
    return source.finish(head_size=size)
