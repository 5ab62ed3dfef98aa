"""Times an encoder on texts of a few lengths."""

import hashlib
import os
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from edge.bench.stats import Stats
from edge.bench.workload import dummy_tokens
from edge.board.memory import peak_memory
from edge.generation.encoder import EncoderJob
from edge.runtime.model import Model
from edge.text.tokenizers.encoders import Framed

LENGTHS = (16, 128)  # tokens, as in a query and in a paragraph
_TIMED_TOKENS = 1024  # at least, in each run


@dataclass(frozen=True)
class EncoderResult:
    tokens: int  # in each text
    texts_per_second: Stats
    tokens_per_second: Stats


@dataclass(frozen=True)
class EncoderReport:
    model: str
    settings: dict[str, Any]
    repeats: int
    results: list[EncoderResult]
    peak_memory_bytes: int
    vectors_hash: str


def measure_encoder(model: Model, longest: int, repeats: int) -> EncoderReport:
    """Texts have up to `longest` tokens. Tokenising is not timed."""
    longest, results = min(longest, model.context), []
    first = _encoded(model, min(LENGTHS[0], model.context), 1)  # which also pages the weights in
    for length in sorted({min(each, longest) for each in (*LENGTHS, longest)}):
        count, speeds = -(-_TIMED_TOKENS // length), []
        for _ in range(repeats):
            start = perf_counter()
            _encoded(model, length, count)
            speeds.append(count / (perf_counter() - start))
        results.append(EncoderResult(length, Stats.of(speeds), Stats.of(each * length for each in speeds)))
    digest = hashlib.sha256(first).hexdigest()[:16]
    return EncoderReport(model.name, model.settings, repeats, results, peak_memory(os.getpid()), digest)


def _encoded(model: Model, length: int, count: int) -> bytes:
    text = Framed(dummy_tokens(length, model.engine.vocabulary))
    job = EncoderJob([text] * count, [], model.require_encoder().width)
    while not job.finished:
        model.step_encoder([job])
    return job.result().tobytes()
