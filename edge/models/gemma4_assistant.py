"""Gemma 4's assistant: a draft head of a few narrow layers, which attend over the main model's KV cache.

A row's input is the main model's embedding of a token, and then the hidden state that it was picked from.
"""

import math
from dataclasses import replace
from typing import Any

from edge.errors import ModelError
from edge.formats.checkpoint import Checkpoint, Description, Weight
from edge.models import gemma3, gemma4, rope
from edge.models.decoder import Decoder
from edge.models.graph import Graph
from edge.models.reader import SOFTCAPPING, Reader
from edge.models.source import Source, language_model

NAME = "gemma4_assistant"


def build(graph: Graph, config: dict[str, Any]) -> None:
    raise ModelError("this is Gemma 4's assistant, which can't run alone; give it as the main model's draft")


def build_draft_head(graph: Graph, config: dict[str, Any], main: Graph, main_config: dict[str, Any]) -> None:
    """A row's position is the last that the main model has stored. Its own token comes one later."""
    assert main.hidden_state
    if "query_shifts" not in main_config:
        raise ModelError("it is an assistant of Gemma 4, and can't draft for another family")
    if (width := main.hidden_state.width) != config["main_width"]:
        raise ModelError(f"it is the assistant of a Gemma 4 of width {config['main_width']}, not of {width}")
    model, graph.cache_groups, graph.position_offset = Decoder(graph, config), main.cache_groups, 1
    both = graph.input(2 * width, config["vocabulary"])
    far, near = rope.angles(graph, config["rope"]), rope.angles(graph, config["local_rope"])
    x = graph.matmul(graph.multiply(both, graph.numbers([math.sqrt(width)] * width + [1] * width)), "input")
    for layer in graph.layers(config["layers"]):
        slides = bool(config["windows"][layer])
        cache, angles = main.last_caches[slides], near if slides else far
        [q] = model.project(model.norm(x, f"{layer}.attention_norm"), layer, "q")
        heads = q.width // cache.head_size
        factors = graph.numbers([2.0**shift for shift in main_config["query_shifts"][slides]] * heads)
        q = graph.multiply(model.norm(q, f"{layer}.q_norm"), factors)  # undoes the keys' balancing
        graph.rope(q, angles, heads)
        [h] = model.project(graph.attend(q, cache, cache.window, scale=1), layer, "o")
        graph.add(x, model.norm(h, f"{layer}.post_attention_norm"))
        h = model.dense(model.norm(x, f"{layer}.mlp_norm"), layer, graph.geglu)
        graph.add(x, model.norm(h, f"{layer}.post_mlp_norm"))
        if model.has(layer, "output_scale"):
            x = graph.multiply(x, graph.vector(f"{layer}.output_scale"))
    x = model.norm(x, "norm")
    graph.next_state = graph.matmul(x, "to_state")
    model.logits(x)


def describe(checkpoint: Checkpoint) -> Description:
    # Its GGUF file counts all the layers as draft layers, which a `Reader` would pass over.
    metadata = {key: value for key, value in checkpoint.metadata.items() if "nextn_predict" not in key}
    source = Source(language_model(replace(checkpoint, metadata=metadata)), gemma4.DEFAULTS)
    source.skip("masked_embedding.", "masked_embd")  # clusters of tokens, whose work the head's sketch does
    reader = Reader(source, gemma4.NAMES, head_norms=True, activation=gemma3.GELU, features=(SOFTCAPPING,))
    width = source.count("embedding_length_out", "backbone_hidden_size")
    inputs = source.tensor("nextn.pre_projection.weight", "pre_projection.weight", reader.width, 2 * width)
    reader.weights["input"] = Weight(inputs)
    windows = reader.windows(reader.sliding_pattern(6))
    windows[-1] = 0  # whatever the config says, as in transformers
    sizes: dict[int, int] = {}  # of the heads, by window
    for layer, window in enumerate(windows):
        reader.head_size = sizes.setdefault(window, reader.tensor(layer, "q_norm", None).shape[0])
        reader.kv_heads = 1  # it has no keys of its own
        reader.attention(layer, parts="q")
        reader.norm(layer, "post_attention_norm")
        reader.mlp(layer, reader.tensor(layer, "gate", None, reader.width).shape[0])
        reader.norm(layer, "post_mlp_norm")
        gemma4.read_output_scale(reader, layer)
    names = ("nextn.post_projection.weight", "post_projection.weight")
    reader.weights["to_state"] = Weight(source.tensor(*names, width, reader.width))
    local_rope = rope.describe(source, sizes.get(max(windows), reader.head_size), local=True)
    return reader.finish(NAME, windows=windows, local_rope=local_rope, main_width=width)
