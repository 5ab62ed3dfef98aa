"""Runs texts through an encoder, several in a step and without padding, and pools each into one vector."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge.config.phase import Phase
from edge.engines.native import NativeEngine
from edge.engines.protocol import Run
from edge.errors import ContextError, RequestError
from edge.generation.options import check_switch
from edge.models.ops import Buffer
from edge.protocol.limits import MAX_BATCH
from edge.text.chat.messages import check_text
from edge.text.tokenizers.encoders import EncoderCodec, Framed

Floats = NDArray[np.float32]

_CHARACTERS_PER_TOKEN = 32  # no more of a text is tokenized than could ever fit; prose has about four


@dataclass
class EncoderJob:
    """One request's texts, and the vectors of the first so many of them."""

    texts: list[Framed]
    truncated: list[int]  # the indices of those that were cut
    width: int
    vectors: list[Floats] = field(default_factory=list)

    @property
    def finished(self) -> bool:
        return len(self.vectors) == len(self.texts)

    def result(self) -> Floats:
        return np.array(self.vectors, np.float32).reshape(-1, self.width)


class Encoder:
    """Any thread may make jobs. `step` uses the engine, so only one may call it at a time."""

    def __init__(self, engine: NativeEngine, codec: EncoderCodec) -> None:
        packed = engine.packed
        self._engine, self._codec, self._name = engine, codec, packed.name
        self._settings: dict[str, Any] = packed.config["encoder"]
        self._width: int = packed.config["width"]
        self.scores: bool = self._settings["scores"]
        tables = (packed.weights[name] for name in ("positions", "segments"))
        positions, segments = (
            engine.program.buffers[Buffer.WEIGHTS][each.offset :][: 4 * each.columns].view(np.float32)
            for each in tables
        )
        # By segment and position, the vector that a row brings.
        sums = segments.reshape(-1, 1, self._width) + positions.reshape(-1, self._width)[: engine.context]
        self._inputs = [list(segment) for segment in sums]

    def embedding(
        self, texts: object, prefix: object = None, dimensions: object = None, truncate: object = None
    ) -> EncoderJob:
        if self.scores:
            raise RequestError(f"{self._name} is a cross-encoder; it can rerank, but makes no embeddings")
        prefixes, purpose = (
            self._settings["prefixes"],
            self._settings["default_prefix"] if prefix is None else prefix,
        )
        if purpose is not None and check_text(purpose, "prefix") not in prefixes:
            raise RequestError(
                f"{self._name} names no prefix {purpose!r}; it has {', '.join(prefixes) or 'none'}"
            )
        width = self._width if dimensions is None else dimensions
        if isinstance(width, bool) or not isinstance(width, Integral) or not 0 < int(width) <= self._width:
            raise RequestError(f"dimensions must be a whole number from 1 to {self._width}")
        start = prefixes.get(purpose, "")
        return self._job(
            [(start + text,) for text in _checked(texts, "texts")], "texts", int(width), truncate
        )

    def reranking(self, query: object, documents: object, truncate: object = None) -> EncoderJob:
        if not self.scores:
            raise RequestError(f"{self._name} makes embeddings; to rerank, use a cross-encoder")
        pairs = [(check_text(query, "the query"), each) for each in _checked(documents, "documents")]
        return self._job(pairs, "documents", 1, truncate)

    def step(self, jobs: Sequence[EncoderJob], phase: Phase) -> None:
        """The job with the fewest texts left goes first, so that a query doesn't wait for an index."""
        engine, chosen, rows = self._engine, list[tuple[EncoderJob, Framed]](), 0
        for job in sorted(jobs, key=lambda job: len(job.texts) - len(job.vectors)):
            for text in job.texts[len(job.vectors) :][: engine.room() - len(chosen)]:
                if rows + len(text.tokens) > MAX_BATCH:
                    break
                chosen.append((job, text))
                rows += len(text.tokens)
        runs: list[Run] = []
        try:
            for _, (tokens, segments) in chosen:
                last = len(self._inputs) - 1  # RoBERTa has one segment for both texts
                vectors = {at: self._inputs[min(segment, last)][at] for at, segment in enumerate(segments)}
                runs.append(Run(engine.open(), tokens, 0, len(tokens), vectors, causal=False))
            engine.step(runs, phase)
        finally:
            for run in runs:
                engine.release(run.sequence)
        states, end = engine.hidden_states(), 0
        for job, text in chosen:
            job.vectors.append(self._pooled(states[end : (end := end + len(text.tokens)), : job.width]))

    def _job(self, items: Sequence[Sequence[str]], what: str, width: int, truncate: object) -> EncoderJob:
        context, may_cut = self._engine.context, check_switch("truncate", truncate)
        job, most = EncoderJob([], [], width), context * _CHARACTERS_PER_TOKEN
        for index, texts in enumerate(items):
            starts = [text[:most] for text in texts]
            framed = self._codec.framed(starts)
            if len(framed.tokens) > context or starts != list(texts):
                if not may_cut:
                    size = (
                        f"{len(framed.tokens)} tokens" if starts == list(texts) else f"over {most} characters"
                    )
                    raise ContextError(
                        f"{what}[{index}] has {size}, but {self._name} takes {context} tokens;"
                        " split it, or set truncate"
                    )
                framed = self._codec.framed(starts, context)
                job.truncated.append(index)
            if not 0 < len(framed.tokens) <= context:
                raise ContextError(f"a context of {context} leaves no room for {what}[{index}]")
            job.texts.append(framed)
        return job

    def _pooled(self, states: Floats) -> Floats:
        """The sums are in float64 and in a fixed order, so the result is the same on every machine."""
        pooling = self._settings["pooling"]
        if pooling == "mean":
            vector = np.add.accumulate(states, 0, np.float64)[-1] / len(states)
        else:
            vector = states[0 if pooling == "first" else -1].astype(np.float64)
        if self._settings["normalised"]:
            vector /= math.sqrt(np.add.accumulate(vector * vector)[-1]) or 1
        result: Floats = vector.astype(np.float32)
        return result


def _checked(texts: object, what: str) -> list[str]:
    if not isinstance(texts, list | tuple):
        raise RequestError(f"{what} must be a list of strings, not {type(texts).__name__}")
    return [check_text(text, f"{what}[{index}]") for index, text in enumerate(texts)]
