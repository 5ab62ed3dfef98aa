"""An encoder's tokenizer, and the control tokens that frame its texts."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import tokenizers

from edge.errors import ModelError
from edge.formats.text_spec import Frame, TextSpec
from edge.text.tokenizers.bpe import Bpe
from edge.text.tokenizers.control_tokens import Parts

_NOT_PLAIN = re.compile(r"[^\t\n\r -~]")
_PLAIN_WORDS = re.compile(r"[A-Za-z0-9]+|[!-~]")  # as BERT's rules cut text that is printable ASCII


class Framed(NamedTuple):
    """A text, or a pair of texts, between the control tokens that the model was trained with."""

    tokens: list[int]
    second_segment: int = 0  # how many of the last tokens are in it


class EncoderCodec:
    def __init__(self, spec: TextSpec) -> None:
        self._codec: Bpe | _LibraryCodec
        if spec.tables and spec.frame:
            self._codec, self._frame = Bpe(spec, spec.tables), spec.frame
        else:
            self._codec = _LibraryCodec(tokenizer := load(spec.tokenizer))
            self._frame = frame_of(tokenizer)

    def encode(self, parts: Parts) -> list[int]:
        return self._codec.encode(parts)

    def spell(self, token: int) -> bytes:
        return self._codec.spell(token)

    def framed(self, texts: Sequence[list[int]], longest: int | None = None) -> Framed:
        """With `longest`, the end of the longer text is cut until the whole has at most that many tokens."""
        frame, (first, second) = self._frame, [*texts, []][:2]
        between = frame.between if len(texts) > 1 else ()
        if longest is not None:
            room = max(0, longest - len(frame.before + between + frame.after))
            if len(first) > len(second):
                first = first[: room - len(second := second[: room // 2])]
            else:
                second = second[: room - len(first := first[: room // 2])]
        own = len(second) + len(frame.after) if len(texts) > 1 and frame.segments else 0
        return Framed([*frame.before, *first, *between, *second, *frame.after], own)


class _LibraryCodec:
    """The BERT family's, usually WordPiece or Unigram. The `tokenizers` library runs it."""

    def __init__(self, tokenizer: tokenizers.Tokenizer) -> None:
        self._tokenizer = tokenizer
        tokenizer.encode_special_tokens = True  # so "[SEP]" in a text stays text
        self._model, self._normalizer = tokenizer.model, tokenizer.normalizer
        self._berts_rules = (
            isinstance(self._model, tokenizers.models.WordPiece)
            and isinstance(self._normalizer, tokenizers.normalizers.BertNormalizer)
            and isinstance(tokenizer.pre_tokenizer, tokenizers.pre_tokenizers.BertPreTokenizer)
            and all(token.special for token in tokenizer.get_added_tokens_decoder().values())
        )

    def encode(self, parts: Parts) -> list[int]:
        tokens: list[int] = []
        for part in parts:
            tokens += self._encode_text(part) if isinstance(part, str) else [part.id]
        return tokens

    def spell(self, token: int) -> bytes:
        name = self._tokenizer.id_to_token(token) or ""
        if isinstance(self._model, tokenizers.models.WordPiece):
            name = name.removeprefix("##") if name.startswith("##") else f" {name}"
        return name.replace("▁", " ").encode()

    def _encode_text(self, text: str) -> list[int]:
        try:
            if self._berts_rules and not _NOT_PLAIN.search(text):
                return self._encode_plain(text)
            tokens: list[int] = self._tokenizer.encode(text, add_special_tokens=False).ids
        except Exception as error:  # such as a vocabulary without its unknown token
            raise ModelError(f"the model's tokenizer is malformed: {error}") from error
        return tokens

    def _encode_plain(self, text: str) -> list[int]:
        """The library spends most of its time on each character's offsets. This only looks up the words."""
        model, tokens = self._model, []
        longest, known = model.max_input_chars_per_word, model.token_to_id
        for word in _PLAIN_WORDS.findall(text.lower() if self._normalizer.lowercase else text):
            if len(word) > longest or (token := known(word)) is None:
                tokens += [piece.id for piece in model.tokenize(word)]
            else:
                tokens.append(token)
        return tokens


def load(tokenizer_json: str) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_str(tokenizer_json)
    except Exception as error:  # the library has no class of its own
        raise ModelError(f"its tokenizer is malformed: {error}") from error


def frame_of(tokenizer: tokenizers.Tokenizer) -> Frame:
    """What its post-processor puts around a text and a pair, found by trying it on texts of one token."""
    mark = 2**31  # no real token's id
    probe = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": mark}, "a"))
    if tokenizer.post_processor:
        probe.post_processor = tokenizer.post_processor
    try:
        single, pair = probe.encode("a").ids, probe.encode("a", "a")
        at, (first, second) = single.index(mark), [at for at, token in enumerate(pair.ids) if token == mark]
    except ValueError as error:
        raise ModelError("its tokenizer is malformed: the post-processor drops or repeats a text") from error
    between = tuple(pair.ids[first + 1 : second])
    return Frame(tuple(single[:at]), tuple(single[at + 1 :]), between, pair.type_ids[second] > 0)
