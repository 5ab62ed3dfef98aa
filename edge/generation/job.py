"""One request on its way from a prompt to a reply."""

from collections import deque

from edge.generation.options import Options
from edge.generation.reply import Piece, Reply, Usage, reply_from
from edge.text.prompt import Encoded
from edge.text.reply_text import ReplyText
from edge.text.tokenizer import Tokenizer


class Job:
    def __init__(
        self, encoded: Encoded, options: Options, tokenizer: Tokenizer, context: int, engine: str
    ) -> None:
        prompt, chat = encoded
        self.options = options
        self.tokens = list(prompt)  # and then the reply's
        self.prompt_length = len(prompt)
        self.pieces: deque[Piece] = deque()  # made, and not yet read
        self.finished = False
        self.error: BaseException | None = None

        # The scheduler's.
        self.sequence: int | None = None
        self.computed = 0  # how many of `tokens` the sequence holds
        self.queued = False
        self.wanted = False  # someone is waiting for its next piece
        self.abandoned = False  # nobody will read it again

        self._limit = min(context, len(prompt) + (options.max_tokens or context))
        self._ends = frozenset(() if options.ignore_eos else tokenizer.spec.end_ids)
        self._text = ReplyText(tokenizer, options.stops, chat, endless=options.ignore_eos)
        self._engine = engine
        if len(prompt) == context:
            self.finish("length")

    @property
    def cancelled(self) -> bool:
        cancel = self.options.cancel
        return self.abandoned or (cancel is not None and cancel.is_set())

    def accept(self, token: int) -> None:
        if token in self._ends:
            self.finish("stop")
            return
        self.tokens.append(token)
        full = len(self.tokens) == self._limit
        reasoning, text = self._text.push(token, last=full)
        if full or self._text.stopped:
            self._last_piece(reasoning, text, [token], "length")
        else:
            self.pieces.append(Piece(text, [token], reasoning=reasoning))

    def finish(self, reason: str) -> None:
        self._last_piece(*self._text.push(None, last=True), [], reason)

    def fail(self, error: BaseException) -> None:
        self.error = error
        self.finished = True

    def reply(self) -> Reply:
        """The whole of a finished job whose pieces have not been read."""
        if self.error:
            raise self.error
        return reply_from(self.pieces)

    def _last_piece(self, reasoning: str, text: str, tokens: list[int], reason: str) -> None:
        usage = Usage(self.prompt_length, 0, len(self.tokens) - self.prompt_length)
        reason = "stop" if self._text.stopped else reason
        self.pieces.append(Piece(text, tokens, reason, usage, reasoning, self._engine))
        self.finished = True
