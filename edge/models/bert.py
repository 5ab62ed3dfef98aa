"""BERT and (XLM-)RoBERTa: encoders with learnt positions, and a layer norm after each block.

Each row brings the sum of its position's and its segment's embeddings as its vector. A cross-encoder ends in
a classifier, whose output for the first token is a text's score.
"""

from dataclasses import replace
from typing import Any

from edge.formats.checkpoint import Checkpoint, Description, Weight
from edge.models import encoder, rope
from edge.models.encoder import linear
from edge.models.graph import Graph, Value
from edge.models.source import Source
from edge.models.tensors import values, vector, whole_tiles

# A layer's parts, with their names in GGUF and in transformers.
_MATRICES = {
    "q": ("attn_q", "attention.self.query"),
    "k": ("attn_k", "attention.self.key"),
    "v": ("attn_v", "attention.self.value"),
    "o": ("attn_output", "attention.output.dense"),
    "up": ("ffn_up", "intermediate.dense"),
    "down": ("ffn_down", "output.dense"),
}
_NORMS = {
    "attention_norm": ("attn_output_norm", "attention.output.LayerNorm"),
    "mlp_norm": ("layer_output_norm", "output.LayerNorm"),
}
UNUSED = ("embeddings.position_ids", "pooler.", "cls.predictions.", "cls.seq_relationship.", "lm_head.")


def build(graph: Graph, config: dict[str, Any]) -> None:
    """It serves nomic-bert too."""

    def add_and_normalise(x: Value, h: Value, name: str) -> Value:
        graph.add(h, x)
        return graph.layer_norm(h, name, config["epsilon"])

    x, tokens = graph.input(config["width"], config["vocabulary"]), graph.embed("embedding")
    angles = rope.angles(graph, config["rope"]) if "rope" in config else None
    x = add_and_normalise(x, tokens, "embedding_norm")
    for layer in graph.layers(config["layers"]):
        q, k, v = linear(graph, x, *(f"{layer}.{part}" for part in "qkv"))
        if angles:
            graph.rope(q, angles, config["heads"])
            graph.rope(k, angles, config["heads"])
        [h] = linear(graph, graph.attend(q, graph.store_kv(k, v, config["heads"])), f"{layer}.o")
        x = add_and_normalise(x, h, f"{layer}.attention_norm")
        if f"{layer}.gate.weight" in graph.weights:
            h = graph.swiglu(*linear(graph, x, f"{layer}.gate", f"{layer}.up"))
        else:
            h = graph.gelu(*linear(graph, x, f"{layer}.up"))
        [h] = linear(graph, h, f"{layer}.down")
        x = add_and_normalise(x, h, f"{layer}.mlp_norm")
    if "pooler.weight" in graph.weights:
        x = graph.tanh(*linear(graph, x, "pooler"))
    if "classifier.weight" in graph.weights:
        [x] = linear(graph, x, "classifier")
    encoder.finish(graph, config, x)


def describe(checkpoint: Checkpoint) -> Description:
    tensors = {
        name.removeprefix("bert.")
        .removeprefix("roberta.")
        .replace(".gamma", ".weight")
        .replace(".beta", ".bias"): each
        for name, each in checkpoint.tensors.items()
    }
    source = Source(replace(checkpoint, tensors=tensors))
    require(source, {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False})
    width, layers = (
        source.count("embedding_length", "hidden_size"),
        source.count("block_count", "num_hidden_layers"),
    )
    hidden = source.count("feed_forward_length", "intermediate_size")
    weights = embeddings(source, width, "embeddings.LayerNorm")
    context = _read_positions(source, weights, width)
    shapes = {"up": (hidden, width), "down": (width, hidden)} | dict.fromkeys(_NORMS, (width,))
    for layer in range(min(layers, len(tensors))):
        for part, (gguf, module) in (_MATRICES | _NORMS).items():
            names = f"{layer}.{part}", f"blk.{layer}.{gguf}", f"encoder.layer.{layer}.{module}"
            weights |= with_bias(source, *names, *shapes.get(part, (width, width)))
        del weights[f"{layer}.k.bias"]  # it adds the same to all of a query's scores, which softmax ignores

    roberta_head = source.has("", "classifier.out_proj.weight")
    classifier = "classifier.out_proj" if roberta_head else "classifier"
    scores = source.has("cls.output.weight", f"{classifier}.weight")
    if scores:
        pooler = "classifier.dense" if roberta_head else "pooler.dense"
        if source.is_gguf and not source.has("cls.weight", ""):
            raise source.error(
                "this cross-encoder lacks its pooler, which llama.cpp's converter drops; use its safetensors"
            )
        weights |= with_bias(source, "pooler", "cls", pooler, width, width)
        weights |= with_bias(source, "classifier", "cls.output", classifier, 1, width)
        for name in ("classifier.weight", "classifier.bias"):
            weights[name] = replace(whole_tiles(weights[name].tensor), unquantised=True)
    source.skip(*UNUSED)
    source.finish()

    config = {
        "context": context,
        "vocabulary": weights["embedding"].shape[0],
        "width": width,
        "layers": layers,
        "heads": source.count("attention.head_count", "num_attention_heads"),
        "epsilon": source.number("attention.layer_norm_epsilon", "layer_norm_eps", 1e-12),
    }
    return encoder.describe(source, Description("bert", config, weights), width, scores=scores)


def require(source: Source, usual: dict[str, object]) -> None:
    for key, value in usual.items():
        if (found := source.setting("", key, value)) != value:
            raise source.unsupported(f"an encoder whose {key} is {found!r}")


def with_bias(
    source: Source, name: str, gguf: str, module: str, rows: int, *columns: int
) -> dict[str, Weight]:
    return {
        f"{name}.{kind}": Weight(source.tensor(f"{gguf}.{kind}", f"{module}.{kind}", *shape))
        for kind, shape in (("weight", (rows, *columns)), ("bias", (rows,)))
    }


def embeddings(source: Source, width: int, norm: str) -> dict[str, Weight]:
    """Those of the tokens and of the segments, and their norm, which is the module `norm`."""
    tokens = source.tensor("token_embd.weight", "embeddings.word_embeddings.weight", None, width)
    names = "token_types.weight", "embeddings.token_type_embeddings.weight"
    single = source.is_gguf and source.has(*names) and len(source.checkpoint.tensors[names[0]].shape) == 1
    segments = source.tensor(*names, 1 if single else None, width)
    return {
        "embedding": Weight(tokens, sensitive=True),
        "segments": Weight(vector(segments.name, values(segments))),
    } | with_bias(source, "embedding_norm", "token_embd_norm", norm, width)


def _read_positions(source: Source, weights: dict[str, Weight], width: int) -> int:
    """Returns how many there are. RoBERTa's start after its padding token; GGUF's converter has cut those."""
    positions = source.tensor("position_embd.weight", "embeddings.position_embeddings.weight", None, width)
    first = source.count("", "pad_token_id", 1) + 1 if "roberta" in source.checkpoint.architecture else 0
    table = values(positions)[first:]
    weights["positions"] = Weight(vector(positions.name, table))
    return len(table)
