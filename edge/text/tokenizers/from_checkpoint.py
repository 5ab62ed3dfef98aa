"""Reads a checkpoint's tokenizer and chat template, whatever its format."""

from edge.errors import ModelError, SettingsError
from edge.formats.checkpoint import Checkpoint
from edge.formats.text_spec import TextSpec
from edge.text.tokenizers import encoders, from_gguf, from_huggingface, from_rwkv
from edge.text.tokenizers.tokenizer import Tokenizer


def text_spec(checkpoint: Checkpoint, tokenizer: str | None = None, encoder: bool = False) -> TextSpec:
    """`tokenizer` is for rwkv.cpp's files, which hold none: "world", "20b", "bytes" or a file's path."""
    try:
        if checkpoint.format == "rwkv":
            spec = from_rwkv.for_bin(checkpoint.architecture, checkpoint.metadata["vocabulary"], tokenizer)
        elif tokenizer is not None:
            raise SettingsError("it has its own tokenizer; `tokenizer` is only for rwkv.cpp's .bin files")
        elif encoder and checkpoint.format == "gguf":
            spec = encoders.from_gguf(checkpoint.metadata)
        elif encoder:
            spec = encoders.encoder_spec(from_huggingface.tokenizer_json(checkpoint.path))
        elif checkpoint.format == "gguf":
            spec = from_gguf.read(checkpoint.architecture, checkpoint.metadata)
        else:
            spec = from_huggingface.read(checkpoint.path, checkpoint.metadata)
        Tokenizer(spec)  # a tokenizer that can't be loaded must not reach the cache
    except (ModelError, SettingsError) as error:
        raise type(error)(f"{checkpoint.path}: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(f"{checkpoint.path}: its tokenizer is malformed ({error!r})") from error
    return spec
