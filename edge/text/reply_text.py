"""The text of a reply, as its tokens arrive."""

import codecs
from collections.abc import Sequence

from edge.text.stops import StopFilter
from edge.text.tokenizer import Tokenizer


class ReplyText:
    """Yields whole characters only, no control tokens, and nothing from a stop string on."""

    def __init__(self, tokenizer: Tokenizer, stops: Sequence[str], new_text: bool) -> None:
        """`new_text` says that the reply starts a text, as a chat's does, rather than continuing one."""
        self._tokenizer = tokenizer
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._filter = StopFilter(stops) if stops else None
        self._drop_space = new_text and tokenizer.spec.space_prefix
        self.stopped = False

    def push(self, token: int | None, last: bool = False) -> str:
        """The text that is now certain. `last` also gives up whatever was held back."""
        tokenizer = self._tokenizer
        data = b"" if token is None or token in tokenizer.controls.ids else tokenizer.token_bytes(token)
        text = self._decoder.decode(data, last)
        if self._drop_space and text:
            self._drop_space = False
            text = text.removeprefix(" ")
        if self._filter:
            text = self._filter.push(text, last)
            self.stopped = self._filter.stopped
        return text
