"""Gemma 2 and 3: norms on both sides of each block, and sliding layers between the global ones.

Gemma 2 caps its attention scores and its logits. Gemma 3 normalises queries and keys instead.
"""

import math
from typing import Any

from edge.formats.checkpoint import Checkpoint, Description
from edge.models import rope
from edge.models.decoder import Decoder
from edge.models.graph import Graph
from edge.models.reader import NAMES, SOFTCAPPING, Reader
from edge.models.source import Source, language_model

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
_DEFAULTS_2 = DEFAULTS | {
    "attn_logit_softcapping": 50.0,
    "final_logit_softcapping": 30.0,
    "max_position_embeddings": 8192,
    "rope_theta": 1e4,
    # The first GGUF files leave these out.
    "gemma2.attention.sliding_window": 4096,
    "gemma2.attn_logit_softcapping": 50.0,
    "gemma2.final_logit_softcapping": 30.0,
}
GELU = ("gelu_pytorch_tanh", "gelu_new")
SANDWICH_NAMES = NAMES | {
    "post_attention_norm": ("post_attention_norm", "post_attention_layernorm"),
    "mlp_norm": ("ffn_norm", "pre_feedforward_layernorm"),
    "post_mlp_norm": ("post_ffw_norm", "post_feedforward_layernorm"),
}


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
    second = checkpoint.architecture == "gemma2"
    checkpoint = language_model(checkpoint, "vision_tower", "multi_modal_projector")
    source = Source(checkpoint, _DEFAULTS_2 if second else DEFAULTS)
    features = [SOFTCAPPING] if second else []
    reader = Reader(source, SANDWICH_NAMES, head_norms=not second, activation=GELU, features=features)
    for layer in range(reader.layers):
        reader.attention(layer)
        reader.norm(layer, "post_attention_norm")
        reader.mlp(layer)
        reader.norm(layer, "post_mlp_norm")

    # GGUF doesn't store the query scale. It follows the head's size in all but the two 27B models.
    usual = reader.width // reader.heads if reader.layers == (46 if second else 62) else reader.head_size
    description = reader.finish(
        "gemma3",
        windows=reader.windows(reader.sliding_pattern(2 if second else 6)),
        local_rope=rope.describe(source, reader.head_size, local=not second),
        attention_scale=1 / math.sqrt(source.number("", "query_pre_attn_scalar", usual)),
        attention_softcap=source.optional("attn_logit_softcapping", "attn_logit_softcapping"),
        logit_softcap=source.optional("final_logit_softcapping", "final_logit_softcapping"),
    )
    reader.add_one_to_norms()
    return description
