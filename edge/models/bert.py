"""BERT and (XLM-)RoBERTa: encoders with learnt positions, and a layer norm after each block.

Each row brings the sum of its position's and its segment's embeddings as its vector. A cross-encoder ends in
a classifier, whose output for the first token is a text's score.
"""

from dataclasses import replace
from typing import Any

from edge.formats.checkpoint import Checkpoint, Description, Weight
from edge.formats.sentence_transformers import Embedding, read_embedding
from edge.models.graph import Graph, Value
from edge.models.source import Source
from edge.models.tensors import values, vector, whole_tiles
from edge.protocol.limits import MAX_BATCH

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
_GGUF_POOLINGS = {0: "mean", 1: "mean", 2: "first", 3: "last"}  # 0 says nothing
_UNUSED = ("embeddings.position_ids", "pooler.", "cls.predictions.", "cls.seq_relationship.", "lm_head.")


def build(graph: Graph, config: dict[str, Any]) -> None:
    def linear(x: Value, *names: str) -> list[Value]:
        """Biases are added after all the products, so that the core can run those as one stage."""
        results = [graph.matmul(x, f"{name}.weight") for name in names]
        for name, result in zip(names, results, strict=True):
            graph.add(result, graph.vector(f"{name}.bias"))
        return results

    def add_and_normalise(x: Value, h: Value, name: str) -> Value:
        graph.add(h, x)
        return graph.layer_norm(h, name, config["epsilon"])

    graph.take_whole_sequences()
    x = graph.input(config["width"], config["vocabulary"])
    x = add_and_normalise(x, graph.embed("embedding"), "embedding_norm")
    for layer in graph.layers(config["layers"]):
        q, k, v = linear(x, *(f"{layer}.{part}" for part in "qkv"))
        [h] = linear(graph.attend(q, graph.store_kv(k, v, config["heads"])), f"{layer}.o")
        x = add_and_normalise(x, h, f"{layer}.attention_norm")
        [h] = linear(x, f"{layer}.up")
        [h] = linear(graph.gelu(h), f"{layer}.down")
        x = add_and_normalise(x, h, f"{layer}.mlp_norm")
    if "pooler.weight" in graph.weights:
        x = graph.tanh(*linear(x, "pooler"))
    if "classifier.weight" in graph.weights:
        [x] = linear(x, "classifier")
    graph.hidden_state = x


def describe(checkpoint: Checkpoint) -> Description:
    tensors = {
        name.removeprefix("bert.")
        .removeprefix("roberta.")
        .replace(".gamma", ".weight")
        .replace(".beta", ".bias"): each
        for name, each in checkpoint.tensors.items()
    }
    source = Source(replace(checkpoint, tensors=tensors))
    for key, usual in {
        "hidden_act": "gelu",
        "position_embedding_type": "absolute",
        "is_decoder": False,
    }.items():
        if (found := source.setting("", key, usual)) != usual:
            raise source.unsupported(f"an encoder whose {key} is {found!r}")
    width, layers = (
        source.count("embedding_length", "hidden_size"),
        source.count("block_count", "num_hidden_layers"),
    )
    hidden = source.count("feed_forward_length", "intermediate_size")
    weights: dict[str, Weight] = {}

    def read(name: str, gguf: str, module: str, rows: int, *columns: int) -> None:
        for kind, shape in (("weight", (rows, *columns)), ("bias", (rows,))):
            weights[f"{name}.{kind}"] = Weight(source.tensor(f"{gguf}.{kind}", f"{module}.{kind}", *shape))

    embedding = source.tensor("token_embd.weight", "embeddings.word_embeddings.weight", None, width)
    weights["embedding"] = Weight(embedding, sensitive=True)
    context = _read_positions(source, weights, width)
    read("embedding_norm", "token_embd_norm", "embeddings.LayerNorm", width)
    shapes = {"up": (hidden, width), "down": (width, hidden)} | dict.fromkeys(_NORMS, (width,))
    for layer in range(min(layers, len(tensors))):
        for part, (gguf, module) in (_MATRICES | _NORMS).items():
            names = f"{layer}.{part}", f"blk.{layer}.{gguf}", f"encoder.layer.{layer}.{module}"
            read(*names, *shapes.get(part, (width, width)))

    roberta_head = source.has("", "classifier.out_proj.weight")
    classifier = "classifier.out_proj" if roberta_head else "classifier"
    scores = source.has("cls.output.weight", f"{classifier}.weight")
    if scores:
        pooler = "classifier.dense" if roberta_head else "pooler.dense"
        if source.is_gguf and not source.has("cls.weight", ""):
            raise source.error(
                "this cross-encoder lacks its pooler, which llama.cpp's converter drops; use its safetensors"
            )
        read("pooler", "cls", pooler, width, width)
        read("classifier", "cls.output", classifier, 1, width)
        for name in ("classifier.weight", "classifier.bias"):
            weights[name] = replace(whole_tiles(weights[name].tensor), unquantised=True)
    source.skip(*_UNUSED)
    source.finish()

    settings = Embedding("first") if scores else _embedding(source)
    config = {
        "context": min(context, settings.longest or context, MAX_BATCH),  # a text must fit in one step
        "vocabulary": embedding.shape[0],
        "width": width,
        "layers": layers,
        "heads": source.count("attention.head_count", "num_attention_heads"),
        "epsilon": source.number("attention.layer_norm_epsilon", "layer_norm_eps", 1e-12),
        "encoder": settings._asdict() | {"scores": scores},
    }
    return Description("bert", config, weights)


def _read_positions(source: Source, weights: dict[str, Weight], width: int) -> int:
    """Returns how many there are. RoBERTa's start after its padding token; GGUF's converter has cut those."""
    positions = source.tensor("position_embd.weight", "embeddings.position_embeddings.weight", None, width)
    first = source.count("", "pad_token_id", 1) + 1 if "roberta" in source.checkpoint.architecture else 0
    table = values(positions)[first:][:MAX_BATCH]
    weights["positions"] = Weight(vector(positions.name, table))
    names = "token_types.weight", "embeddings.token_type_embeddings.weight"
    single = source.is_gguf and source.has(*names) and len(source.checkpoint.tensors[names[0]].shape) == 1
    segments = source.tensor(*names, 1 if single else None, width)
    weights["segments"] = Weight(vector(segments.name, values(segments)))
    return len(table)


def _embedding(source: Source) -> Embedding:
    """GGUF doesn't say whether to normalise. llama.cpp's server does, so its users expect that."""
    if not source.is_gguf:
        return read_embedding(source.checkpoint.path)
    kind = source.setting("pooling_type", "", 0)
    if type(kind) is not int or kind not in _GGUF_POOLINGS:
        raise source.unsupported(f"the pooling_type {kind!r} without a classifier")
    return Embedding(_GGUF_POOLINGS[kind], normalised=True)
