"""Qwen3-Embedding: Qwen3 as it is. A text's vector is the state of the end token that follows it."""

from edge.formats.checkpoint import Checkpoint, Description
from edge.formats.sentence_transformers import pools
from edge.models import encoder, qwen3


def recognises(checkpoint: Checkpoint) -> bool:
    """Only its pooling tells it from a chat model."""
    if checkpoint.format == "gguf":
        return checkpoint.metadata.get("qwen3.pooling_type") in tuple(encoder.GGUF_POOLINGS)
    return pools(checkpoint.path)


def describe(checkpoint: Checkpoint) -> Description:
    return encoder.describe_decoder(checkpoint, qwen3.describe, causal=True)
