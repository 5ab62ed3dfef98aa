"""Text to tokens and back."""

import re
from collections.abc import Iterable
from functools import cached_property

from edge.formats.text_spec import Control, TextSpec
from edge.text.tokenizers.bpe import Bpe
from edge.text.tokenizers.control_tokens import Controls, Parts
from edge.text.tokenizers.encoders import EncoderCodec
from edge.text.tokenizers.trie import Trie

_TAG = re.compile(r"</?\w+>|\[/?[A-Z_]+\]")
# A model knows these even if its template doesn't write them.
_USUAL_TAGS = "<think> </think> <tool_call> </tool_call> <tool_response> </tool_response>"


Codec = Bpe | Trie | EncoderCodec


def _codec_for(spec: TextSpec) -> Codec:
    if spec.frame or spec.alphabet == "encoder":
        return EncoderCodec(spec)
    return Bpe(spec, spec.tables) if spec.tables else Trie(spec)


class Tokenizer:
    """Any thread may call it."""

    def __init__(self, spec: TextSpec) -> None:
        self.spec = spec
        self.controls = Controls(spec.controls)
        self.codec = _codec_for(spec)

    def encode(self, text: str, special: bool = False) -> list[int]:
        return self.encode_parts(self.controls.split(text) if special else [text])

    def encode_parts(self, parts: Parts) -> list[int]:
        return self.codec.encode(parts)

    def encode_chat(self, parts: Parts) -> list[int]:
        """As `encode_parts`, for parts from `markup.split`. A marker's spelling in their text stays text."""
        if any(marker in part for part in parts if isinstance(part, str) for marker in self.markers):
            return self._encode_with_markers_as_text(parts)
        joined: list[list[str] | Control] = [[]]
        for part in parts:
            if isinstance(part, Control) and part.id in self.controls.ids:
                joined += (part, [])
            elif isinstance(run := joined[-1], list):
                run.append(part if isinstance(part, str) else part.spelling)
        return self.encode_parts([each if isinstance(each, Control) else "".join(each) for each in joined])

    @cached_property
    def markers(self) -> frozenset[str]:
        """The tags, such as "</think>", that give a chat its structure but are ordinary tokens.

        GGUF types them USER_DEFINED. Unlike a control token, any text that spells one is encoded to it.
        """
        return frozenset(each.spelling for each in self._marker_tokens)

    @cached_property
    def markup(self) -> Controls:
        """The control tokens and the markers."""
        return Controls([*self.spec.controls, *self._marker_tokens]) if self.markers else self.controls

    @cached_property
    def _marker_tokens(self) -> list[Control]:
        return [
            Control(token, tag)
            for tag in sorted({*_TAG.findall(f"{self.spec.template or ''} {_USUAL_TAGS}")})
            for token in self.encode(tag)
            if self.token_bytes(token) == tag.encode() and token not in self.controls.ids
        ]

    def _encode_with_markers_as_text(self, parts: Parts) -> list[int]:
        return self._markers_as_controls.encode(parts)

    @cached_property
    def _markers_as_controls(self) -> Codec:
        """Few chats need it, so it is built for the first that does."""
        tables = self.spec.tables
        return Bpe(self.spec, tables, self._marker_tokens) if tables else self.codec

    def decode(self, tokens: Iterable[int]) -> str:
        """Control tokens are spelled out."""
        text = b"".join(map(self.token_bytes, tokens)).decode(errors="replace")
        return text.removeprefix(" ") if self.spec.space_prefix else text

    def token_bytes(self, token: int) -> bytes:
        return self.codec.spell(token)
