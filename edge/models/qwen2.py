"""Qwen2 and 2.5: llama with biases on the queries, keys and values."""

from edge.formats.checkpoint import Checkpoint, Description
from edge.models import llama
from edge.models.reader import Reader
from edge.models.source import Source

DEFAULTS = {
    "max_position_embeddings": 32_768,
    "max_window_layers": 28,
    "rms_norm_eps": 1e-6,
    "sliding_window": 4096,
}

build = llama.build


def describe(checkpoint: Checkpoint) -> Description:
    reader = Reader(Source(checkpoint, DEFAULTS))
    reader.blocks(qkv_bias=True)
    return reader.finish("qwen2", windows=windows(reader))


def windows(reader: Reader) -> list[int]:
    """Published configs name a window but switch it off. If it is on, the later layers slide."""
    source = reader.source
    if not source.flag("", "use_sliding_window", False):
        return [0] * reader.layers
    full = source.count("", "max_window_layers") if source.setting("", "max_window_layers") else 0
    return reader.windows([layer >= full for layer in range(reader.layers)])
