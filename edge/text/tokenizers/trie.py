"""RWKV's tokenizer: at each point of a text's bytes, the longest token that fits."""

from collections.abc import Sequence

import msgspec

from edge.errors import RequestError
from edge.formats.text_spec import TextSpec
from edge.text.tokenizers.control_tokens import Parts


def stored(tokens: Sequence[bytes]) -> str:
    """Tokens as a `TextSpec` holds them. A name is the token's bytes as Latin-1; an unused id's is empty."""
    return msgspec.json.encode([token.decode("latin-1") for token in tokens]).decode()


class Trie:
    """Uses two dicts and no real trie, whose nodes would take a board seconds to build at each start."""

    def __init__(self, spec: TextSpec) -> None:
        self._names = msgspec.json.decode(spec.tokenizer, type=list[str])
        controls = {control.id for control in spec.controls}
        self._ids = {name: token for token, name in enumerate(self._names) if token not in controls}
        # The length of the longest token that starts with each pair of bytes.
        self._longest = {name[:2]: len(name) for name in sorted(self._ids, key=len)}

    def encode(self, parts: Parts) -> list[int]:
        tokens = []
        for part in parts:
            tokens += self._match(part.encode().decode("latin-1")) if isinstance(part, str) else [part.id]
        return tokens

    def spell(self, token: int) -> bytes:
        return self._names[token].encode("latin-1") if token < len(self._names) else b""

    def _match(self, text: str) -> list[int]:
        tokens = []
        at = 0
        while at < len(text):
            name = text[at : at + self._longest.get(text[at : at + 2], 1)]
            while len(name) > 1 and name not in self._ids:
                name = name[:-1]
            if name not in self._ids:
                raise RequestError(f"this model's vocabulary has no token for the byte {ord(name):#04x}")
            tokens.append(self._ids[name])
            at += len(name)
        return tokens
