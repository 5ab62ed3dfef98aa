"""RWKV's tokenizers and its turn format."""

from edge.errors import SettingsError
from edge.text import trie
from edge.text.spec import TextSpec


def for_bin(size: int, tokenizer: str | None) -> TextSpec:
    if size != 256 and tokenizer != "bytes":
        raise SettingsError(f"no usual tokenizer has {size} tokens; name one with `tokenizer`")
    names = trie.stored([bytes([byte]) for byte in range(256)])
    return TextSpec(names, "trie", False, 1, None, {}, None, 0, False, (0,), ())
