"""Picks the next token from logits, in the core."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Context

import numpy as np
from numpy.typing import NDArray

from edge._core import ffi, lib
from edge.board.isa import kernels_for
from edge.engines.protocol import Mask


@dataclass(frozen=True)
class Sampling:
    """The defaults are greedy, with every filter and penalty off."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    repeat_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    seed: int = 0  # 0 <= seed < 2**64

    @property
    def penalises(self) -> bool:
        return (self.repeat_penalty, self.presence_penalty, self.frequency_penalty) != (1, 0, 0)


def mask(logits: NDArray[np.float32], allowed: Mask) -> None:
    """Rule out the tokens whose bit is 0."""
    assert len(allowed) * 32 >= len(logits)
    values = ffi.from_buffer("float[]", logits, require_writable=True)
    lib.edge_mask(values, len(logits), ffi.from_buffer("uint32_t[]", allowed))


class LogitBias:
    """A number to add to each of some tokens' logits. One float32 addition is the same on every machine."""

    def __init__(self, biases: Mapping[int, float]) -> None:
        self._tokens = np.array(sorted(biases), np.intp)
        self._biases = np.array([biases[token] for token in sorted(biases)], np.float32)
        self.promotes = bool((self._biases > 0).any())  # whether an unlikely token may now win

    def apply(self, logits: NDArray[np.float32]) -> None:
        count = self._tokens.searchsorted(len(logits))  # a draft model's vocabulary may be shorter
        logits[self._tokens[:count]] += self._biases[:count]


class Sampler:
    """One thread at a time may call it."""

    def __init__(self, vocabulary: int, isa: str) -> None:
        self._vocabulary = vocabulary
        self._kernels = kernels_for(isa)
        self._scratch = ffi.new("uint32_t[]", lib.edge_sample_scratch(vocabulary))

    def logprobs(self, logits: NDArray[np.float32], count: int, chosen: int) -> dict[int, float]:
        """Of the `count` likeliest tokens that are possible at all, best first, and of `chosen`."""
        best = ffi.new("uint32_t[]", min(max(count, 1), self._vocabulary))
        values = ffi.from_buffer("float[]", logits)
        total = lib.edge_rank(self._kernels, values, self._vocabulary, best, len(best), self._scratch)
        ranked = sorted(
            (token for token in best if logits[token] > -np.inf), key=lambda token: -logits[token]
        )
        # The C library's logarithm may differ between machines.
        base = logits.item(ranked[0]) + float(Context().ln(Context().create_decimal(total))) if ranked else 0
        return {token: logits.item(token) - base for token in (*ranked, chosen)}

    def probability(self, logits: NDArray[np.float32], token: int) -> float:
        """At a temperature of 1. Its last digits may differ between machines."""
        best, values = ffi.new("uint32_t[1]"), ffi.from_buffer("float[]", logits)
        total: float = lib.edge_rank(self._kernels, values, self._vocabulary, best, 1, self._scratch)
        gap = logits.item(token) - logits.item(best[0])
        return math.exp(gap) / total if gap <= 0 < total else 0.0

    def pick(
        self,
        logits: NDArray[np.float32],
        sampling: Sampling,
        position: int,
        history: Sequence[int] = (),
    ) -> int:
        """The token for `position`. Penalties count `history`. Overwrites `logits`."""
        options = ffi.new("edge_sampling *", vars(sampling))
        values = ffi.from_buffer("float[]", logits, require_writable=True)
        if sampling.penalises:
            seen = ffi.new("uint32_t[]", list(history))
            lib.edge_penalise(options, values, self._vocabulary, seen, len(seen), self._scratch)
        token: int = lib.edge_sample(
            self._kernels, options, values, self._vocabulary, position, self._scratch
        )
        return token
