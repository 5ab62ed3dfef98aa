"""Tokenises with the vocabulary that llama.cpp has loaded. Needs the extra `llamacpp`."""

import ctypes
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import pairwise

import llama_cpp as llama

from edge.errors import ModelError
from edge.formats.text_spec import Control, TextSpec
from edge.text.tokenizers.build_spec import MARKER
from edge.text.tokenizers.control_tokens import Controls, Parts
from edge.text.tokenizers.tokenizer import Tokenizer

Lender = Callable[[], AbstractContextManager[int]]  # lends a llama_vocab pointer for the length of a block

# For a model that ships no template: a transcript, which a base model tends to continue in kind.
_TRANSCRIPT = (
    "{% for message in messages %}{{ message.role | capitalize }}: {{ message.content }}\n\n{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
_TRANSCRIPT_STOPS = tuple(f"\n{gap}{role}:" for gap in ("\n", "") for role in ("User", "System", "Assistant"))

_SPACE = " \t\n\v\f\r"  # C's isspace
# llama.cpp splits some vocabularies' words with std::regex, which overflows the stack on a very long one.
_LONG_RUN = re.compile(r"(?<!\S)\S{2048,}|(?<!\s)\s{2048,}")
_RUN_STEP = 2048


class LlamaCppTokenizer(Tokenizer):
    def __init__(self, spec: TextSpec, lend: Lender) -> None:
        self.spec = spec
        self.controls = Controls(spec.controls)
        self._lend = lend

    def encode_parts(self, parts: Parts) -> list[int]:
        return self._encode(parts, self.controls.ids)

    def _encode_with_markers_as_text(self, parts: Parts) -> list[int]:
        return self._encode(parts, self.markup.ids)

    def _encode(self, parts: Parts, reserved: frozenset[int]) -> list[int]:
        """No text gives one of the `reserved` tokens."""
        # llama.cpp itself encodes the stretches between control tokens one by one.
        tokens: list[int] = []
        for before, part, after in zip(["", *parts], parts, [*parts[1:], ""], strict=False):
            if isinstance(part, Control):
                tokens.append(part.id)
                continue
            if isinstance(before, Control) and before.rstrip:
                part = part.lstrip(_SPACE)
            if isinstance(after, Control) and after.lstrip:
                part = part.rstrip(_SPACE)
            with self._lend() as vocabulary:
                tokens += self._encode_text(vocabulary, part, reserved)
        return tokens

    def token_bytes(self, token: int) -> bytes:
        with self._lend() as vocabulary:
            return _spell(vocabulary, token)

    def _encode_text(self, vocabulary: int, text: str, reserved: frozenset[int]) -> list[int]:
        runs = () if self.spec.space_prefix else _LONG_RUN.finditer(text)
        cuts = [cut for run in runs for cut in range(run.start() + _RUN_STEP, run.end(), _RUN_STEP)]
        tokens = []
        for start, end in pairwise([0, *cuts, len(text)]):
            for token in _tokenize(vocabulary, text[start:end]):
                # Merges can build a control token, and llama.cpp always matches those marked user-defined.
                forged = token in reserved and not _has(vocabulary, token, "UNKNOWN")
                tokens += self._letter_by_letter(vocabulary, token) if forged else [token]
        return tokens

    def _letter_by_letter(self, vocabulary: int, control: int) -> list[int]:
        lead = "\n" if self.spec.space_prefix else ""  # absorbs the space that each call puts first
        skip = len(_tokenize(vocabulary, lead))
        letters = _spell(vocabulary, control).decode(errors="ignore")
        tokens = [token for letter in letters for token in _tokenize(vocabulary, lead + letter)[skip:]]
        return [token for token in tokens if token not in self.controls.ids]


def read_spec(lend: Lender, template: bytes | None) -> TextSpec:
    """Slow, since it visits every token, so the caller should keep the result."""
    with lend() as vocabulary:
        if llama.llama_vocab_type(vocabulary) == llama.LLAMA_VOCAB_TYPE_NONE:
            raise ModelError("it has no tokenizer")
        tokens = range(llama.llama_vocab_n_tokens(vocabulary))
        names = [_spell(vocabulary, token).decode(errors="replace") for token in tokens]
        controls = tuple(
            Control(token, name, _has(vocabulary, token, "LSTRIP"), _has(vocabulary, token, "RSTRIP"))
            for token, name in enumerate(names)
            if (name and _has(vocabulary, token, "CONTROL", "UNKNOWN"))
            or (MARKER.fullmatch(name) and _has(vocabulary, token, "USER_DEFINED"))
        )
        ids = {name: getattr(llama, f"llama_vocab_{name}")(vocabulary) for name in ("bos", "eos", "pad")}
        ids = {name: token for name, token in ids.items() if token in tokens}
        add_bos = "bos" in ids and llama.llama_vocab_get_add_bos(vocabulary)
        end_ids = tuple(token for token in tokens if llama.llama_vocab_is_eog(vocabulary, token))
        space_prefix = "".join(names[token] for token in _tokenize(vocabulary, "a")).startswith(" ")

    shipped = (
        template.decode(errors="replace") if template and b"{" in template else None
    )  # not just its name
    return TextSpec(
        tokenizer="",
        tables=None,
        alphabet="bytes",
        space_prefix=space_prefix,
        longest_token=max(1, *map(len, names)),
        template=shipped or "{{ bos_token }}" * add_bos + _TRANSCRIPT,
        named_tokens={f"{name}_token": names[token] for name, token in ids.items()},
        bos_id=ids.get("bos"),
        eos_id=ids.get("eos"),
        add_bos=add_bos,
        end_ids=end_ids,
        controls=controls,
        chat_stops=() if shipped else _TRANSCRIPT_STOPS,
    )


def _has(vocabulary: int, token: int, *attributes: str) -> bool:
    mask = sum(getattr(llama, f"LLAMA_TOKEN_ATTR_{name}") for name in attributes)
    return bool(llama.llama_vocab_get_attr(vocabulary, token) & mask)


def _tokenize(vocabulary: int, text: str) -> list[int]:
    data = text.encode()
    count = -len(data) - 1
    while count < 0:  # a negative result is minus the buffer size that it needs
        tokens = (llama.llama_token * -count)()
        count = llama.llama_tokenize(vocabulary, data, len(data), tokens, len(tokens), False, False)
    return list(tokens[:count])


def _spell(vocabulary: int, token: int) -> bytes:
    if not 0 <= token < llama.llama_vocab_n_tokens(vocabulary):
        return b""
    size = -32
    while size < 0:
        data = ctypes.create_string_buffer(-size)
        size = llama.llama_token_to_piece(vocabulary, token, data, len(data), 0, True)
    return data.raw[:size]
