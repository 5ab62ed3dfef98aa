"""LFM2: gated short convolutions in most layers, and attention in the rest."""

from typing import Any

from edge.formats.checkpoint import Checkpoint, Description, Weight
from edge.models import rope
from edge.models.decoder import Decoder
from edge.models.graph import Graph, Value
from edge.models.reader import NAMES, Reader
from edge.models.source import Source
from edge.models.tensors import values, vector

DEFAULTS = {"max_position_embeddings": 128_000, "norm_eps": 1e-5, "num_key_value_heads": 8, "rope_theta": 1e6}
_NAMES = NAMES | {
    "attention_norm": ("attn_norm", "operator_norm"),
    "q_norm": ("attn_q_norm", "self_attn.q_layernorm"),
    "k_norm": ("attn_k_norm", "self_attn.k_layernorm"),
    "o": ("attn_output", "self_attn.out_proj"),
    "conv_norm": ("attn_norm", "operator_norm"),
    "conv_in": ("shortconv.in_proj", "conv.in_proj"),
    "conv": ("shortconv.conv", "conv.conv"),
    "conv_out": ("shortconv.out_proj", "conv.out_proj"),
    "mlp_norm": ("ffn_norm", "ffn_norm"),
    "gate": ("ffn_gate", "feed_forward.w1"),
    "up": ("ffn_up", "feed_forward.w3"),
    "down": ("ffn_down", "feed_forward.w2"),
}


def build(graph: Graph, config: dict[str, Any]) -> None:
    model = Decoder(graph, config)
    x = graph.embed("embedding")
    angles = rope.angles(graph, config["rope"])
    for layer in graph.layers(config["layers"]):
        attends = config["attends"][layer]
        graph.add(x, model.attention(x, layer, angles) if attends else _convolution(model, x, layer))
        graph.add(x, model.mlp(x, layer, graph.swiglu))
    model.logits(model.norm(x, "norm"))


def _convolution(model: Decoder, x: Value, layer: int) -> Value:
    """C * conv(B * u), in which each channel is a weighted sum of its last few positions."""
    graph = model.graph
    b, c, u = model.project(model.norm(x, f"{layer}.conv_norm"), layer, "b", "c", "u")
    signal = graph.multiply(b, u)
    total = graph.multiply(signal, graph.vector(f"{layer}.tap0"))
    for delay in range(1, model.config["taps"]):
        signal = graph.token_shift(signal)
        total = graph.multiply_add(signal, graph.vector(f"{layer}.tap{delay}"), total)
    gated = graph.multiply(c, total)
    model.drop_rows_if_last(layer, x, gated)
    return model.project(gated, layer, "conv_out")[0]


def describe(checkpoint: Checkpoint) -> Description:
    source = Source(checkpoint, DEFAULTS)
    reader = Reader(source, _NAMES, head_norms=True)
    if source.flag("", "conv_bias", False):
        raise source.unsupported("a convolution with biases (conv_bias)")
    if source.setting("attention.sliding_window", ""):
        raise source.unsupported("LFM2 with a sliding window")
    reader.layer_types("conv")
    taps = source.count("shortconv.l_cache", "conv_L_cache", 3)
    # Configs have had several ways to say which layers attend and how wide the MLP is; so the tensors decide.
    attends = [not reader.has(layer, "conv") for layer in range(reader.layers)]
    hidden = reader.tensor(0, "gate", None, reader.width).shape[0]
    for layer in range(reader.layers):
        if attends[layer]:
            reader.attention(layer)
        else:
            _read_convolution(reader, layer, taps)
        reader.mlp(layer, hidden)
    norm = "output_norm" if source.has("output_norm.weight", "") else "token_embd_norm"
    return reader.finish("lfm2", (norm, "model.embedding_norm"), attends=attends, taps=taps)


def _read_convolution(reader: Reader, layer: int, taps: int) -> None:
    width = reader.width
    reader.norm(layer, "conv_norm")
    reader.matrices(layer, "conv_in", dict.fromkeys("bcu", width), width, bias=False)
    kernel = reader.tensor(layer, "conv", *((width, taps) if reader.source.is_gguf else (width, 1, taps)))
    for delay, tap in enumerate(values(kernel).reshape(width, taps).T[::-1]):
        reader.weights[f"{layer}.tap{delay}"] = Weight(vector(kernel.name, tap))
    reader.matrix(layer, "conv_out", width, width, bias=False)
