"""Constrained decoding: masks the tokens that would break a reply's grammar, with llguidance."""

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from edge.errors import EdgeError, RequestError
from edge.text.chat.reasoning import ReplyStart, markers_of
from edge.text.chat.tool_syntaxes import TAGGED, syntax_of
from edge.text.grammar.masks import mask_of
from edge.text.tokenizers.tokenizer import Tokenizer

MAX_DIGITS = 17  # in a row in a JSON number: a double holds no more, and a small model may never stop

PLACE_MARK = "// from "  # starts a line of a grammar that says which part of a schema the next line is for

# Matches the parts of llguidance's errors that quote the grammar. Edge wrote it, so they would only confuse.
_LISTING = re.compile(r"^at \d+\(\d+\): |^ *(\d+ )?\|.*|^ *\^+$", re.MULTILINE)
# llguidance precomputes a mask for each slice, to be fast in JSON strings. Its own four take twice the RAM.
_SLICES = [r'[^"\\\x00-\x1F\x7F]{1,10}']
_REMEMBERED_TEXTS = 256  # llguidance asks for the tokens of the same keys and separators again and again
# A union of objects has an item for each key of each branch. The items of a whole token keep their own limit.
_LIMITS = LLParserLimits(max_items_in_row=20_000, verbose_errors=False)


class _TokenBytes(Sequence[bytes]):
    """Spells each token when it is asked for. As a list, a large vocabulary would take 15 MiB."""

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self._spell, self._size = tokenizer.token_bytes, size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, token: int) -> bytes:  # type: ignore[override]
        return self._spell(range(self._size)[token])

    def __iter__(self) -> Iterator[bytes]:
        return map(self._spell, range(self._size))


class _TokenizerAdapter:
    """The vocabulary as llguidance takes it. Control tokens that mark reasoning or calls count as text."""

    bos_token_id = None

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        self._tokenizer = tokenizer
        self._encode = lru_cache(_REMEMBERED_TEXTS)(self._encode_afresh)
        spec, markers = tokenizer.spec, markers_of(tokenizer)
        marks = [markers.opening, markers.closing] if markers else []
        for syntax in filter(None, (TAGGED, syntax_of(spec.template))):
            marks += syntax.markers
        self.ends = [token for token in spec.end_ids if token < size]
        visible = {each.id for each in spec.controls if any(each.spelling in mark for mark in marks)}
        self.visible = frozenset(visible - {*self.ends})
        self.eos_token_id = self.ends[0] if self.ends else None
        self.tokens = _TokenBytes(tokenizer, size)
        hidden = tokenizer.controls.ids - self.visible | {*self.ends}
        self.special_token_ids = sorted(hidden)
        self.by_byte: dict[int, int] = {}
        self.blank_lines, self.digits = [], []
        for token, data in enumerate(self.tokens):
            if len(data) == 1 and token not in hidden:
                self.by_byte[data[0]] = token
            if data == b"\n\n":
                self.blank_lines.append(token)
            elif data[:1].isdigit():
                self.digits.append(token)

    def __call__(self, data: bytes) -> list[int]:
        """Tokens that spell exactly `data`. Falls back to bytes if the tokenizer would alter the text."""
        with suppress(EdgeError):
            for lead in ("", "\n"):
                tokens = self._encode(lead + data.decode())[len(self._encode(lead)) :]
                if b"".join(map(self._tokenizer.token_bytes, tokens)) == data:
                    return tokens
        return [self.by_byte[byte] for byte in data if byte in self.by_byte]

    def _encode_afresh(self, text: str) -> list[int]:
        parts = self._tokenizer.controls.split(text)
        return self._tokenizer.encode_parts(
            [part if isinstance(part, str) or part.id in self.visible else part.spelling for part in parts]
        )


class Vocabulary:
    """llguidance's index of a model's tokens, and a few token masks. It is slow to build, so it is shared."""

    def __init__(self, tokenizer: Tokenizer, size: int) -> None:
        adapter = _TokenizerAdapter(tokenizer, size)
        self.inner = LLTokenizer(TokenizerWrapper(adapter), eos_token=adapter.ends or None, slices=_SLICES)
        self.visible = adapter.visible
        self.spell = tokenizer.token_bytes
        self.tokens_of = adapter
        self.blank_line = mask_of(adapter.blank_lines, size)
        self.not_digits = ~mask_of(adapter.digits, size)
        self.letter = mask_of((adapter.by_byte[byte] for byte in b"xX" if byte in adapter.by_byte), size)


class Constraint:
    """Tracks one reply's position in its grammar."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        grammar: str,
        is_json: bool,
        blank_ends: bool,
        start: ReplyStart | None = None,
    ) -> None:
        """With `blank_ends`, a blank line after a whole answer ends the turn, as an end token does.

        With `start`, the grammar also covers the text that the reply continues.
        """
        self._blank_ends = blank_ends
        self.visible = vocabulary.visible
        self.forced: deque[int] = deque()  # the next tokens, where the grammar leaves no choice
        self._vocabulary = vocabulary
        self._is_json = is_json
        self._digits = 0  # how many digits the text ends with
        self._matcher = LLMatcher(vocabulary.inner, grammar, log_level=0, limits=_LIMITS)
        _check(self._matcher, grammar)
        if start and start.continued:
            self._consume(start.continued, then=" " * start.spaced)
        self._look_ahead()

    @property
    def closing(self) -> bool:
        """Whether the grammar ends after the forced tokens."""
        return self._matcher.is_stopped()

    @property
    def complete(self) -> bool:
        return self.closing and not self.forced

    def allowed(self) -> NDArray[np.uint32]:
        """A bit for each token that may come next, when none is forced."""
        vocabulary = self._vocabulary
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint32)[: len(vocabulary.letter)]
        _check(self._matcher)
        if self._blank_ends and self._matcher.is_accepting():
            bits = bits | vocabulary.blank_line
        # The digits are inside a string, and not a number, if a letter may follow them.
        in_number = self._is_json and self._digits >= MAX_DIGITS and not (bits & vocabulary.letter).any()
        if in_number and (others := bits & vocabulary.not_digits).any():
            return others
        return bits

    def ends_turn(self, token: int) -> bool:
        is_blank = self._blank_ends and self._vocabulary.spell(token) == b"\n\n"
        return is_blank and not self.forced and self._matcher.is_accepting()

    def advance(self, token: int) -> None:
        data = self._vocabulary.spell(token)
        digits = len(data) - len(data.rstrip(b"0123456789"))
        self._digits = digits + (self._digits if digits == len(data) else 0)
        if self.forced:
            self.forced.popleft()
        else:
            self._matcher.consume_token(token)
            self._look_ahead()

    def _consume(self, text: str, then: str) -> None:
        """Move past `text`, which `then` must be able to follow."""
        tokens_of, spell = self._vocabulary.tokens_of, self._vocabulary.spell
        tokens, data = tokens_of((text + then).encode()), (text + then).encode()
        fitting = self._matcher.deep_copy().try_consume_tokens(tokens)
        if (good := b"".join(map(spell, tokens[:fitting]))) != data:
            raise RequestError(
                "the message to continue must be the start of an answer that fits the schema, regex or"
                f" choices, but it stops fitting at {data[len(good) :].decode(errors='ignore')[:20]!r}"
                + "; Edge writes JSON on one line, with a space after each comma and colon"
                * self._is_json
            )
        self._matcher.consume_tokens(tokens_of(text.encode()))
        self._digits = len(text) - len(text.rstrip("0123456789"))

    def _look_ahead(self) -> None:
        while not self._matcher.is_stopped() and (tokens := self._matcher.compute_ff_tokens()):
            self._matcher.consume_tokens(tokens)
            self.forced += tokens
        _check(self._matcher)


def check_grammar(grammar: str) -> LLMatcher:
    """As `matcher_for`, but raises the errors that the grammar would have with any model's vocabulary."""
    matcher = matcher_for(grammar)
    _check(matcher, grammar)
    return matcher


def matcher_for(grammar: str) -> LLMatcher:
    """A matcher whose tokens are bytes."""
    return LLMatcher(_bytes_vocabulary(), grammar, log_level=0, limits=_LIMITS)


def accepts(matcher: LLMatcher, text: str) -> bool:
    """Whether all of `text` matches, for a matcher from `matcher_for`."""
    data, trial = list(text.encode()), matcher.deep_copy()
    return trial.try_consume_tokens(data) == len(data) and trial.is_accepting()


def matches_nothing(grammar: str) -> bool:
    """For a grammar of one string. One that has some other fault is left for `check_grammar` to report."""
    matcher = matcher_for(grammar)
    matcher.compute_bitmask()
    return any(cause in matcher.get_error() for cause in ("Unsatisfiable", "NoExtension"))


@cache
def _bytes_vocabulary() -> LLTokenizer:
    return LLTokenizer("byte", slices=[])


def _check(matcher: LLMatcher, grammar: str = "") -> None:
    if not matcher.is_error():
        return
    error, place = matcher.get_error(), "its schema, regex, choices or tools"
    if grammar and (line := re.match(r"at (\d+)\(", error)):
        line_above = ["", *grammar.split("\n")][int(line[1]) - 1]
        if line_above.startswith(PLACE_MARK):
            place = json.loads(line_above.removeprefix(PLACE_MARK))
    cause = " ".join(_LISTING.sub("", error).split())[:500]
    raise RequestError(f"the reply can't be held to {place}: {cause}")
