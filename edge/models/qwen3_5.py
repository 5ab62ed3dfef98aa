"""Qwen3.5, dense or with experts: gated DeltaNet in most layers, and gated attention in the rest."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from edge.formats.checkpoint import DRAFT_HEAD, Checkpoint, Description, Weight
from edge.models import linear_attention, rope
from edge.models.decoder import Decoder
from edge.models.experts import Experts
from edge.models.graph import Graph, LinearHeads
from edge.models.reader import EXPERTS, MULTI_AXIS_ROPE, NAMES, Reader
from edge.models.source import Source, language_model
from edge.models.tensors import split, values, vector, whole_tiles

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
        "input": ("nextn.eh_proj", "fc"),
        "embedding_norm": ("nextn.enorm", "pre_fc_norm_embedding"),
        "hidden_norm": ("nextn.hnorm", "pre_fc_norm_hidden"),
        "output_norm": ("nextn.shared_head_norm", "norm"),
        "own_embedding": ("nextn.embed_tokens", "embed_tokens"),
        "own_head": ("nextn.shared_head_head", "shared_head.head"),
    }
)
_UNSHARED = ("own_embedding", "own_head")


def build(graph: Graph, config: dict[str, Any]) -> None:
    model = Decoder(graph, config)
    x = graph.embed("embedding")
    angles = rope.angles(graph, config["rope"], config["rope_axes"])
    for layer in graph.layers(config["layers"]):
        linear = model.has(layer, "state_out")
        graph.add(
            x, linear_attention.delta_net(model, x, layer) if linear else model.attention(x, layer, angles)
        )
        graph.add(x, model.mlp(x, layer, graph.swiglu))
    model.logits(model.norm(x, "norm"))


def build_draft_head(graph: Graph, config: dict[str, Any], main: Graph, main_config: dict[str, Any]) -> None:
    """The multi-token prediction layer, whose result goes through the model's own output head.

    A row's input is the embedding of a token, and then the hidden state that it was picked from.
    """
    assert main.hidden_state
    model, width = Decoder(graph, config | {"layers": 1}), main.hidden_state.width
    both = graph.normalise(graph.input(2 * width, config["vocabulary"]), width, config["epsilon"])
    angles = rope.angles(graph, config["rope"])
    x = graph.matmul(graph.multiply(both, graph.vector("0.input_norm")), "0.input")
    graph.add(x, model.attention(x, 0, angles))
    graph.add(x, model.mlp(x, 0, graph.swiglu))
    graph.hidden_state = model.norm(x, "0.output_norm")


def describe(checkpoint: Checkpoint) -> Description:
    source = Source(_with_draft_layer(language_model(checkpoint, "visual")), DEFAULTS)
    source.skip("mtp.")  # any draft layers after the first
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
        _read_mlp(reader, layer, experts)
    # A draft head with biases, or with an embedding or an output head of its own, is left out.
    others = reader.has(reader.layers, "q", "bias") or any(
        reader.has(reader.layers, part) for part in _UNSHARED
    )
    if reader.has(reader.layers, "input") and not others:
        _read_draft_layer(reader, experts)
    source.skip(f"model.layers.{reader.layers}.")
    axes = _rope_axes(source, rope.rotated(source, reader.head_size) // 2)
    description = reader.finish(
        "qwen35", linear_heads=heads, experts=experts and experts.config(), rope_axes=axes
    )
    reader.add_one_to_norms("state_norm")
    reader.balance_head_norms()
    for name in [name for name in reader.weights if name.startswith(f"{reader.layers}.")]:
        reader.weights[f"{DRAFT_HEAD}0.{name.partition('.')[2]}"] = reader.weights.pop(name)
    return description


def _rope_axes(source: Source, pairs: int) -> list[int]:
    """The pairs take time, an image's row and its column in turn, until those two have had their counts."""
    key = source.first("rope_scaling.mrope_section", "rope_parameters.mrope_section")
    counts = source.each("rope.dimension_sections", key, 3, int) or [11, 11, 10]
    return [pair % 3 if pair // 3 < counts[pair % 3] else 0 for pair in range(pairs)]


def _with_draft_layer(checkpoint: Checkpoint) -> Checkpoint:
    """Names the draft head's tensors as those of one more layer, which is where GGUF has them."""
    layer = f"model.layers.{checkpoint.metadata.get('num_hidden_layers')}."
    tensors = {
        re.sub(r"^mtp\.(layers\.0\.|(?!layers))", layer, name): each
        for name, each in checkpoint.tensors.items()
    }
    return replace(checkpoint, tensors=tensors)


def _read_draft_layer(reader: Reader, experts: Experts | None) -> None:
    layer = reader.layers
    norms = [reader.tensor(layer, part, reader.width) for part in ("embedding_norm", "hidden_norm")]
    reader.weights[f"{layer}.input_norm"] = Weight(
        vector(norms[0].name, np.concatenate([*map(values, norms)]))
    )
    reader.matrix(layer, "input", reader.width, 2 * reader.width, bias=False)
    reader.attention(layer, gated=True)
    _read_mlp(reader, layer, experts)
    reader.norm(layer, "output_norm")


def _linear_heads(source: Source) -> LinearHeads:
    key_heads = source.count("ssm.group_count", "linear_num_key_heads", 16)
    key_size = source.count("ssm.state_size", "linear_key_head_dim", 128)
    value_heads = source.count("ssm.time_step_rank", "linear_num_value_heads", 32)
    if value_heads % key_heads:
        raise source.error(f"{value_heads} value heads can't share {key_heads} key heads equally")
    if source.is_gguf:  # its converters reorder the value heads, so that they take the key heads in turn
        run = 1 if source.flag("ssm.v_head_reordered", "", True) else value_heads // key_heads
        return LinearHeads(
            key_heads, key_size, value_heads, source.count("ssm.inner_size", "") // value_heads, run
        )
    value_size = source.count("", "linear_value_head_dim", 128)
    return LinearHeads(key_heads, key_size, value_heads, value_size, value_heads // key_heads)


def _read_mlp(reader: Reader, layer: int, experts: Experts | None) -> None:
    if not experts:
        reader.mlp(layer)
        return
    reader.norm(layer, "mlp_norm")
    experts.read(layer)
    reader.mlp_matrices(layer, reader.tensor(layer, "shared_gate", None, reader.width).shape[0], "shared_")
    stored = reader.source.checkpoint.tensors.get(reader.full_names(layer, "shared_weight")[0])
    shape = (reader.width,) if stored and len(stored.shape) == 1 else (1, reader.width)  # GGUF has had both
    weight = reader.tensor(layer, "shared_weight", *shape)
    reader.weights[f"{layer}.shared_weight"] = whole_tiles(split(weight, 1)[0])
