"""Byte-level BPE and SentencePiece, both run by the `tokenizers` package."""

import os
from itertools import pairwise

import tokenizers

from edge.errors import ModelError
from edge.formats.text_spec import TextSpec
from edge.text.tokenizers.control_tokens import Parts

# Byte-level vocabularies write a visible Latin-1 byte as itself, and the others as U+0100 onwards.
_INVISIBLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_TO_LATIN1 = {0x100 + index: byte for index, byte in enumerate(_INVISIBLE)}


class Bpe:
    def __init__(self, spec: TextSpec) -> None:
        self._byte_level = spec.alphabet == "bytes"
        self._spaced_controls = spec.spaced_controls
        try:
            self._inner = tokenizers.Tokenizer.from_str(spec.tokenizer)
        except Exception as error:  # the package raises nothing narrower
            raise ModelError(f"its tokenizer is malformed ({error})") from error
        self._added = {i: token.content for i, token in self._inner.get_added_tokens_decoder().items()}

        # The inner tokenizer treats a control token's spelling as plain text. A real control token is passed
        # to it as a random word instead. Encoding the stretches between controls one by one would be wrong:
        # SentencePiece treats the start of a text specially, and some controls swallow white space.
        self._inner.encode_special_tokens = True
        self._words = {(c.lstrip, c.rstrip): "" for c in spec.controls}
        for lstrip, rstrip in self._words:
            word = self._words[lstrip, rstrip] = f"\uffff{os.urandom(16).hex()}"
            token = tokenizers.AddedToken(word, lstrip=lstrip, rstrip=rstrip, normalized=False)
            self._inner.add_tokens([token])
        self._word_ids = {self._inner.token_to_id(word) for word in self._words.values()}

    def encode(self, parts: Parts) -> list[int]:
        if self._spaced_controls:
            parts = parts[:1] + [
                part.removeprefix(" ") if isinstance(part, str) and not isinstance(before, str) else part
                for before, part in pairwise(parts)
            ]
        text = "".join(p if isinstance(p, str) else self._words[p.lstrip, p.rstrip] for p in parts)
        controls = (part.id for part in parts if not isinstance(part, str))
        tokens = self._inner.encode(text, add_special_tokens=False).ids
        return [next(controls) if token in self._word_ids else token for token in tokens]

    def spell(self, token: int) -> bytes:
        name: str | None = self._inner.id_to_token(token)
        if name is None or token in self._word_ids:  # a row that only pads the model's output matrix
            return b""
        if self._byte_level:
            if token in self._added:
                return self._added[token].encode()
            return name.translate(_TO_LATIN1).encode("latin-1", errors="replace")
        if len(name) == 6 and name.startswith("<0x"):
            return bytes.fromhex(name[3:5])
        return name.replace("▁", " ").encode()
