"""The text of a reply, as its tokens arrive."""

import codecs
from collections.abc import Sequence

from edge.text.chat.reasoning import Lead, ReplyStart, Splitter
from edge.text.chat.stop_strings import StopFilter
from edge.text.chat.tool_syntaxes import CallSplitter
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
        """Without `chat`, the reply continues a text. `endless` lets a chat run past the end of its turn.

        `calls` takes the tool calls out of the answer. Control tokens that are `visible` count as text.
        An `exact` answer follows at most one space, and keeps its own white space.
        """
        spec = tokenizer.spec
        self._tokenizer = tokenizer
        self._calls = calls
        self._visible = visible
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._drop_space = chat is not None and (spec.space_prefix or (exact and bool(spec.chat_stops)))
        self._splitter = Splitter(chat.markers, chat.part, chat.owed) if chat and chat.markers else None

        # Where turns are plain text, as RWKV's are, the space after "Assistant:" is not the answer's. The
        # next speaker's name ends the reply anywhere, but a blank line ends only an answer that has begun.
        self._lead = Lead() if chat and spec.chat_stops and not exact else None
        turn_ends = spec.chat_stops if chat and not endless else ()
        self._reply_end = StopFilter([end for end in turn_ends if end.strip()])
        self._answer_end = StopFilter([*stops, *(end for end in turn_ends if not end.strip())])

    @property
    def stopped(self) -> bool:
        return any(part and part.stopped for part in (self._reply_end, self._splitter, self._answer_end))

    def push(self, token: int | None, last: bool = False) -> tuple[str, str]:
        """The reasoning and the answer that are now certain. `last` also gives up whatever was held back."""
        text = self._decoder.decode(b"" if token is None else self._bytes(token), last)
        if self._drop_space and text:
            self._drop_space = False
            text = text.removeprefix(" ")
        reasoning, text = "", self._reply_end.push(text, last)
        if self._splitter:
            reasoning, text = self._splitter.push(text, last or self.stopped)
        if self._lead:
            text = self._lead.push(text, last)
        if self._calls:
            text = self._calls.push(text, last or self.stopped)
        return reasoning, self._answer_end.push(text, last or self.stopped)

    def _bytes(self, token: int) -> bytes:
        data = self._tokenizer.token_bytes(token)
        if token not in self._tokenizer.controls.ids or token in self._visible:
            return data
        return data if self._splitter and self._splitter.awaits(data.decode(errors="replace")) else b""
