"""Text to tokens and back."""

from collections.abc import Iterable

from edge.formats.text_spec import TextSpec
from edge.text.tokenizers.bpe import Bpe
from edge.text.tokenizers.control_tokens import Controls, Parts
from edge.text.tokenizers.trie import Trie


class Tokenizer:
    """Any thread may call it."""

    def __init__(self, spec: TextSpec) -> None:
        self.spec = spec
        self.controls = Controls(spec.controls)
        self._codec = Bpe(spec, spec.tables) if spec.tables else Trie(spec)

    def encode(self, text: str, special: bool = False) -> list[int]:
        return self.encode_parts(self.controls.split(text) if special else [text])

    def encode_parts(self, parts: Parts) -> list[int]:
        return self._codec.encode(parts)

    def decode(self, tokens: Iterable[int]) -> str:
        """Control tokens are spelled out."""
        text = b"".join(map(self.token_bytes, tokens)).decode(errors="replace")
        return text.removeprefix(" ") if self.spec.space_prefix else text

    def token_bytes(self, token: int) -> bytes:
        return self._codec.spell(token)
