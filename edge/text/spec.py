"""All that a model needs to turn text into tokens and back. Worked out once, and kept in the packed cache."""

from typing import TYPE_CHECKING, Literal

import msgspec

from edge.errors import ModelError, SettingsError

if TYPE_CHECKING:
    from edge.formats.checkpoint import Checkpoint


class Control(msgspec.Struct, frozen=True, array_like=True):
    """A token that gives a prompt its structure. Plain text never becomes one, and replies don't print it."""

    id: int
    spelling: str
    lstrip: bool = False  # it swallows the white space before it
    rstrip: bool = False  # and after it


class TextSpec(msgspec.Struct, frozen=True):
    tokenizer: str  # JSON, as the `tokenizers` package reads it; for a trie, a list of every token's name
    alphabet: Literal["bytes", "sentencepiece", "trie"]  # how a token's name spells its bytes
    space_prefix: bool  # encoding puts a space before the text, which decoding takes off
    longest_token: int  # in characters
    template: str | None
    named_tokens: dict[str, str]  # spellings by the template's names for them: "bos_token", "eos_token", ...
    bos_id: int | None
    eos_id: int | None
    add_bos: bool
    end_ids: tuple[int, ...]  # every token that ends a reply
    controls: tuple[Control, ...]
    chat_stops: tuple[str, ...] = ()  # text that ends a chat's reply, where no token marks the end of a turn
    spaced_controls: bool = False  # a space after a control is the one that encoding puts there anyway


def text_spec(checkpoint: "Checkpoint", tokenizer: str | None = None) -> TextSpec:
    """`tokenizer` is for rwkv.cpp's files, which hold none: "world", "20b", "bytes" or a file's path."""
    # Imported here because a warm start needs only the structs above.
    from edge.text import folder, gguf, rwkv
    from edge.text.tokenizer import Tokenizer

    try:
        if checkpoint.format == "rwkv":
            spec = rwkv.for_bin(checkpoint.architecture, checkpoint.metadata["vocabulary"], tokenizer)
        elif tokenizer is not None:
            raise SettingsError("it has its own tokenizer; `tokenizer` is only for rwkv.cpp's .bin files")
        elif checkpoint.format == "gguf":
            spec = gguf.read(checkpoint.architecture, checkpoint.metadata)
        else:
            spec = folder.read(checkpoint.path, checkpoint.metadata)
        Tokenizer(spec)  # a tokenizer that can't be loaded must not reach the cache
    except (ModelError, SettingsError) as error:
        raise type(error)(f"{checkpoint.path}: {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(f"{checkpoint.path}: its tokenizer is malformed ({error!r})") from error
    return spec
