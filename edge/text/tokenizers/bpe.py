"""Byte-level BPE and SentencePiece: `tokenizers` cuts text into symbols, and the core merges them."""

import os
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import tokenizers

from edge.errors import ModelError
from edge.formats.text_spec import BpeTables, Control, TextSpec
from edge.text.tokenizers.control_tokens import Parts
from edge.text.tokenizers.merge_table import WORD_END, merged


class Bpe:
    def __init__(self, spec: TextSpec, tables: BpeTables, more_controls: Sequence[Control] = ()) -> None:
        """`more_controls` are added tokens to treat as control tokens, so that text never gives them."""
        self._tables = tables
        self._symbols = np.frombuffer(tables.symbols, np.uint32)
        self._text_starts = memoryview(tables.text_starts).cast("I")
        self._spaced_controls = spec.spaced_controls
        try:
            self._inner = tokenizers.Tokenizer.from_str(spec.tokenizer)
        except Exception as error:  # the package raises nothing narrower
            raise ModelError(f"its tokenizer is malformed ({error})") from error

        # The inner tokenizer treats a control token's spelling as plain text. A real control token is passed
        # to it as a random word instead. Encoding the stretches between controls one by one would be wrong:
        # SentencePiece treats the start of a text specially, and some controls swallow white space.
        self._inner.encode_special_tokens = True
        if more_controls:
            added = {token.content for token in self._inner.get_added_tokens_decoder().values()}
            self._inner.add_special_tokens(
                [each.spelling for each in more_controls if each.spelling in added]
            )
        self._words = {(c.lstrip, c.rstrip): "" for c in (*spec.controls, *more_controls)}
        for lstrip, rstrip in self._words:
            word = self._words[lstrip, rstrip] = f"\uffff{os.urandom(16).hex()}"
            token = tokenizers.AddedToken(word, lstrip=lstrip, rstrip=rstrip, normalized=False)
            self._inner.add_tokens([token])

    def encode(self, parts: Parts) -> list[int]:
        if self._spaced_controls:
            parts = parts[:1] + [
                part.removeprefix(" ") if isinstance(part, str) and not isinstance(before, str) else part
                for before, part in pairwise(parts)
            ]
        text = "".join(p if isinstance(p, str) else self._words[p.lstrip, p.rstrip] for p in parts)
        encoding = self._inner.encode(text, add_special_tokens=False)
        symbols = np.array(encoding.ids, np.intp)
        tokens = self._symbols.take(symbols, mode="clip")
        # The random words were added last, so their ids follow those of the symbols.
        tokens[symbols >= len(self._symbols)] = [part.id for part in parts if not isinstance(part, str)]
        words = np.insert(tokens, np.flatnonzero(np.diff(np.array(encoding.word_ids))) + 1, WORD_END)
        result: list[int] = merged(self._tables, words).tolist()
        return result

    def spell(self, token: int) -> bytes:
        if token + 1 >= len(self._text_starts):  # a row that only pads the model's output matrix
            return b""
        return self._tables.texts[self._text_starts[token] : self._text_starts[token + 1]]
