"""What text encoders share: the settings that make one vector of their states, and their Dense modules.

A Dense module follows the pooling. Edge runs it on every token's state instead, which gives the same result
if it is linear, or if the pooling takes a single token.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import msgspec

from edge.errors import ModelError
from edge.formats.checkpoint import Checkpoint, Description, Weight
from edge.formats.sentence_transformers import Embedding, read_dense, read_embedding
from edge.models.graph import Graph, Value
from edge.models.source import Source

GGUF_POOLINGS = {1: "mean", 2: "first", 3: "last"}  # by pooling_type
_GGUF_DENSE = ("dense_2.weight", "dense_3.weight")
_HEADS = ("lm_head.weight", "output.weight")


class EncoderSettings(msgspec.Struct, frozen=True):
    """A packed config's "encoder"."""

    pooling: Literal["mean", "first", "last"]
    normalised: bool
    prefixes: dict[str, str]
    default_prefix: str | None
    scores: bool  # it is a cross-encoder
    causal: bool = False  # a token attends only to earlier ones
    dense: tuple[bool, ...] = ()  # for each Dense module, whether it ends in tanh


def settings_of(config: dict[str, Any]) -> EncoderSettings:
    try:
        return msgspec.convert(config.get("encoder"), EncoderSettings)
    except msgspec.ValidationError as error:
        raise ModelError(
            f"the encoder's packed file is damaged ({error}); `edge remove` the model"
        ) from error


def linear(graph: Graph, x: Value, *names: str) -> list[Value]:
    """Biases are added after all the products, so that the core can run those as one stage."""
    results = [graph.matmul(x, f"{name}.weight") for name in names]
    for name, result in zip(names, results, strict=True):
        if f"{name}.bias" in graph.weights:
            graph.add(result, graph.vector(f"{name}.bias"))
    return results


def finish(graph: Graph, config: dict[str, Any], x: Value) -> None:
    for number, tanh in enumerate(settings_of(config).dense):
        [x] = linear(graph, x, f"dense.{number}")
        x = graph.tanh(x) if tanh else x
    graph.hidden_state = x


def describe(
    source: Source, body: Description, width: int, *, scores: bool = False, causal: bool = False
) -> Description:
    """`body` is the transformer. A cross-encoder, which `scores`, has its own head."""
    settings, weights = Embedding("first") if scores else _embedding(source), dict(body.weights)
    modules = [] if scores else _dense_modules(source)
    for number, (module, tanh) in enumerate(modules):
        if tanh and settings.pooling == "mean":
            raise source.unsupported("a Dense module with an activation after mean pooling")
        matrix = module.tensor(_GGUF_DENSE[number], "linear.weight", None, width)
        weights[f"dense.{number}.weight"], width = Weight(matrix, sensitive=True), matrix.shape[0]
        if module.has("", "linear.bias"):
            weights[f"dense.{number}.bias"] = Weight(module.tensor("", "linear.bias", width))
    own = {"scores": scores, "causal": causal, "dense": [tanh for _, tanh in modules]}
    context = min(body.config["context"], settings.longest or body.config["context"])
    config = body.config | {"context": context, "encoder": settings._asdict() | own}
    return Description(body.architecture, config, weights)


def describe_decoder(
    checkpoint: Checkpoint, describe_body: Callable[[Checkpoint], Description], *, causal: bool
) -> Description:
    """An encoder that is a language model without its output head."""
    saved_bare = checkpoint.format == "safetensors"  # its names may lack the prefix that a head brings
    tensors = {
        f"model.{name.removeprefix('model.')}" if saved_bare else name: tensor
        for name, tensor in checkpoint.tensors.items()
        if name not in (*_HEADS, *_GGUF_DENSE)
    }
    metadata = checkpoint.metadata | {"tie_word_embeddings": True}
    body = describe_body(replace(checkpoint, metadata=metadata, tensors=tensors))
    return describe(Source(checkpoint), body, body.weights["embedding"].shape[1], causal=causal)


def _embedding(source: Source) -> Embedding:
    """GGUF doesn't say whether to normalise. llama.cpp's server does, so its users expect that."""
    if not source.is_gguf:
        return read_embedding(source.checkpoint.path)
    kind = source.setting("pooling_type", "") or 1
    if type(kind) is not int or kind not in GGUF_POOLINGS:
        raise source.unsupported(f"the pooling_type {kind!r} without a classifier")
    return Embedding(GGUF_POOLINGS[kind], normalised=True)


def _dense_modules(source: Source) -> list[tuple[Source, bool]]:
    """Where each one's tensors are, and whether it ends in tanh."""
    if source.is_gguf:
        return [(source, False) for name in _GGUF_DENSE if source.has(name, "")]
    return [(Source(module), tanh) for module, tanh in read_dense(source.checkpoint.path)]
