"""Gated DeltaNet and Mamba-2: layers that keep a fixed state for each head in place of a KV cache.

Both convolve their queries, keys and values over a few positions, and let the state decay at a rate that
depends on the token. Mamba-2's names for those three are C, B and x.
"""

import math
from decimal import Context, Decimal

import numpy as np

from edge.formats.checkpoint import Weight
from edge.models.decoder import Decoder
from edge.models.graph import LOG2_E, LinearHeads, Value
from edge.models.reader import Reader
from edge.models.tensors import split, values, vector, whole_tiles

_L2_EPSILON = 1e-6  # under the root of DeltaNet's norm of the queries and keys


def names(module: str) -> dict[str, tuple[str, str]]:
    """The parts that both kinds have."""
    return {
        "conv": ("ssm_conv1d", f"{module}.conv1d"),
        "dt_bias": ("ssm_dt.bias$", f"{module}.dt_bias$"),
        "decay": ("ssm_a$", f"{module}.A_log$"),
        "state_norm": ("ssm_norm", f"{module}.norm"),
        "state_out": ("ssm_out", f"{module}.out_proj"),
    }


def delta_net(model: Decoder, x: Value, layer: int) -> Value:
    graph, heads = model.graph, LinearHeads(*model.config["linear_heads"])
    h = model.norm(x, f"{layer}.attention_norm")
    *qkv, z, beta = model.project(h, layer, "q", "k", "v", "z", "beta")
    rate = graph.sigmoid(beta)
    _, decay = _time_step(model, h, layer)
    qkv = [graph.convolve(each, f"{layer}.{part}_conv") for part, each in zip("qkv", qkv, strict=True)]
    q, k, v = map(graph.silu, qkv)
    # Keys get a length of 1, and queries one of 1 / sqrt(size).
    size = heads.key_size
    q, k = (
        graph.normalise(each, size, _L2_EPSILON / size, gain)
        for each, gain in ((q, 1 / size), (k, 1 / math.sqrt(size)))
    )
    y = graph.linear_attention("DELTA_NET", (q, k, v), decay, rate, heads)
    model.drop_rows_if_last(layer, x, y, z)
    return model.project(graph.swiglu(z, model.norm(y, f"{layer}.state_norm")), layer, "state_out")[0]


def mamba2(model: Decoder, x: Value, layer: int) -> Value:
    graph, heads = model.graph, LinearHeads(*model.config["linear_heads"])
    h = model.norm(x, f"{layer}.attention_norm")
    *qkv, z = model.project(h, layer, "q", "k", "v", "z")
    rate, decay = _time_step(model, h, layer)
    qkv = [graph.convolve(each, f"{layer}.{part}_conv") for part, each in zip("qkv", qkv, strict=True)]
    for part, each in zip("qkv", qkv, strict=True):
        if model.has(layer, f"{part}_conv_bias"):
            graph.add(each, graph.vector(f"{layer}.{part}_conv_bias"))
    q, k, v = map(graph.silu, qkv)
    y = graph.linear_attention("MAMBA2", (q, k, v), decay, rate, heads)
    y = graph.swiglu(z, graph.multiply_add(v, graph.vector(f"{layer}.skip"), y))
    model.drop_rows_if_last(layer, x, y)
    y = graph.normalise(y, y.width // heads.key_heads, model.config["epsilon"])
    return model.project(graph.multiply(y, graph.vector(f"{layer}.state_norm")), layer, "state_out")[0]


def _time_step(model: Decoder, h: Value, layer: int) -> tuple[Value, Value]:
    """For each head, the step dt, and the factor exp(dt * A) by which its state decays."""
    graph = model.graph
    (step,) = model.project(h, layer, "dt")
    graph.add(step, graph.vector(f"{layer}.dt_bias"))
    step = graph.softplus(step)
    return step, graph.exp2(step, graph.vector(f"{layer}.decay"))


def read_delta_net(reader: Reader, layer: int, heads: LinearHeads, taps: int) -> None:
    keys, inner, count = heads.key_width, heads.value_width, heads.value_heads
    rows = {"q": keys, "k": keys, "v": inner}
    reader.norm(layer, "attention_norm")
    if reader.has(layer, "qkvz"):  # newer GGUF files join these
        reader.matrices(layer, "qkvz", rows | {"z": inner}, reader.width, bias=False)
    else:
        reader.matrices(layer, "state_qkv", rows, reader.width, bias=False)
        reader.matrix(layer, "z", inner, reader.width, bias=False)
    if reader.has(layer, "beta_dt"):
        beta, dt = split(reader.tensor(layer, "beta_dt", 2 * count, reader.width), count, count)
    else:
        beta, dt = (reader.tensor(layer, part, count, reader.width) for part in ("beta", "dt"))
    reader.weights |= {f"{layer}.beta": whole_tiles(beta), f"{layer}.dt": whole_tiles(dt)}
    _read_decay(reader, layer, count)
    reader.convolution(layer, "conv", {f"{part}_conv": size for part, size in rows.items()}, taps)
    reader.norm(layer, "state_norm", heads.value_size)
    reader.matrix(layer, "state_out", reader.width, inner, bias=False)


def read_mamba2(reader: Reader, layer: int, heads: LinearHeads, taps: int) -> None:
    keys, inner, count = heads.key_width, heads.value_width, heads.value_heads
    channels, weights, is_gguf = {"v": inner, "k": keys, "q": keys}, reader.weights, reader.source.is_gguf
    reader.norm(layer, "attention_norm")
    reader.matrices(layer, "state_in", {"z": inner, **channels, "dt": count}, reader.width, bias=False)
    weights[f"{layer}.dt"] = whole_tiles(weights[f"{layer}.dt"].tensor)
    column = (1,) if is_gguf else ()
    _read_decay(reader, layer, count, *column)
    reader.convolution(layer, "conv", {f"{part}_conv": size for part, size in channels.items()}, taps)
    if reader.has(layer, "conv", "bias") or (not is_gguf and reader.source.flag("", "mamba_conv_bias", True)):
        bias = reader.tensor(layer, "conv", inner + 2 * keys, kind="bias")
        for part, piece in zip(channels, np.split(values(bias), [inner, inner + keys]), strict=True):
            weights[f"{layer}.{part}_conv_bias"] = Weight(vector(bias.name, piece))
    skip = reader.tensor(layer, "skip", count, *column)
    weights[f"{layer}.skip"] = Weight(vector(skip.name, np.repeat(values(skip), heads.value_size)))
    shape = (heads.key_heads, inner // heads.key_heads) if is_gguf else (inner,)
    norm = reader.tensor(layer, "state_norm", *shape)
    weights[f"{layer}.state_norm"] = Weight(vector(norm.name, values(norm)))
    reader.matrix(layer, "state_out", reader.width, inner, bias=False)


def _read_decay(reader: Reader, layer: int, *shape: int) -> None:
    """A, in base 2. GGUF holds A, and safetensors log(-A), whose exponential NumPy would round variously."""
    reader.weights[f"{layer}.dt_bias"] = whole_tiles(reader.tensor(layer, "dt_bias", shape[0]))
    tensor = reader.tensor(layer, "decay", *shape)
    rates = values(tensor).ravel().tolist()
    if not all(each <= 0 if reader.source.is_gguf else each < 40 for each in rates):
        raise reader.source.error(f"tensor {tensor.name} has values that are not rates of decay")
    if not reader.source.is_gguf:
        rates = [-float(Context(prec=20).exp(Decimal(each))) for each in rates]
    reader.weights[f"{layer}.decay"] = whole_tiles(vector(tensor.name, [each * LOG2_E for each in rates]))
