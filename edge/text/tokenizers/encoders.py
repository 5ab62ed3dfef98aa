"""An encoder's tokenizer, WordPiece or Unigram. The `tokenizers` library runs all of it."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import tokenizers

from edge.errors import ModelError, UnsupportedError
from edge.formats.text_spec import Control, TextSpec
from edge.text.tokenizers.control_tokens import Parts

_CONTROL = 3  # in GGUF's tokenizer.ggml.token_type
_LONGEST_WORD = 100  # characters; WordPiece takes a longer one as unknown


class Framed(NamedTuple):
    """A text, or a pair of texts, between the control tokens that the model was trained with."""

    tokens: list[int]
    segments: list[int]  # for each token, which of the texts it belongs to


class EncoderCodec:
    def __init__(self, spec: TextSpec) -> None:
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(spec.tokenizer)
        except Exception as error:  # the library has no class of its own
            raise ModelError(f"its tokenizer is malformed: {error}") from error
        self._tokenizer.encode_special_tokens = True  # so "[SEP]" in a text stays text

    def encode(self, parts: Parts) -> list[int]:
        tokens: list[int] = []
        for part in parts:
            tokens += (
                self._tokenizer.encode(part, add_special_tokens=False).ids
                if isinstance(part, str)
                else [part.id]
            )
        return tokens

    def spell(self, token: int) -> bytes:
        name = self._tokenizer.id_to_token(token) or ""
        if isinstance(self._tokenizer.model, tokenizers.models.WordPiece):
            name = name.removeprefix("##") if name.startswith("##") else f" {name}"
        return name.replace("▁", " ").encode()

    def framed(self, texts: Sequence[str], longest: int | None = None) -> Framed:
        """With `longest`, the end of the longer text is cut until the whole has at most that many tokens."""
        parts = [self._tokenizer.encode(text, add_special_tokens=False) for text in texts]
        if longest is not None:
            room = max(0, longest - self._tokenizer.num_special_tokens_to_add(len(parts) > 1))
            short, long = min(parts, key=len), max(reversed(parts), key=len)
            if len(parts) > 1:
                short.truncate(room // 2)
            long.truncate(room - len(short) * (len(parts) > 1))
        whole = self._tokenizer.post_process(parts[0], parts[1] if len(parts) > 1 else None)
        return Framed(whole.ids, whole.type_ids)


def encoder_spec(tokenizer: dict[str, Any]) -> TextSpec:
    """`tokenizer` is in the form of tokenizer.json."""
    added = tokenizer.get("added_tokens", [])
    return TextSpec(
        tokenizer=json.dumps(tokenizer | {"truncation": None, "padding": None}, separators=(",", ":")),
        tables=None,
        alphabet="encoder",
        space_prefix=True,
        longest_token=_LONGEST_WORD,
        template=None,
        named_tokens={},
        bos_id=None,
        eos_id=None,
        add_bos=False,
        end_ids=(),
        controls=tuple(Control(token["id"], token["content"]) for token in added if token["special"]),
    )


def from_gguf(metadata: dict[str, Any]) -> TextSpec:
    """GGUF marks the start of a word with "▁", where WordPiece marks the rest of one with "##"."""
    keys = {key.removeprefix("tokenizer.ggml."): value for key, value in metadata.items()}
    if keys["model"] != "bert":
        raise UnsupportedError(
            f"Edge reads an encoder's tokenizer of type {keys['model']!r} only from safetensors"
        )
    controls = [token for token, kind in enumerate(keys["token_type"]) if kind == _CONTROL]
    names = [
        name if token in controls else name[1:] if name.startswith("▁") else f"##{name}"
        for token, name in enumerate(keys["tokens"])
    ]
    vocabulary = {name: token for token, name in enumerate(names)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    lowercase = keys.get("normalizer.lowercase", True)
    tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(
        lowercase=lowercase, strip_accents=keys.get("normalizer.strip_accents", lowercase)
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    marks = [(name, vocabulary[name]) for name in ("[SEP]", "[CLS]")]
    tokenizer.post_processor = tokenizers.processors.BertProcessing(*marks)
    tokenizer.add_special_tokens([names[token] for token in controls])
    return encoder_spec(json.loads(tokenizer.to_str()))
