"""SmolVLM's language model, which is a Llama. Its tower is in vision/smolvlm.py."""

from dataclasses import replace

from edge.formats.checkpoint import Checkpoint, Description
from edge.models import llama
from edge.models.source import Source, language_model


def describe(checkpoint: Checkpoint) -> Description:
    source = Source(checkpoint)
    if (kind := source.setting("", "text_config.model_type", "llama")) != "llama":
        raise source.unsupported(f"a SmolVLM whose language model is a {kind}")
    text = language_model(checkpoint, "vision_model", "connector")
    tensors = {name.replace("text_model.", ""): tensor for name, tensor in text.tensors.items()}
    return llama.describe(replace(text, tensors=tensors))
