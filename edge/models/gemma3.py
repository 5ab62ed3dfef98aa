"""Gemma 3: norms on both sides of each block, and five sliding layers to each global one."""

import math
from dataclasses import replace
from typing import Any

from edge.formats.checkpoint import Checkpoint, Description, Weight
from edge.models import rope
from edge.models.decoder import Decoder
from edge.models.graph import Graph
from edge.models.reader import NAMES, Reader
from edge.models.source import Source
from edge.models.tensors import values, vector

# The multimodal configs leave out whatever equals these.
DEFAULTS = {
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "max_position_embeddings": 131_072,
    "num_attention_heads": 8,
    "num_hidden_layers": 26,
    "num_key_value_heads": 4,
    "query_pre_attn_scalar": 256,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
}
_NAMES = NAMES | {
    "post_attention_norm": ("post_attention_norm", "post_attention_layernorm"),
    "mlp_norm": ("ffn_norm", "pre_feedforward_layernorm"),
    "post_mlp_norm": ("post_ffw_norm", "post_feedforward_layernorm"),
}
_VISION = ("vision_tower.", "multi_modal_projector.")


def build(graph: Graph, config: dict[str, Any]) -> None:
    model = Decoder(graph, config)
    x = graph.embed("embedding")
    x = graph.scale(x, math.sqrt(x.width))
    far, near = rope.angles(graph, config["rope"]), rope.angles(graph, config["local_rope"])
    for layer in graph.layers(config["layers"]):
        h = model.attention(x, layer, near if config["windows"][layer] else far)
        graph.add(x, model.norm(h, f"{layer}.post_attention_norm"))
        h = model.mlp(x, layer, graph.geglu)
        graph.add(x, model.norm(h, f"{layer}.post_mlp_norm"))
    model.logits(model.norm(x, "norm"))


def describe(checkpoint: Checkpoint) -> Description:
    source = Source(_language_model(checkpoint), DEFAULTS)
    reader = Reader(source, _NAMES, head_norms=True, activation=("gelu_pytorch_tanh", "gelu_new"))
    for layer in range(reader.layers):
        reader.attention(layer)
        reader.norm(layer, "post_attention_norm")
        reader.mlp(layer)
        reader.norm(layer, "post_mlp_norm")

    # GGUF doesn't store the query scale. It follows the head's size in all but the 27B, which has 62 layers.
    usual = reader.width // reader.heads if reader.layers == 62 else reader.head_size
    description = reader.finish(
        "gemma3",
        windows=reader.windows(_sliding(reader)),
        local_rope=rope.describe(source, reader.head_size, local=True),
        attention_scale=1 / math.sqrt(source.number("", "query_pre_attn_scalar", usual)),
    )
    if not source.is_gguf:  # a norm multiplies by 1 + w, and the converter has added the 1 already
        for name, weight in description.weights.items():
            if name.endswith("norm"):
                description.weights[name] = Weight(vector(weight.tensor.name, 1 + values(weight.tensor)))
    return description


def _sliding(reader: Reader) -> list[bool] | None:
    keys = ("attention.sliding_window_pattern", "sliding_window_pattern")
    if isinstance(reader.source.setting(*keys), list):
        return reader.source.each(*keys, reader.layers, int)
    period = reader.source.count(*keys, 6)
    return [(layer + 1) % period != 0 for layer in range(reader.layers)]


def _language_model(checkpoint: Checkpoint) -> Checkpoint:
    """A multimodal checkpoint as if it had been saved without its vision."""
    text = checkpoint.metadata.get("text_config")
    if not isinstance(text, dict):
        return checkpoint
    tensors = {
        name.replace("language_model.", ""): tensor  # which is before "model." or after it
        for name, tensor in checkpoint.tensors.items()
        if not name.removeprefix("model.").startswith(_VISION)
    }
    return replace(checkpoint, metadata=checkpoint.metadata | text, tensors=tensors)
