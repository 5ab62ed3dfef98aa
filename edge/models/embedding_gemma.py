"""EmbeddingGemma: Gemma 3's layers, attending both ways. A sliding window is centred on its token."""

from dataclasses import replace

from edge.formats.checkpoint import Checkpoint, Description
from edge.models import encoder, gemma3

_FLAG = "use_bidirectional_attention"


def recognises(checkpoint: Checkpoint) -> bool:
    return checkpoint.metadata.get(_FLAG) is True


def describe(checkpoint: Checkpoint) -> Description:
    as_causal = {_FLAG: False, "is_causal": True, f"{checkpoint.architecture}.attention.causal": True}
    description = encoder.describe_decoder(
        replace(checkpoint, metadata=checkpoint.metadata | as_causal), gemma3.describe, causal=False
    )
    # The file gives a window's whole width. The core counts the token and those on one side of it.
    windows = [width and width // 2 + 1 for width in description.config["windows"]]
    return replace(description, config=description.config | {"windows": windows})
