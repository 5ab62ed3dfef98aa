"""Qwen3: llama with a norm on each head of the queries and keys, and perhaps experts."""

from edge.formats.checkpoint import Checkpoint, Description
from edge.models import llama, qwen2
from edge.models.experts import Experts
from edge.models.reader import EXPERTS, Reader
from edge.models.source import Source

DEFAULTS = qwen2.DEFAULTS | {"head_dim": 128}

build = llama.build


def describe(checkpoint: Checkpoint) -> Description:
    if "moe" in checkpoint.architecture:
        return _describe_mixture(Source(checkpoint, qwen2.DEFAULTS))
    reader = Reader(Source(checkpoint, DEFAULTS), head_norms=True)
    reader.blocks()
    return reader.finish("qwen3", windows=qwen2.windows(reader))


def _describe_mixture(source: Source) -> Description:
    reader = Reader(source, head_norms=True, features=[EXPERTS])
    hidden = source.uniform("expert_feed_forward_length", "moe_intermediate_size")
    # GGUF leaves the setting out. Every published model normalises.
    normalised = source.flag("expert_weights_norm", "norm_topk_prob", source.is_gguf)
    experts = Experts(reader, hidden, "SOFTMAX_OF_CHOSEN" if normalised else "SOFTMAX")
    for layer in range(reader.layers):
        reader.attention(layer)
        if reader.has(layer, "gate"):
            reader.mlp(layer)
        else:
            reader.norm(layer, "mlp_norm")
            experts.read(layer)
    reader.balance_head_norms()
    windows = reader.windows() if source.flag("", "use_sliding_window", False) else [0] * reader.layers
    return reader.finish("qwen3", windows=windows, experts=experts.config())
