"""The engine that runs on llama.cpp."""

from collections.abc import Sequence

import llama_cpp as llama
import numpy as np
from numpy.typing import NDArray

from edge.board.isa import isas
from edge.config.phase import Phase
from edge.engines.llamacpp.context import Context, Row
from edge.engines.llamacpp.weights import Weights
from edge.engines.protocol import Run
from edge.errors import ContextError, EdgeError, RequestError
from edge.protocol.limits import MAX_SEQUENCES


class LlamaCppEngine:
    """llama.cpp takes a cache's memory all at once. So the cache starts with room for one sequence, and
    doubles when it runs out. Each sequence's tokens are kept too, to run again if it loses its state.
    """

    name = "llamacpp"
    recurrent, endless = True, False  # safe for any model: the scheduler then never truncates a sequence
    losses = 0

    def __init__(self, weights: Weights, *, context: int, kv: str, fingerprint: str) -> None:
        self.kv, self.context, self.fingerprint = kv, context, fingerprint
        self.isa = isas()[-1]  # used only by our sampler
        with weights.vocabulary() as vocabulary:
            self.vocabulary: int = llama.llama_vocab_n_tokens(vocabulary)
        self._weights = weights
        self._window: int = llama.llama_model_n_swa(weights.pointer)
        self._cache: Context | None = Context(weights, kv, context, 1)
        self._tokens: dict[int, list[int]] = {}  # each open sequence's tokens

    @property
    def cache(self) -> Context:
        if self._cache is None:
            raise EdgeError("the model is closed")
        return self._cache

    def room(self) -> int:
        return MAX_SEQUENCES - len(self._tokens)

    def open(self) -> int:
        if not self.room():
            raise RequestError(f"all {MAX_SEQUENCES} sequences are in use; finish or close a reply first")
        sequence = min(set(range(MAX_SEQUENCES)) - self._tokens.keys())
        if sequence == self.cache.sequences:
            self._grow(self.cache.positions, 2 * self.cache.sequences)
        self._tokens[sequence] = []
        return sequence

    def fork(self, sequence: int) -> int:
        tokens, copy = list(self._tokens[sequence]), self.open()
        self._tokens[copy] = tokens
        llama.llama_memory_seq_cp(self.cache.memory, sequence, copy, -1, -1)
        return copy

    def truncate(self, sequence: int, length: int) -> None:
        tokens, memory = self._tokens[sequence], self.cache.memory
        if not 0 <= length <= len(tokens):
            raise RequestError(f"can't cut a sequence of {len(tokens)} tokens to {length}")
        del tokens[length:]
        if self._held(sequence) <= length:
            return
        # A recurrent state can't go back, and a sliding window may have dropped what is needed again.
        dropped = llama.llama_memory_seq_pos_min(memory, sequence) > max(length - self._window, 0)
        if dropped or not llama.llama_memory_seq_rm(memory, sequence, length, -1):
            llama.llama_memory_seq_rm(memory, sequence, -1, -1)

    def release(self, sequence: int) -> None:
        if self._cache is not None:
            self.truncate(sequence, 0)
            del self._tokens[sequence]

    def step(self, runs: Sequence[Run], phase: Phase) -> NDArray[np.float32]:
        starts = [len(self._tokens[run.sequence]) for run in runs]
        rows: list[Row] = []
        for (sequence, tokens, logits, *_), start in zip(runs, starts, strict=True):
            end = start + len(tokens)
            if end > self.context:
                raise ContextError(f"{end} tokens don't fit in a context of {self.context}")
            rows += [(sequence, at, token, at >= end - logits) for at, token in enumerate(tokens, start)]
        try:
            # Growing the cache can lose a sequence's state, so each attempt first restores what is lost.
            while not (all(self._restore(run.sequence, phase) for run in runs) and self._run(rows, phase)):
                self._grow(2 * self.cache.positions, self.cache.sequences)
            for run in runs:
                self._tokens[run.sequence] += run.tokens
            return self.cache.logits(sum(run.logits for run in runs), self.vocabulary)
        except BaseException:
            for run, start in zip(runs, starts, strict=True):
                del self._tokens[run.sequence][start:]
                llama.llama_memory_seq_rm(self.cache.memory, run.sequence, -1, -1)
            raise

    def close(self) -> None:
        if self._cache is not None:
            self._cache.close()
            self._cache = None
            self._weights.close()

    def _held(self, sequence: int) -> int:
        """How many of its tokens are in the cache."""
        return int(llama.llama_memory_seq_pos_max(self.cache.memory, sequence)) + 1

    def _restore(self, sequence: int, phase: Phase) -> bool:
        """Run the tokens whose state was lost. False if the cache fills."""
        start = self._held(sequence)
        rows = [
            (sequence, at, token, False) for at, token in enumerate(self._tokens[sequence][start:], start)
        ]
        return all(self._run(rows[at : at + phase.batch], phase) for at in range(0, len(rows), phase.batch))

    def _run(self, rows: Sequence[Row], phase: Phase) -> bool:
        return not rows or self.cache.decode(rows, phase)

    def _grow(self, positions: int, sequences: int) -> None:
        old = self.cache
        if positions > old.positions >= MAX_SEQUENCES * self.context:
            raise EdgeError("llama.cpp finds no room in a cache that could hold every sequence")
        new = Context(self._weights, self.kv, positions, sequences)
        if not new.copy_from(old):
            llama.llama_memory_clear(new.memory, True)
        self._cache = new
        old.close()
