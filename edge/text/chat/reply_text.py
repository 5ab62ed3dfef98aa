"""Decodes a reply's tokens as they arrive, and separates its reasoning, answer and tool calls."""

import codecs
from collections.abc import Sequence

from edge.text.chat.call_splitter import CallSplitter
from edge.text.chat.reasoning import LeftStrip, ReasoningSplitter, ReplyStart
from edge.text.chat.stop_strings import StopFilter
from edge.text.tokenizers.tokenizer import Tokenizer


class ReplyText:
    """Yields whole characters only, no control tokens, and nothing from a stop string on."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        stops: Sequence[str],
        chat: ReplyStart | None,
        endless: bool = False,
        calls: CallSplitter | None = None,
        visible: frozenset[int] = frozenset(),
        exact: bool = False,
    ) -> None:
        """Without `chat`, the reply continues a text. `endless` ignores the model's `chat_stops`.

        `calls` takes the tool calls out of the answer. Control tokens that are `visible` count as text.
        With `exact`, the answer must match an output format, so at most one space is stripped before it.
        """
        spec = tokenizer.spec
        self._tokenizer = tokenizer
        self._calls = calls
        self._visible = visible
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        fresh = chat is not None and not chat.continued
        self._drop_space = bool(chat and chat.spaced) or (
            fresh and (spec.space_prefix or (exact and bool(spec.chat_stops)))
        )
        self._splitter = ReasoningSplitter(chat.markers, chat) if chat and chat.markers else None

        # Where turns are plain text, as RWKV's are, the space after "Assistant:" is stripped. The next
        # speaker's name ends the reply anywhere, but a blank line ends it only once the answer has begun.
        self._strip = LeftStrip() if fresh and spec.chat_stops and not exact else None
        turn_ends = spec.chat_stops if chat and not endless else ()
        self._reply_end = StopFilter([end for end in turn_ends if end.strip()])
        self._answer_end = StopFilter([*stops, *(end for end in turn_ends if not end.strip())])

    @property
    def stopped(self) -> bool:
        return any(part and part.stopped for part in (self._reply_end, self._splitter, self._answer_end))

    def push(self, token: int | None, last: bool = False) -> tuple[str, str]:
        """The reasoning and the answer that are now certain. `last` also flushes what was held back."""
        text = self._decoder.decode(b"" if token is None else self._bytes(token), last)
        if self._drop_space and text:
            self._drop_space = False
            text = text.removeprefix(" ")
        reasoning, text = "", self._reply_end.push(text, last)
        if self._splitter:
            reasoning, text = self._splitter.push(text, last or self.stopped)
        if self._strip:
            text = self._strip.push(text, last)
        if self._calls:
            text = self._calls.push(text, last or self.stopped)
        return reasoning, self._answer_end.push(text, last or self.stopped)

    def _bytes(self, token: int) -> bytes:
        data = self._tokenizer.token_bytes(token)
        if token not in self._tokenizer.controls.ids or token in self._visible:
            return data
        return data if self._splitter and self._splitter.awaits(data.decode(errors="replace")) else b""
