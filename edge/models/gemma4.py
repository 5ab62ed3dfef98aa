"""Gemma 4: Gemma 3's layers, with wider heads in the global ones.

E2B and E4B give each layer an embedding of its own, and their later layers read the KV cache of earlier ones.
26B-A4B has experts beside each dense MLP.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from edge.formats.blocks import BLOCK_TYPES
from edge.formats.checkpoint import Checkpoint, Description, Weight
from edge.models import gemma3, rope
from edge.models.decoder import Decoder
from edge.models.experts import Experts
from edge.models.graph import Cache, Graph, Value
from edge.models.key_outliers import balance_head_norms
from edge.models.reader import EXPERTS, SOFTCAPPING, Reader
from edge.models.source import Source, language_model
from edge.models.tensors import split, values, vector, whole_tiles

DEFAULTS = gemma3.DEFAULTS | {
    "hidden_size_per_layer_input": 256,
    "num_hidden_layers": 30,
    "rope_parameters": {
        "sliding_attention": {"rope_theta": 1e4},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
    },
    "sliding_window": 512,
}
NAMES = gemma3.SANDWICH_NAMES | {
    "router": ("ffn_gate_inp", "router.proj"),
    "router_norm": ("ffn_gate_inp.scale$", "router.scale$"),
    "router_scales": ("ffn_down_exps.scale$", "router.per_expert_scale$"),
    "experts": ("", "experts"),
    "experts_norm": ("pre_ffw_norm_2", "pre_feedforward_layernorm_2"),
    "post_dense_norm": ("post_ffw_norm_1", "post_feedforward_layernorm_1"),
    "post_experts_norm": ("post_ffw_norm_2", "post_feedforward_layernorm_2"),
    "input_gate": ("inp_gate", "per_layer_input_gate"),
    "input_out": ("proj", "per_layer_projection"),
    "post_input_norm": ("post_norm", "post_per_layer_input_norm"),
    "output_scale": ("layer_output_scale.weight$", "layer_scalar$"),
}
_TOWERS = ("vision_tower", "audio_tower", "embed_vision", "embed_audio")


def build(graph: Graph, config: dict[str, Any]) -> None:
    model, per_layer = Decoder(graph, config), config["per_layer_width"]
    embedded = graph.embed("embedding")
    table = graph.embed("per_layer_embedding", config["per_layer_pieces"]) if per_layer else None
    far, near = rope.angles(graph, config["rope"]), rope.angles(graph, config["local_rope"])
    x = graph.scale(embedded, math.sqrt(embedded.width))
    model.last_stateful_layer = config["caching_layers"] - 1
    model.carried = [far, near, *([embedded, table] if table else [])]
    caches: dict[int, Cache] = {}  # the latest for each size of window
    for layer in graph.layers(config["layers"]):
        h = _attention(model, x, layer, near if config["windows"][layer] else far, caches)
        graph.add(x, model.norm(h, f"{layer}.post_attention_norm"))
        graph.add(x, model.norm(_mlp(model, x, layer), f"{layer}.post_mlp_norm"))
        if table:
            graph.add(x, _per_layer_input(model, x, layer, embedded, table))
        if model.has(layer, "output_scale"):
            x = graph.multiply(x, graph.vector(f"{layer}.output_scale"))
    model.logits(model.norm(x, "norm"))


def _attention(model: Decoder, x: Value, layer: int, angles: Value, caches: dict[int, Cache]) -> Value:
    graph, window, size = model.graph, model.config["windows"][layer], angles.width
    parts = [part for part in "qkv" if model.has(layer, part)]
    q, *kv = model.project(model.norm(x, f"{layer}.attention_norm"), layer, *parts)
    q = model.norm(q, f"{layer}.q_norm")
    graph.rope(q, angles, q.width // size)
    if kv:  # without a matrix of their own, the values are made from the keys' product
        k, v = model.norm(kv[0], f"{layer}.k_norm"), graph.normalise(kv[-1], size, model.config["epsilon"])
        graph.rope(k, angles, k.width // size)
        caches[window] = graph.store_kv(k, v, k.width // size, window)
    model.drop_rows_if_last(layer, x, q)
    ahead = None if window else 0  # an image's rows see each other only in the sliding layers
    return model.project(graph.attend(q, caches[window], window, scale=1, ahead=ahead), layer, "o")[0]


def _mlp(model: Decoder, x: Value, layer: int) -> Value:
    graph = model.graph
    h = model.dense(model.norm(x, f"{layer}.mlp_norm"), layer, graph.geglu)
    if model.has(layer, "router"):
        h = model.norm(h, f"{layer}.post_dense_norm")
        inputs, router_input = (model.norm(x, f"{layer}.{name}") for name in ("experts_norm", "router_norm"))
        mixed = model.experts(inputs, router_input, layer, graph.geglu)
        graph.add(h, model.norm(mixed, f"{layer}.post_experts_norm"))
    return h


def _per_layer_input(model: Decoder, x: Value, layer: int, embedded: Value, table: Value) -> Value:
    """The layer's own embedding of the token, plus a projection of the main one, gated by the stream."""
    graph, width = model.graph, model.config["per_layer_width"]
    # The model scales `embedded` up by the root of its width, and this product down by as much.
    projected, gate = (
        graph.matmul(embedded, f"{layer}.input_projection"),
        graph.matmul(x, f"{layer}.input_gate"),
    )
    own, gain = graph.slice(table, layer * width, width), graph.constant(math.sqrt(width), width)
    total = graph.multiply_add(own, gain, model.norm(projected, "per_layer_norm"))
    h = graph.matmul(graph.geglu(gate, graph.scale(total, math.sqrt(0.5))), f"{layer}.input_out")
    return model.norm(h, f"{layer}.post_input_norm")


def describe(checkpoint: Checkpoint) -> Description:
    source = Source(language_model(checkpoint, *_TOWERS), DEFAULTS)
    reader = Reader(source, NAMES, head_norms=True, activation=gemma3.GELU, features=(EXPERTS, SOFTCAPPING))
    if source.setting("", "attn_logit_softcapping"):
        raise source.unsupported("softcapping of Gemma 4's attention (attn_logit_softcapping)")
    windows = reader.windows(reader.sliding_pattern(6))
    windows[-1] = 0  # whatever the config says, as in transformers
    keys = ("attention.shared_kv_layers", "num_kv_shared_layers")
    caching = reader.layers - (source.count(*keys) if source.setting(*keys) else 0)
    if set(windows[: max(caching, 0)]) != set(windows):
        raise source.unsupported(f"layers that have no earlier layer's cache to share ({source.key(*keys)})")
    own, projections = _read_per_layer_tables(reader)
    experts = None
    if source.setting("expert_count", "enable_moe_block"):
        key = source.first("expert_intermediate_size", "moe_intermediate_size")
        experts = Experts(reader, source.uniform("expert_feed_forward_length", key))

    sizes: dict[int, int] = {}  # of the heads, by window
    for layer, window in enumerate(windows):
        # Configs have had several ways to give each layer's sizes, so the tensors decide.
        reader.head_size = sizes.setdefault(window, reader.tensor(layer, "q_norm", None).shape[0])
        _read_attention(reader, layer, layer < caching)
        reader.norm(layer, "post_attention_norm")
        reader.mlp(layer, reader.tensor(layer, "gate", None, reader.width).shape[0])
        if experts:
            _read_experts(reader, layer, experts)
        reader.norm(layer, "post_mlp_norm")
        if projections:
            reader.weights[f"{layer}.input_projection"] = projections[layer]
            reader.matrix(layer, "input_gate", own["per_layer_width"], reader.width, bias=False)
            reader.matrix(layer, "input_out", reader.width, own["per_layer_width"], bias=False)
            reader.norm(layer, "post_input_norm")
        read_output_scale(reader, layer)
    query_shifts = _balance_head_norms(reader, windows, caching)
    return reader.finish(
        "gemma4",
        windows=windows,
        caching_layers=caching,
        query_shifts=query_shifts,
        local_rope=rope.describe(source, sizes.get(max(windows), reader.head_size), local=True),
        logit_softcap=source.optional("final_logit_softcapping", "final_logit_softcapping"),
        experts=experts and experts.config(),
        bidirectional_images=_bidirectional_images(source, own["per_layer_width"]),
        **own,
    )


def _bidirectional_images(source: Source, per_layer_width: int) -> bool:
    """GGUF doesn't say. Of the published models, those with per-layer embeddings read an image causally."""
    if source.is_gguf:
        return not per_layer_width
    return bool(source.setting("", "use_bidirectional_attention") == "vision")


def read_output_scale(reader: Reader, layer: int) -> None:
    if reader.has(layer, "output_scale"):
        scale = reader.tensor(layer, "output_scale", 1)
        reader.weights[f"{layer}.output_scale"] = Weight(
            vector(scale.name, values(scale).repeat(reader.width))
        )


def _read_attention(reader: Reader, layer: int, caches: bool) -> None:
    """In published files, a layer that shares a cache still has weights for keys and values of its own."""
    unused = () if caches else ("k", "v", "k_norm")
    if reader.has(layer, "qkv"):
        rows = reader.tensor(layer, "qkv", None, reader.width).shape[0]
        reader.kv_heads = max(1, (rows // reader.head_size - reader.heads) // 2)
        reader.attention(layer)
        for part in unused:
            del reader.weights[f"{layer}.{part}"]
    elif unused:
        for part in unused:
            reader.source.skip(*reader.full_names(layer, part))
        reader.attention(layer, parts="q")
    else:
        reader.kv_heads = max(1, reader.tensor(layer, "k", None, reader.width).shape[0] // reader.head_size)
        same = not reader.has(layer, "v") and reader.source.flag(
            "", "attention_k_eq_v", reader.source.is_gguf
        )
        reader.attention(layer, parts="qk" if same else "qkv")


def _balance_head_norms(reader: Reader, windows: list[int], caching: int) -> list[list[int]]:
    """Returns the shifts that go with the last global and the last sliding keys, for an assistant to use."""
    shifts: list[list[int]] = [[], []]
    last = {window: layer for layer, window in enumerate(windows[:caching])}
    owners = [layer if layer < caching else last[window] for layer, window in enumerate(windows)]
    for owner in range(caching):
        queries = [f"{layer}.q_norm" for layer, each in enumerate(owners) if each == owner]
        size = reader.weights[queries[0]].shape[1]
        shifts[bool(windows[owner])] = balance_head_norms(reader.weights, f"{owner}.k_norm", queries, size)
    return shifts


def _read_experts(reader: Reader, layer: int, experts: Experts) -> None:
    reader.norm(layer, "post_dense_norm")
    reader.norm(layer, "experts_norm")
    norm = reader.tensor(layer, "router_norm", reader.width)
    scaled = values(norm) * np.float32(1 / math.sqrt(reader.width))
    reader.weights[f"{layer}.router_norm"] = Weight(vector(norm.name, scaled))
    reader.weights[f"{layer}.router_scales"] = whole_tiles(
        reader.tensor(layer, "router_scales", experts.count)
    )
    experts.read(layer)
    reader.norm(layer, "post_experts_norm")


def _read_per_layer_tables(reader: Reader) -> tuple[dict[str, Any], list[Weight]]:
    """Their settings, and each layer's projection of the main embedding."""
    source, keys = reader.source, ("embedding_length_per_layer_input", "hidden_size_per_layer_input")
    if not source.setting(*keys):
        return {"per_layer_width": 0}, []
    width = source.count(*keys)
    total = width * reader.layers
    table = source.tensor("per_layer_token_embd.weight", "model.embed_tokens_per_layer.weight", None, total)
    # Packing interleaves 16 rows. With a row for each layer, a token's values stay together in the file, and
    # only the tokens in use take memory.
    block = BLOCK_TYPES[table.type].columns if table.type in BLOCK_TYPES else 1
    pieces = 1 if width % block else reader.layers
    reader.weights["per_layer_embedding"] = Weight(
        replace(table, shape=(table.shape[0] * pieces, total // pieces))
    )
    norm = source.tensor("per_layer_proj_norm.weight", "model.per_layer_projection_norm.weight", width)
    reader.weights["per_layer_norm"] = Weight(norm)
    names = ("per_layer_model_proj.weight", "model.per_layer_model_projection.weight")
    projections = split(source.tensor(*names, total, reader.width), *[width] * reader.layers)
    return {"per_layer_width": width, "per_layer_pieces": pieces}, [Weight(each) for each in projections]
