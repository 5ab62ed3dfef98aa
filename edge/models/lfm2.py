"""LFM2 and LFM3: gated short convolutions in most layers, and attention in the rest.

LFM2-MoE has experts in all but its first layers. LFM3 adds sliding layers, a gate on each head of attention,
and a norm after each block.
"""

from typing import Any

from edge.formats.checkpoint import Checkpoint, Description
from edge.models import rope
from edge.models.decoder import Decoder
from edge.models.experts import Experts
from edge.models.graph import Graph, Value
from edge.models.reader import EXPERTS, NAMES, Reader
from edge.models.source import Source
from edge.models.tensors import whole_tiles

DEFAULTS = {"max_position_embeddings": 128_000, "norm_eps": 1e-5, "num_key_value_heads": 8, "rope_theta": 1e6}
_SIGMOID = 2  # GGUF's number for that router
_DEFAULTS_3 = DEFAULTS | {
    "conv_L_cache": 7,
    "head_dim": 128,
    "num_key_value_heads": 4,
    "rope_parameters": {
        "sliding_attention": {"rope_theta": 1e4},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.5, "rope_theta": 1e6},
    },
    "sliding_window": 256,
}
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
    "router": ("ffn_gate_inp", "feed_forward.gate"),
    "router_bias": ("exp_probs_b.bias$", "feed_forward.expert_bias$"),
    "experts": ("", "feed_forward.experts"),
}
_NAMES_3 = (
    _NAMES
    | {part: NAMES[part] for part in ("q_norm", "k_norm", "o")}
    | {
        "attention_gate": ("attn_gate", "self_attn.gate_proj"),
        "post_attention_norm": ("post_attention_norm", "post_operator_norm"),
        "post_mlp_norm": ("post_ffw_norm", "post_ffn_norm"),
    }
)


def build(graph: Graph, config: dict[str, Any]) -> None:
    model = Decoder(graph, config)

    def add(h: Value, layer: int, norm: str) -> None:
        graph.add(x, model.norm(h, f"{layer}.{norm}") if model.has(layer, norm) else h)

    x = graph.embed("embedding")
    far = rope.angles(graph, config["rope"])
    near = rope.angles(graph, config["local_rope"]) if any(config["windows"]) else None
    for layer in graph.layers(config["layers"]):
        if model.has(layer, "conv"):
            h = _convolution(model, x, layer)
        else:
            h = model.attention(x, layer, near if config["windows"][layer] else far)
        add(h, layer, "post_attention_norm")
        add(model.mlp(x, layer, graph.swiglu), layer, "post_mlp_norm")
    model.logits(model.norm(x, "norm"))


def _convolution(model: Decoder, x: Value, layer: int) -> Value:
    """C * conv(B * u), in which each channel is a weighted sum of its last few positions."""
    graph = model.graph
    b, c, u = model.project(model.norm(x, f"{layer}.conv_norm"), layer, "b", "c", "u")
    gated = graph.multiply(c, graph.convolve(graph.multiply(b, u), f"{layer}.conv"))
    model.drop_rows_if_last(layer, x, gated)
    return model.project(gated, layer, "conv_out")[0]


def describe(checkpoint: Checkpoint) -> Description:
    third, mixture = checkpoint.architecture == "lfm3", "moe" in checkpoint.architecture
    source = Source(checkpoint, _DEFAULTS_3 if third else DEFAULTS)
    reader = Reader(source, _NAMES_3 if third else _NAMES, head_norms=True, features=[EXPERTS] * mixture)
    if source.flag("", "conv_bias", False):
        raise source.unsupported("a convolution with biases (conv_bias)")
    if source.setting("attention.sliding_window", "") and not third:
        raise source.unsupported("LFM2 with a sliding window")
    reader.layer_types("conv")
    experts = _experts(reader) if mixture else None
    sandwich = third and source.flag(
        "", "use_sandwich_norm", not source.is_gguf or reader.has(0, "post_mlp_norm")
    )
    for layer in range(reader.layers):
        # Configs have had several ways to give the layers' kinds and sizes, so the tensors decide.
        if reader.has(layer, "conv"):
            _read_convolution(reader, layer)
        else:
            reader.attention(layer)
            if third and source.flag(
                "", "use_attention_gate", not source.is_gguf or reader.has(layer, "attention_gate")
            ):
                gate = reader.tensor(layer, "attention_gate", reader.heads, reader.width)
                reader.weights[f"{layer}.attention_gate"] = whole_tiles(gate)
        if experts and not reader.has(layer, "gate"):
            _read_experts(reader, layer, experts)
        else:
            reader.mlp(layer, reader.tensor(0, "gate", None, reader.width).shape[0])
        for norm in ("post_attention_norm", "post_mlp_norm") if sandwich else ():
            reader.norm(layer, norm)

    if third or mixture:  # LFM2's packed weights stay as released, since profiles go by their hash
        reader.balance_head_norms()
    own: dict[str, Any] = {"experts": experts and experts.config()}
    if third:
        usual = (
            reader.sliding_pattern(1) if source.is_gguf else [i % 4 == 0 < i for i in range(reader.layers)]
        )
        own["windows"] = reader.windows(usual, others=["conv"])
        own["local_rope"] = rope.describe(source, reader.head_size, local=True)
    norm = "output_norm" if source.has("output_norm.weight", "") else "token_embd_norm"
    return reader.finish("lfm2", (norm, "model.embedding_norm"), **own)


def _read_convolution(reader: Reader, layer: int) -> None:
    width = reader.width
    reader.norm(layer, "conv_norm")
    reader.matrices(layer, "conv_in", dict.fromkeys("bcu", width), width, bias=False)
    reader.convolution(
        layer, "conv", {"conv": width}, reader.source.count("shortconv.l_cache", "conv_L_cache", 3)
    )
    reader.matrix(layer, "conv_out", width, width, bias=False)


def _experts(reader: Reader) -> Experts:
    source = reader.source
    if source.setting("expert_gating_func", "", _SIGMOID) != _SIGMOID:
        raise source.unsupported("LFM2 with a router other than the sigmoid (expert_gating_func)")
    normalised = source.flag("expert_weights_norm", "norm_topk_prob", True)
    hidden = source.uniform("expert_feed_forward_length", "moe_intermediate_size")
    return Experts(reader, hidden, "SIGMOID_OF_CHOSEN" if normalised else "SIGMOID")


def _read_experts(reader: Reader, layer: int, experts: Experts) -> None:
    reader.norm(layer, "mlp_norm")
    if reader.source.flag("", "use_expert_bias", True):
        reader.weights[f"{layer}.router_bias"] = whole_tiles(
            reader.tensor(layer, "router_bias", experts.count)
        )
    experts.read(layer)
