"""One request on its way from a prompt to a reply."""

import hashlib
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from edge.engines.sampler import Sampler
from edge.errors import ConflictError, EdgeError
from edge.generation.drafter import Drafter
from edge.generation.options import Options
from edge.protocol.reply import Logprob, Piece, Reply, ToolCall, Usage, joined, reply_from
from edge.text.chat.prompt import Encoded
from edge.text.chat.reply_text import ReplyText
from edge.text.chat.tool_syntaxes import CallSplitter
from edge.text.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    from edge.text.grammar.constraint import Constraint


class Job:
    def __init__(
        self,
        encoded: Encoded,
        options: Options,
        tokenizer: Tokenizer,
        limit: int,
        engine: str,
        constraint: "Constraint | None" = None,
        keep: Callable[[Piece], Piece] | None = None,
    ) -> None:
        """`limit` is for the prompt and the reply together. `keep` sees the whole reply before it ends."""
        prompt, chat, syntax = encoded
        self.options = options
        self.prompt = np.array(prompt, np.int32)
        self.tokens = list(prompt)  # and then the reply's
        self.prompt_length = len(prompt)
        self.pieces: deque[Piece] = deque()  # made, and not yet read
        self.finished = False
        self.error: BaseException | None = None

        # The scheduler's.
        self.sequence: int | None = None
        self.computed = 0  # how many of `tokens` the sequence holds
        self.to_read = len(prompt)  # before it can choose the next; all of them, after a GPU is lost
        self.cached = 0  # how many of those came from the prefix cache
        self.checkpoints: dict[int, bool] = {}  # as the prefix cache gives them
        self.speculates = False  # on the tokens that its grammar forces
        self.drafter: Drafter | None = None  # and on this one's guesses
        self.queued = False
        self.wanted = False  # someone is waiting for its next piece
        self.abandoned = False  # nobody will read it again

        self._tokenizer = tokenizer
        self._limit = min(limit, len(prompt) + (options.max_tokens or limit))
        self._engine = engine
        self._constraint = constraint
        self._keep = keep
        self._made: list[Piece] = []  # for `keep`
        self._sent = deque(options.sent)  # still to be made again, and not to be told again
        self._drafted = False  # the last guesses were the drafter's

        tools, bound = options.tools, options.bound
        endless = options.ignore_eos and not constraint
        self._ends = frozenset(() if endless else tokenizer.spec.end_ids)
        self._calls = None
        if tools and tools.allowed:
            self._calls = CallSplitter(syntax, only_first=bound or syntax.prefix is not None)
        visible = constraint.visible if constraint else frozenset()
        exact = options.form is not None and tools is None
        self._text = ReplyText(tokenizer, options.stops, chat, endless or bound, self._calls, visible, exact)
        if len(prompt) == limit:
            self.finish("length")

    @property
    def cancelled(self) -> bool:
        cancel = self.options.cancel
        return self.abandoned or (cancel is not None and cancel.is_set())

    @property
    def reading(self) -> bool:
        return self.computed < self.to_read

    @property
    def replaying(self) -> bool:
        """Its next tokens are known, and can be checked in a batch. On llama.cpp that would change them."""
        return len(self._sent) > 1 and self._engine == "native"

    def guesses(self, most: int) -> list[int]:
        """Tokens that may well come next."""
        most = min(most, self._limit - len(self.tokens) - 1)
        self._drafted = False
        if most > 0 and self.replaying:
            return list(islice(self._sent, min(most, len(self._sent) - 1)))
        if most <= 0 or not self.speculates:
            return []
        if self._constraint and (forced := self._constraint.forced):
            # A reply's last token needs no row.
            return list(islice(forced, min(most, len(forced) - self._constraint.closing)))
        self._drafted = self.drafter is not None
        return self.drafter.draft(self.tokens, most) if self.drafter else []

    def guessed(self, right: int) -> None:
        """How many of the last guesses came true."""
        if self.drafter and self._drafted:
            self.drafter.learn(right)

    def choose(self, logits: NDArray[np.float32], sampler: Sampler) -> int | None:
        """Pick the next token, and take it into the reply. A grammar that gives up fails this job alone."""
        try:
            token, logprobs = self._pick(logits, sampler)
            self._accept(token, logprobs)
        except EdgeError as error:
            self.fail(error)
            return None
        return token

    def report_progress(self) -> None:
        if self.options.progress and not self.finished and self.to_read == self.prompt_length:
            try:
                self.options.progress(self.computed, self.prompt_length)
            except Exception as error:  # it must not take the step's other jobs with it
                self.fail(error)

    def finish(self, reason: str) -> None:
        reasoning, text = self._text.push(None, last=True)
        self._end(Piece(text, [], reasoning=reasoning), reason)

    def fail(self, error: BaseException) -> None:
        self.error = error
        self.finished = True

    def reply(self) -> Reply:
        """The whole of a finished job whose pieces have not been read."""
        if self.error:
            raise self.error
        return reply_from(self.pieces)

    def _pick(self, logits: NDArray[np.float32], sampler: Sampler) -> tuple[int, list[Logprob]]:
        sampling, alternatives = self.options.sampling, self.options.logprobs
        if self._constraint and self._constraint.forced:
            token = self._constraint.forced[0]
            scores = {token: 0.0}
        else:
            if self._constraint:
                sampler.mask(logits, self._constraint.allowed())
            history = self.tokens[self.prompt_length :] if sampling.penalises else ()
            spared = logits.copy() if history and alternatives is not None else logits
            token = sampler.pick(logits, sampling, len(self.tokens), history)
            scores = {} if alternatives is None else sampler.logprobs(spared, alternatives, token)
        if alternatives is None:
            return token, []
        entries = {each: Logprob(each, self._tokenizer.token_bytes(each), scores[each]) for each in scores}
        return token, [replace(entries[token], top=list(entries.values())[:alternatives])]

    def _accept(self, token: int, logprobs: list[Logprob]) -> None:
        if token in self._ends or (self._constraint and self._constraint.ends_turn(token)):
            self.finish("stop")
            return
        known = bool(self._sent)
        if known and self._sent.popleft() != token:
            raise self._differs()
        self.tokens.append(token)
        reason = "length" if len(self.tokens) == self._limit else None
        if self._constraint:
            self._constraint.advance(token)
            reason = "stop" if self._constraint.complete else reason
        reasoning, text = self._text.push(token, last=reason is not None)
        piece = Piece(text, [token], reasoning=reasoning, logprobs=logprobs)
        if reason or self._text.stopped:
            self._end(piece, reason or "stop", known)
        else:
            if not known:
                self.pieces.append(piece)
            if self._keep:
                self._made.append(piece)

    def _differs(self) -> ConflictError:
        return ConflictError(
            f"the reply can't be continued, since it differs from what was sent at token"
            f" {len(self.tokens) - self.prompt_length}; its prompt, options, seed, date or model has changed"
        )

    def _end(self, piece: Piece, reason: str, known: bool = False) -> None:
        """The caller already has the text and the tokens of a `known` piece."""
        if self._sent and reason != "cancelled":
            self.fail(self._differs())
            return
        usage = Usage(self.prompt_length, self.cached, len(self.tokens) - self.prompt_length)
        calls = self._tool_calls()
        if reason == "stop" or (reason == "length" and self._text.stopped):
            reason = "tool_calls" if calls else "stop"
        piece = replace(piece, finish_reason=reason, usage=usage, engine=self._engine, tool_calls=calls)
        if self._keep:
            try:
                dropped = self._keep(joined([*self._made, piece])).dropped_messages
            except EdgeError as error:
                self.fail(error)
                return
            piece = replace(piece, dropped_messages=dropped)
        if known or self._sent:
            piece = replace(piece, text="", tokens=[], reasoning="", logprobs=[])
        self.pieces.append(piece)
        self.finished = True

    def _tool_calls(self) -> list[ToolCall]:
        """An id follows from the tokens, as the rest of a reply does. Mistral's must have nine characters."""
        return [
            {
                "id": hashlib.sha256(repr((self.tokens, index)).encode()).hexdigest()[:9],
                "type": "function",
                "function": {"name": name, "arguments": arguments},
            }
            for index, (name, arguments) in enumerate(self._calls.calls() if self._calls else ())
        ]
