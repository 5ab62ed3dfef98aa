"""The llama architecture: pre-norm layers of grouped-query attention and a gated MLP."""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from edge.formats.checkpoint import Checkpoint, Description, Weight
from edge.models.source import Source

if TYPE_CHECKING:
    from edge.models.graph import Graph


def build(graph: Graph, config: dict[str, Any]) -> None:
    heads, kv_heads, size, epsilon = (config[key] for key in ("heads", "kv_heads", "head_size", "epsilon"))
    x = graph.embed("embedding")
    angles = graph.angles([Decimal(config["rope_base"]) ** (Decimal(-i) / size) for i in range(0, size, 2)])
    for layer in graph.layers(config["layers"]):
        h = graph.rms_norm(x, f"{layer}.attention_norm", epsilon)
        q, k, v = (graph.matmul(h, f"{layer}.{name}") for name in "qkv")
        graph.rope(q, angles, heads)
        graph.rope(k, angles, kv_heads)
        cache = graph.remember(k, v, kv_heads)
        if layer == config["layers"] - 1:
            graph.keep_wanted_rows(x, q)
        graph.add(x, graph.matmul(graph.attend(q, cache), f"{layer}.o"))

        h = graph.rms_norm(x, f"{layer}.mlp_norm", epsilon)
        h = graph.swiglu(graph.matmul(h, f"{layer}.gate"), graph.matmul(h, f"{layer}.up"))
        graph.add(x, graph.matmul(h, f"{layer}.down"))
    graph.logits(graph.rms_norm(x, "norm", epsilon), "embedding" if config["tied"] else "head")


def describe(checkpoint: Checkpoint) -> Description:
    source = Source(checkpoint)
    width = source.count("embedding_length", "hidden_size")
    hidden = source.count("feed_forward_length", "intermediate_size")
    heads = source.count("attention.head_count", "num_attention_heads")
    kv_heads = source.count("attention.head_count_kv", "num_key_value_heads", heads)
    size = source.count("attention.key_length", "head_dim", width // heads)
    layers = source.count("block_count", "num_hidden_layers")
    _refuse_variants(source, size)

    embedding = source.tensor("token_embd.weight", "model.embed_tokens.weight", None, width)
    vocabulary = embedding.shape[0]
    tied = not source.has("output.weight", "lm_head.weight")
    weights = {"embedding": Weight(embedding, sensitive=tied)}
    for layer in range(layers):
        for name, gguf, module, shape in (
            ("attention_norm", "attn_norm", "input_layernorm", (width,)),
            ("q", "attn_q", "self_attn.q_proj", (heads * size, width)),
            ("k", "attn_k", "self_attn.k_proj", (kv_heads * size, width)),
            ("v", "attn_v", "self_attn.v_proj", (kv_heads * size, width)),
            ("o", "attn_output", "self_attn.o_proj", (width, heads * size)),
            ("mlp_norm", "ffn_norm", "post_attention_layernorm", (width,)),
            ("gate", "ffn_gate", "mlp.gate_proj", (hidden, width)),
            ("up", "ffn_up", "mlp.up_proj", (hidden, width)),
            ("down", "ffn_down", "mlp.down_proj", (width, hidden)),
        ):
            tensor = source.tensor(
                f"blk.{layer}.{gguf}.weight", f"model.layers.{layer}.{module}.weight", *shape
            )
            paired = source.is_gguf and name in ("q", "k")
            weights[f"{layer}.{name}"] = Weight(tensor, _halves(shape[0], size) if paired else None)
    weights["norm"] = Weight(source.tensor("output_norm.weight", "model.norm.weight", width))
    if not tied:
        head = source.tensor("output.weight", "lm_head.weight", vocabulary, width)
        weights["head"] = Weight(head, sensitive=True)
    source.finish("rotary_emb.inv_freq")

    rope_base = source.number("rope.freq_base", "rope_theta", 10000.0)
    config = {
        "context": source.count("context_length", "max_position_embeddings"),
        "vocabulary": vocabulary,
        "layers": layers,
        "heads": heads,
        "kv_heads": kv_heads,
        "head_size": size,
        "epsilon": source.number("attention.layer_norm_rms_epsilon", "rms_norm_eps"),
        "rope_base": source.number("rope.freq_base", "rope_parameters.rope_theta", rope_base),
        "tied": tied,
    }
    return Description("llama", config, weights)


def _refuse_variants(source: Source, size: int) -> None:
    for key in ("rope_scaling.type", "rope_scaling.rope_type", "rope_parameters.rope_type"):
        if (scaling := source.setting("rope.scaling.type", key, "none")) not in ("none", "default"):
            raise source.error(f"rope scaling ({scaling}) isn't supported")
    if source.setting("rope.scale_linear", "", 1) != 1 or source.has("rope_freqs.weight", ""):
        raise source.error("rope scaling isn't supported")
    if source.count("rope.dimension_count", "head_dim", size) != size or size % 2:
        raise source.error("a rope that covers part of a head isn't supported")
    if (activation := source.setting("hidden_act", "hidden_act", "silu")) != "silu":
        raise source.error(f"the activation {activation!r} isn't supported")


def _halves(rows: int, size: int) -> NDArray[np.int64]:
    """GGUF makes each rotated pair adjacent rows. The core wants them half a head apart."""
    return np.arange(rows, dtype=np.int64).reshape(-1, size // 2, 2).swapaxes(1, 2).ravel()
