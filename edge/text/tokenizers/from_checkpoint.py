"""Reads a checkpoint's tokenizer and chat template, whatever its format."""

from edge.errors import ModelError, SettingsError
from edge.formats.checkpoint import Checkpoint
from edge.formats.text_spec import TextSpec
from edge.text.tokenizers import encoder_specs, from_gguf, from_huggingface, from_rwkv
from edge.text.tokenizers.tokenizer import Tokenizer


def text_spec(checkpoint: Checkpoint, tokenizer: str | None = None, encoder: bool = False) -> TextSpec:
    """`tokenizer` is for rwkv.cpp's files, which hold none: "world", "20b", "bytes" or a file's path."""
    try:
        if checkpoint.format == "rwkv":
            spec = from_rwkv.for_bin(checkpoint.architecture, checkpoint.metadata["vocabulary"], tokenizer)
        elif tokenizer is not None:
            raise SettingsError("it has its own tokenizer; `tokenizer` is only for rwkv.cpp's .bin files")
        elif checkpoint.format == "gguf":
            spec = _from_gguf(checkpoint, encoder)
        else:
            spec = _from_folder(checkpoint, encoder)
        Tokenizer(spec)  # a tokenizer that can't be loaded must not reach the cache
    except (ModelError, SettingsError) as error:
        raise type(error)(f"{checkpoint.path}: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(f"{checkpoint.path}: its tokenizer is malformed ({error!r})") from error
    return spec


def _from_gguf(checkpoint: Checkpoint, encoder: bool) -> TextSpec:
    metadata = checkpoint.metadata
    if "bert" in checkpoint.architecture and metadata.get("tokenizer.ggml.model") in encoder_specs.GGUF_KINDS:
        return encoder_specs.from_gguf(metadata)
    spec = from_gguf.read(checkpoint.architecture, metadata)
    return encoder_specs.framed(spec, encoder_specs.gguf_frame(metadata, spec)) if encoder else spec


def _from_folder(checkpoint: Checkpoint, encoder: bool) -> TextSpec:
    if "bert" in checkpoint.architecture:
        return encoder_specs.from_json(from_huggingface.tokenizer_json(checkpoint.path))
    spec = from_huggingface.read(checkpoint.path, checkpoint.metadata)
    if not encoder:
        return spec
    processor = from_huggingface.tokenizer_json(checkpoint.path).get("post_processor")
    return encoder_specs.framed(spec, encoder_specs.json_frame(processor))
