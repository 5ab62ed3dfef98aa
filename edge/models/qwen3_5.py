"""Qwen3.5, dense or with experts: gated DeltaNet in most layers, and gated attention in the rest."""

from typing import Any

from edge.formats.checkpoint import Checkpoint, Description
from edge.models import linear_attention, rope
from edge.models.decoder import Decoder
from edge.models.experts import Experts
from edge.models.graph import Graph, LinearHeads
from edge.models.reader import EXPERTS, MULTI_AXIS_ROPE, NAMES, Reader
from edge.models.source import Source, language_model
from edge.models.tensors import split, whole_tiles

DEFAULTS = {
    "head_dim": 256,
    "max_position_embeddings": 32_768,
    "partial_rotary_factor": 0.25,
    "rms_norm_eps": 1e-6,
}
_NAMES = (
    NAMES
    | linear_attention.names("linear_attn")
    | {
        "state_qkv": ("attn_qkv", "linear_attn.in_proj_qkv"),
        "z": ("attn_gate", "linear_attn.in_proj_z"),
        "qkvz": ("attn_qkv_gate", ""),
        "beta": ("ssm_beta", "linear_attn.in_proj_b"),
        "dt": ("ssm_alpha", "linear_attn.in_proj_a"),
        "beta_dt": ("ssm_beta_alpha", ""),
        "mlp_norm": ("post_attention_norm", "post_attention_layernorm"),
        "shared_gate": ("ffn_gate_shexp", "mlp.shared_expert.gate_proj"),
        "shared_up": ("ffn_up_shexp", "mlp.shared_expert.up_proj"),
        "shared_down": ("ffn_down_shexp", "mlp.shared_expert.down_proj"),
        "shared_weight": ("ffn_gate_inp_shexp", "mlp.shared_expert_gate"),
    }
)


def build(graph: Graph, config: dict[str, Any]) -> None:
    model = Decoder(graph, config)
    x = graph.embed("embedding")
    angles = rope.angles(graph, config["rope"])  # for text, all of its axes have the same position
    for layer in graph.layers(config["layers"]):
        linear = model.has(layer, "state_out")
        graph.add(
            x, linear_attention.delta_net(model, x, layer) if linear else model.attention(x, layer, angles)
        )
        graph.add(x, model.mlp(x, layer, graph.swiglu))
    model.logits(model.norm(x, "norm"))


def describe(checkpoint: Checkpoint) -> Description:
    source = Source(language_model(checkpoint, "visual"), DEFAULTS)
    source.skip("mtp.")  # the draft head
    reader = Reader(source, _NAMES, head_norms=True, partial_rope=True, features=(EXPERTS, MULTI_AXIS_ROPE))
    reader.layer_types("linear_attention")
    heads, taps = _linear_heads(source), source.count("ssm.conv_kernel", "linear_conv_kernel_dim", 4)
    experts = None
    if "moe" in checkpoint.architecture:
        experts = Experts(reader, source.uniform("expert_feed_forward_length", "moe_intermediate_size"))
    for layer in range(reader.layers):
        if reader.has(layer, "conv"):
            linear_attention.read_delta_net(reader, layer, heads, taps)
        else:
            reader.attention(layer, gated=True)
        if experts:
            _read_experts(reader, layer, experts)
        else:
            reader.mlp(layer)
    description = reader.finish("qwen35", linear_heads=heads, experts=experts and experts.config())
    reader.add_one_to_norms("state_norm")
    reader.balance_head_norms()
    return description


def _linear_heads(source: Source) -> LinearHeads:
    key_heads = source.count("ssm.group_count", "linear_num_key_heads", 16)
    key_size = source.count("ssm.state_size", "linear_key_head_dim", 128)
    value_heads = source.count("ssm.time_step_rank", "linear_num_value_heads", 32)
    if value_heads % key_heads:
        raise source.error(f"{value_heads} value heads can't share {key_heads} key heads equally")
    if source.is_gguf:  # its converter reorders the value heads, so that they take the key heads in turn
        return LinearHeads(
            key_heads, key_size, value_heads, source.count("ssm.inner_size", "") // value_heads, 1
        )
    value_size = source.count("", "linear_value_head_dim", 128)
    return LinearHeads(key_heads, key_size, value_heads, value_size, value_heads // key_heads)


def _read_experts(reader: Reader, layer: int, experts: Experts) -> None:
    reader.norm(layer, "mlp_norm")
    experts.read(layer)
    reader.mlp_matrices(layer, reader.tensor(layer, "shared_gate", None, reader.width).shape[0], "shared_")
    stored = reader.source.checkpoint.tensors.get(reader.full_names(layer, "shared_weight")[0])
    shape = (reader.width,) if stored and len(stored.shape) == 1 else (1, reader.width)  # GGUF has had both
    weight = reader.tensor(layer, "shared_weight", *shape)
    reader.weights[f"{layer}.shared_weight"] = whole_tiles(split(weight, 1)[0])
