"""Assembles a job's tokens into the pieces of its reply: text, reasoning, tool calls and usage."""

import hashlib
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from edge.generation.options import Options
from edge.protocol.reply import Logprob, Piece, ToolCall, Usage, joined
from edge.text.chat.call_splitter import CallSplitter
from edge.text.chat.prompt import Encoded
from edge.text.chat.reply_text import ReplyText
from edge.text.tokenizers.tokenizer import Tokenizer

SaveReply = Callable[[Piece], int]  # saves a whole reply in its conversation, and returns `dropped_messages`


class ReplyBuilder:
    """A `replayed` token is one that the caller has already (the option `sent`), so it yields no piece."""

    def __init__(
        self,
        encoded: Encoded,
        options: Options,
        tokenizer: Tokenizer,
        engine: str,
        ignore_eos: bool,
        visible: frozenset[int],
        save: SaveReply | None,
    ) -> None:
        """`visible` are the control tokens that count as text."""
        chat, syntax = encoded.chat, encoded.syntax
        self.pieces: deque[Piece] = deque()  # not yet read; another thread may `take` them at any moment
        self.warnings = list(options.warnings)
        self._engine = engine
        self._options = options
        self._save = save
        self._all_pieces: list[Piece] = []  # kept only for `save`
        tools, strict = options.tools, options.strict
        self._calls = None
        if tools and tools.allowed:
            self._calls = CallSplitter(syntax, only_first=strict or syntax.prefix is not None)
        exact = options.format is not None and tools is None
        self._text = ReplyText(
            tokenizer, options.stops, chat, ignore_eos or strict, self._calls, visible, exact
        )

    def add(self, token: int, logprobs: list[Logprob], last: bool, replayed: bool) -> Piece | None:
        """Queue the token's piece. If the reply ends here, return the piece instead, to be given to `end`."""
        reasoning, text = self._text.push(token, last)
        piece = Piece(text, [token], reasoning=reasoning, logprobs=logprobs)
        if last or self._text.stopped:
            return piece
        if not replayed:
            self.pieces.append(piece)
        if self._save:
            self._all_pieces.append(piece)
        return None

    def end(self, piece: Piece | None, reason: str, tokens: list[int], usage: Usage, replayed: bool) -> None:
        """Queue the last piece. `tokens` are the prompt's and the reply's."""
        if piece is None:
            reasoning, text = self._text.push(None, last=True)
            piece = Piece(text, [], reasoning=reasoning)
        calls = self._tool_calls(tokens)
        if reason == "stop" or (reason == "length" and self._text.stopped):
            reason = "tool_calls" if calls else "stop"
        piece = replace(
            piece,
            finish_reason=reason,
            usage=usage,
            engine=self._engine,
            tool_calls=calls,
            focus=self._options.narrowed,
            warnings=self.warnings,
            continued=self._options.continued,
        )
        if self._save:
            self._all_pieces.append(piece)
        if replayed:
            piece = replace(piece, text="", tokens=[], reasoning="", logprobs=[])
        self.pieces.append(piece)

    def take(self) -> Piece:
        """The next piece, for the reader. A conversation's turn is saved as its last piece is taken.

        Steps can run ahead of the reader, by as much as speculation gains. If they saved the turn, that would
        decide whether a stream that is closed early is kept.
        """
        piece = self.pieces.popleft()
        if piece.finish_reason and self._save:
            return replace(piece, dropped_messages=self._save(joined(self._all_pieces)))
        return piece

    def _tool_calls(self, tokens: list[int]) -> list[ToolCall]:
        """An id is a hash of the tokens, so that equal replies have equal ids. Mistral needs length 9."""
        return [
            {
                "id": hashlib.sha256(repr((tokens, index)).encode()).hexdigest()[:9],
                "type": "function",
                "function": {"name": name, "arguments": arguments},
            }
            for index, (name, arguments) in enumerate(self._calls.calls() if self._calls else ())
        ]
