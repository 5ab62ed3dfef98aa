"""Granite: llama with multipliers on the embedding, attention, residuals and logits.

Some have experts, perhaps with a shared one. The hybrids (Granite 4 H) have Mamba-2 in most layers.
"""

import math
from typing import Any

from edge.formats.checkpoint import Checkpoint, Description
from edge.models import linear_attention, llama, rope
from edge.models.decoder import Decoder
from edge.models.experts import Experts
from edge.models.graph import Graph, LinearHeads
from edge.models.reader import EXPERTS, NAMES, Reader
from edge.models.source import Source

DEFAULTS = llama.DEFAULTS | {"attention_multiplier": 1.0}

_HYBRID = "granitemoehybrid"  # all of Granite 4, even the models without Mamba or experts
_NAMES = (
    NAMES
    | linear_attention.names("mamba")
    | {
        "state_in": ("ssm_in", "mamba.in_proj"),
        "skip": ("ssm_d$", "mamba.D$"),
        "router": ("ffn_gate_inp", "block_sparse_moe.router.layer"),
        "experts": ("", "block_sparse_moe.experts"),
        "shared_gate_up": ("", "shared_mlp.input_linear"),
        "shared_gate": ("ffn_gate_shexp", ""),
        "shared_up": ("ffn_up_shexp", ""),
        "shared_down": ("ffn_down_shexp", "shared_mlp.output_linear"),
    }
)
_HYBRID_NAMES = _NAMES | {
    "gate_up": ("", "shared_mlp.input_linear"),
    "down": ("", "shared_mlp.output_linear"),
}


def build(graph: Graph, config: dict[str, Any]) -> None:
    model, residual = Decoder(graph, config), config["residual_scale"]
    x = graph.scale(graph.embed("embedding"), config["embedding_scale"])
    angles = rope.angles(graph, config["rope"]) if config["rotary"] else None
    for layer in graph.layers(config["layers"]):
        linear = model.has(layer, "state_out")
        h = linear_attention.mamba2(model, x, layer) if linear else model.attention(x, layer, angles)
        graph.add(x, graph.scale(h, residual))
        graph.add(x, graph.scale(model.mlp(x, layer, graph.swiglu), residual))
    model.logits(graph.scale(model.norm(x, "norm"), 1 / config["logit_divisor"]))


def describe(checkpoint: Checkpoint) -> Description:
    source, hybrid = Source(checkpoint, DEFAULTS), checkpoint.architecture == _HYBRID
    reader = Reader(source, _HYBRID_NAMES if hybrid else _NAMES, interleaved=True, features=[EXPERTS])
    reader.layer_types("mamba", "linear_attention")
    heads = _linear_heads(reader) if any(reader.has(i, "conv") for i in range(reader.layers)) else None
    experts = None
    if source.setting("expert_count", "num_local_experts"):
        experts = Experts(reader, source.uniform("feed_forward_length", "intermediate_size"))
    for layer in range(reader.layers):
        if heads and reader.has(layer, "conv"):
            linear_attention.read_mamba2(
                reader, layer, heads, source.count("ssm.conv_kernel", "mamba_d_conv", 4)
            )
        else:
            reader.attention(layer)
        if experts:
            reader.norm(layer, "mlp_norm")
            experts.read(layer)
            if reader.has(0, "shared_down"):
                reader.mlp_matrices(
                    layer, reader.tensor(0, "shared_down", reader.width, None).shape[1], "shared_"
                )
        else:
            reader.mlp(layer, source.count("", "shared_intermediate_size") if hybrid else None)
    if hybrid:
        positions = source.setting("", "position_embedding_type")
        if positions not in (None, "nope", "rope"):
            raise source.unsupported(f"the position_embedding_type {positions!r}")
        rotary = positions == "rope"
    else:
        rotary = source.flag("rope.scaling.finetuned", "", True)  # llama.cpp's switch for this family
    return reader.finish(
        "granite",
        rotary=rotary,
        linear_heads=heads,
        experts=experts and experts.config(),
        attention_scale=source.optional("attention.scale", "attention_multiplier"),
        embedding_scale=source.optional("embedding_scale", "embedding_multiplier") or 1.0,
        residual_scale=source.optional("residual_scale", "residual_multiplier") or 1.0,
        logit_divisor=source.number("logit_scale", "logits_scaling", 1),
    )


def _linear_heads(reader: Reader) -> LinearHeads:
    source = reader.source
    # JSON has no infinity, so transformers writes the usual upper limit as an object.
    limit = source.setting("", "time_step_limit", [0, math.inf])
    if limit not in ([0, math.inf], [0, {"__float__": "Infinity"}]):
        raise source.unsupported("Mamba-2 with a limit on its time step (time_step_limit)")
    if source.flag("", "mamba_proj_bias", False):
        raise source.unsupported("Mamba-2 with biases on its matrices (mamba_proj_bias)")
    groups = source.count("ssm.group_count", "mamba_n_groups", 1)
    heads = source.count("ssm.time_step_rank", "mamba_n_heads", 128)
    inner = source.count("ssm.inner_size", "", source.count("", "mamba_expand", 2) * reader.width)
    if heads % groups or inner % heads:
        raise source.error(f"{inner} channels don't make {heads} heads in {groups} equal groups")
    state_size = source.count("ssm.state_size", "mamba_d_state", 256)
    return LinearHeads(groups, state_size, heads, inner // heads, heads // groups)
