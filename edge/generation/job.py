"""One request as the scheduler sees it: its tokens, how many are computed, and how the next is chosen."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice, zip_longest
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from edge.config.phase import Phase
from edge.engines.protocol import Engine, Mask, Run
from edge.engines.sampler import LogitBias, Sampler, mask
from edge.errors import ConflictError, EdgeError
from edge.generation.loops import LoopDetector
from edge.generation.options import Options
from edge.generation.prompt_images import PromptImages
from edge.generation.reply_builder import ReplyBuilder, SaveReply
from edge.protocol.reply import Logprob, Piece, Reply, Usage, reply_from
from edge.text.chat.prompt import Encoded
from edge.text.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:  # llguidance is slow to import, and most requests have no grammar
    from edge.text.grammar.constraint import Constraint

# From a row of the job's part of a step to its logits. With a mask, only the allowed ones need be right.
LogitsOf = Callable[[int, Mask | None], NDArray[np.float32]]


class Job:
    def __init__(
        self,
        encoded: Encoded,
        options: Options,
        tokenizer: Tokenizer,
        context: int,
        engine: str,
        constraint: "Constraint | None" = None,
        save: SaveReply | None = None,
        images: PromptImages | None = None,
        first_tokens: Mask | None = None,
        loops: LoopDetector | None = None,
    ) -> None:
        """`context` limits the prompt and the reply together. `engine` is the engine's name.

        The reply must start with one of `first_tokens`. With `loops`, it ends if it is caught in one.
        """
        self.options = options
        self.images = images
        self.prompt = images.keys if images else np.array(encoded.tokens, np.int32)  # for the prefix cache
        self.tokens = list(encoded.tokens)  # the prompt, followed by the reply so far
        self.finished = False
        self.error: BaseException | None = None

        # The scheduler's state.
        self.sequence: int | None = None  # the engine's id for this job's KV cache or recurrent state
        self.computed = 0  # how many of `tokens` the sequence holds
        self.cached = 0  # how many of those came from the prefix cache
        # After a GPU is lost, `prefill_length` grows to cover the reply so far.
        self.prefill_length = self.prompt_length = len(self.tokens)
        self.checkpoints: dict[int, bool] = {}  # see prefix_cache/checkpoints.py
        self.drafted = 0  # draft tokens that were given a row
        self.queued = False
        self.awaited = False  # a thread is waiting for its next piece
        self.abandoned = False  # nobody will read it again

        self._tokenizer = tokenizer
        self._limit = min(context, self.prompt_length + (options.max_tokens or context))
        self._engine = engine
        self._constraint = constraint
        self._first_tokens = first_tokens
        self._loops = loops
        self._bias = LogitBias(options.logit_bias) if options.logit_bias else None
        self._replay = deque(options.sent)  # the caller has these; they are generated again but not returned
        self._accepted = 0  # draft tokens that the reply went on to have
        ignore_eos = options.ignore_eos and not constraint
        self._end_ids = frozenset(() if ignore_eos else tokenizer.spec.end_ids)
        visible = constraint.visible if constraint else frozenset()
        self._builder = ReplyBuilder(encoded, options, tokenizer, engine, ignore_eos, visible, save)
        self.pieces = self._builder.pieces  # read them with `take`
        self.take = self._builder.take
        if constraint and constraint.complete:  # the message that it continues is a whole answer already
            self.finish("stop")
        elif self.prompt_length == context:
            self.finish("length")

    @property
    def cancelled(self) -> bool:
        cancel = self.options.cancel
        return self.abandoned or (cancel is not None and cancel.is_set())

    @property
    def prefilling(self) -> bool:
        return self.computed < self.prefill_length

    @property
    def replaying(self) -> bool:
        """Whether the `sent` tokens can be verified in a batch. llama.cpp's logits would change in one."""
        return len(self._replay) > 1 and self._engine == "native"

    @property
    def tokens_left(self) -> int:
        return self._limit - len(self.tokens)

    @property
    def sampled(self) -> bool:
        return self.options.sampling.temperature > 0

    @property
    def needs_only_likely_logits(self) -> bool:
        """A grammar or a bias may favour unlikely tokens, and a grammar can't take tokens back."""
        return self._constraint is None and not (self._bias and self._bias.promotes)

    @property
    def cache_keys(self) -> list[int]:
        """`tokens`, as the prefix cache knows them."""
        return self.prompt.tolist() + self.tokens[self.prompt_length :] if self.images else self.tokens

    def with_images(self, run: Run, start: int, phase: Phase | None = None) -> Run:
        """Every run of this job goes through here, since images also move the positions after them."""
        return self.images.completed(run, start, phase) if self.images else run

    def is_end(self, token: int) -> bool:
        return token in self._end_ids

    def replayed_tokens(self, most: int) -> list[int]:
        """The next `sent` tokens, to be verified in one step."""
        count = min(most, self.tokens_left - 1, len(self._replay) - 1) if self.replaying else 0
        return list(islice(self._replay, max(count, 0)))

    def forced_tokens(self, most: int) -> tuple[list[int], bool]:
        """The next tokens that the grammar leaves no choice in, and whether the reply ends with them."""
        if not (self._constraint and (forced := self._constraint.forced)):
            return [], False
        closing = self._constraint.closing
        # Nothing is sampled after a reply's last token, so the engine need not compute it.
        return list(islice(forced, min(most, len(forced) - closing))), closing

    def pick(self, logits: NDArray[np.float32], context: Sequence[int], sampler: Sampler) -> int:
        """The token that this request's sampling takes after `context`. Overwrites `logits`."""
        sampling = self.options.sampling
        history = context[self.prompt_length :] if sampling.penalises else ()
        if self._bias:
            self._bias.apply(logits)
        return sampler.pick(logits, sampling, len(context), history)

    def verify(
        self, fed: Sequence[int], logits_of: LogitsOf, sampler: Sampler, drafted: Sequence[int | None] = ()
    ) -> None:
        """Sample from each row, for as long as the token is the one that was `fed` to the next row.

        A sample depends only on the logits, the seed and the position, so those tokens never change a reply.
        `drafted` has the draft token at each place, if any, and serves only `usage`.
        """
        for row, (next_input, draft_token) in enumerate(zip_longest([*fed, None], drafted)):
            self.computed += 1
            if self._next_token(logits_of, row, sampler, draft_token) != next_input or self.finished:
                break

    def cut_back(self, engine: Engine, stored: int, tentative: bool = False) -> None:
        """Drop the rows that `verify` didn't reach, from a sequence of `stored` tokens."""
        if self.computed < stored:
            assert self.sequence is not None
            # Rows that are not tentative were forced or replayed, so the reply has ended among them, as at a
            # stop string. A recurrent state can then only be emptied.
            if engine.recurrent and not tentative:
                self.computed = 0
            engine.truncate(self.sequence, self.computed)

    def report_progress(self) -> None:
        if self.options.progress and not self.finished and self.prefill_length == self.prompt_length:
            try:
                self.options.progress(self.computed, self.prompt_length)
            except Exception as error:  # a faulty callback must not fail the step's other jobs
                self.fail(error)

    def finish(self, reason: str, last: Piece | None = None, replayed: bool = False) -> None:
        """`last` is the final token's piece. There is none after an end token or a cancellation."""
        try:
            if self._replay and reason != "cancelled":
                raise self._replay_differs()
            completion = len(self.tokens) - self.prompt_length
            usage = Usage(self.prompt_length, self.cached, completion, self.drafted, self._accepted)
            self._builder.end(last, reason, self.tokens, usage, replayed or bool(self._replay))
            self.finished = True
        except EdgeError as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        self.error = error
        self.finished = True

    def reply(self) -> Reply:
        """The whole reply of a finished job whose pieces have not been read."""
        if self.error:
            raise self.error
        return reply_from([self.take() for _ in range(len(self.pieces))])

    def _next_token(self, logits_of: LogitsOf, row: int, sampler: Sampler, drafted: int | None) -> int | None:
        """Sample a token and add it to the reply. An error, such as the grammar's, fails only this job."""
        try:
            token, logprobs = self._sample(logits_of, row, sampler)
            if token in self._end_ids or (self._constraint and self._constraint.ends_turn(token)):
                self.finish("stop")
                return token
            replayed = bool(self._replay)
            if replayed and self._replay.popleft() != token:
                raise self._replay_differs()
            self.tokens.append(token)
            self._accepted += token == drafted
            reason = "length" if len(self.tokens) == self._limit else None
            if self._constraint:
                self._constraint.advance(token)
                reason = "stop" if self._constraint.complete else reason
            if self._loops and not reason and (warning := self._loops.add(token)):
                reason = "length"
                self._builder.warnings.append(warning)
            if last := self._builder.add(token, logprobs, reason is not None, replayed):
                self.finish(reason or "stop", last, replayed)
        except EdgeError as error:
            self.fail(error)
            return None
        return token

    def _sample(self, logits_of: LogitsOf, row: int, sampler: Sampler) -> tuple[int, list[Logprob]]:
        sampling, alternatives = self.options.sampling, self.options.logprobs
        if self._constraint and self._constraint.forced:
            token = self._constraint.forced[0]
            scores = {token: 0.0}
        else:
            allowed = self._constraint.allowed() if self._constraint else None
            if self._first_tokens is not None and len(self.tokens) == self.prompt_length:
                allowed = self._first_tokens if allowed is None else allowed & self._first_tokens
            logits = logits_of(row, allowed)
            if allowed is not None:
                mask(logits, allowed)
            adjusted = sampling.penalises or self._bias
            unadjusted = logits.copy() if adjusted and alternatives is not None else logits
            token = self.pick(logits, self.tokens, sampler)
            scores = {} if alternatives is None else sampler.logprobs(unadjusted, alternatives, token)
        if alternatives is None:
            return token, []
        entries = {each: Logprob(each, self._tokenizer.token_bytes(each), scores[each]) for each in scores}
        return token, [replace(entries[token], top=list(entries.values())[:alternatives])]

    def _replay_differs(self) -> ConflictError:
        return ConflictError(
            f"the reply can't be continued, since it differs from what was sent at token"
            f" {len(self.tokens) - self.prompt_length}; its prompt, options, seed, date or model has changed"
        )
