"""What every RWKV has: layers that mix across time, then across channels, from two neighbouring tokens."""

from collections.abc import Callable
from typing import Any

from edge.models.graph import Graph, Value

HEAD_EPSILON = 64e-5  # of the heads' norm, from version 6 on

Mix = Callable[[Graph, int, Value, Value], Value]  # takes a layer, its input, and the input one token before


def stack(graph: Graph, config: dict[str, Any], time_mix: Mix, channel_mix: Mix) -> None:
    epsilon, halving = config["epsilon"], config["halve_every"]
    x = graph.layer_norm(graph.embed("embedding"), "embedding_norm", epsilon)
    for layer in graph.layers(config["layers"]):
        h = graph.layer_norm(x, f"{layer}.time_norm", epsilon)
        graph.add(x, time_mix(graph, layer, h, graph.token_shift(h)))

        h = graph.layer_norm(x, f"{layer}.channel_norm", epsilon)
        before = graph.token_shift(h)
        if layer == config["layers"] - 1:
            graph.select_output_rows(x, h, before)
        graph.add(x, channel_mix(graph, layer, h, before))
        if halving and (layer + 1) % halving == 0:  # the file's later weights are halved to match
            x = graph.scale(x, 0.5)
    graph.logits(graph.layer_norm(x, "norm", epsilon), "head")


def lerps(graph: Graph, prefix: str, names: str, start: Value, end: Value) -> dict[str, Value]:
    """An input for each letter of `names`. Up to version 5, `start` is the earlier token; later, `end` is."""
    return {name: graph.lerp(start, end, graph.vector(f"{prefix}_{name}")) for name in names}


def gated_channel_mix(graph: Graph, layer: int, start: Value, end: Value) -> Value:
    x = lerps(graph, f"{layer}.channel_mix", "kr", start, end)
    hidden = graph.squared_relu(graph.matmul(x["k"], f"{layer}.up"))
    return graph.glu(graph.matmul(x["r"], f"{layer}.channel_gate"), graph.matmul(hidden, f"{layer}.down"))
