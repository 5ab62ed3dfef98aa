"""Mistral: llama with a sliding window. Its GGUF files call it "llama"."""

from edge.formats.checkpoint import Checkpoint, Description
from edge.models import llama
from edge.models.reader import Reader
from edge.models.source import Source

DEFAULTS = {
    "max_position_embeddings": 131_072,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-6,
    "sliding_window": 4096,
}

build = llama.build


def describe(checkpoint: Checkpoint) -> Description:
    reader = Reader(Source(checkpoint, DEFAULTS), interleaved=True)
    reader.blocks()
    return reader.finish("mistral", windows=reader.windows())
