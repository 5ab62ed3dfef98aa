"""Phi-3 and Phi-4: llama with fused matrices, a window, and a rope that may cover part of a head."""

from edge.formats.checkpoint import Checkpoint, Description
from edge.models import llama
from edge.models.reader import NAMES, Reader
from edge.models.source import Source

DEFAULTS = {"max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5}
_NAMES = NAMES | {"gate_up": ("ffn_up", "mlp.gate_up_proj")}

build = llama.build


def describe(checkpoint: Checkpoint) -> Description:
    # The first GGUF files store no window. The models of that time with a context of 4,096 all have this one.
    early = (
        {"phi3.attention.sliding_window": 2047}
        if checkpoint.metadata.get("phi3.context_length") == 4096
        else {}
    )
    reader = Reader(Source(checkpoint, DEFAULTS | early), _NAMES, partial_rope=True)
    reader.blocks()
    return reader.finish("phi3", windows=reader.windows())
