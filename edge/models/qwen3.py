"""Qwen3: llama with a norm on each head of the queries and keys."""

from edge.formats.checkpoint import Checkpoint, Description
from edge.models import llama, qwen2
from edge.models.reader import Reader
from edge.models.source import Source

DEFAULTS = qwen2.DEFAULTS | {"head_dim": 128}

build = llama.build


def describe(checkpoint: Checkpoint) -> Description:
    reader = Reader(Source(checkpoint, DEFAULTS), head_norms=True)
    reader.blocks()
    return reader.finish("qwen3", windows=qwen2.windows(reader))
