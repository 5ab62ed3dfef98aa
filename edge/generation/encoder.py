"""Runs texts through an encoder, several in a step and without padding, and pools each into one vector."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral

import numpy as np

from edge.config.phase import Phase
from edge.engines.native import NativeEngine
from edge.engines.text_encoder import Floats, normalised, pooled
from edge.errors import ContextError, RequestError
from edge.generation.options import check_switch
from edge.models.encoder import settings_of
from edge.text.chat.messages import check_text
from edge.text.tokenizers.encoders import EncoderCodec, Framed
from edge.text.tokenizers.slices import find_excess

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
        self._settings = settings_of(packed.config)
        assert engine.graph.hidden_state
        self.scores = self._settings.scores
        self.width = 1 if self.scores else engine.graph.hidden_state.width

    def embedding(
        self, texts: object, prefix: object = None, dimensions: object = None, truncate: object = None
    ) -> EncoderJob:
        if self.scores:
            raise RequestError(f"{self._name} is a cross-encoder; it can rerank, but makes no embeddings")
        prefixes, purpose = (
            self._settings.prefixes,
            self._settings.default_prefix if prefix is None else prefix,
        )
        if purpose is not None and check_text(purpose, "prefix") not in prefixes:
            raise RequestError(
                f"{self._name} names no prefix {purpose!r}; it has {', '.join(prefixes) or 'none'}"
            )
        width = self.width if dimensions is None else dimensions
        if isinstance(width, bool) or not isinstance(width, Integral) or not 0 < int(width) <= self.width:
            raise RequestError(f"dimensions must be a whole number from 1 to {self.width}")
        start = "" if purpose is None else prefixes[str(purpose)]
        return self._job(
            [(start + text,) for text in _checked(texts, "texts")], "texts", int(width), truncate
        )

    def reranking(self, query: object, documents: object, truncate: object = None) -> EncoderJob:
        if not self.scores:
            raise RequestError(f"{self._name} makes embeddings; to rerank, use a cross-encoder")
        pairs = [(check_text(query, "the query"), each) for each in _checked(documents, "documents")]
        return self._job(pairs, "documents", self.width, truncate)

    def step(self, jobs: Sequence[EncoderJob], phase: Phase) -> None:
        """The job with the fewest texts left goes first, so that a query doesn't wait for an index.

        A step has up to `phase.batch` rows, or one text that is longer.
        """
        engine, chosen, rows = self._engine, list[tuple[EncoderJob, Framed]](), 0
        for job in sorted(jobs, key=lambda job: len(job.texts) - len(job.vectors)):
            done = len(job.vectors)
            for text in job.texts[done : done + engine.room() - len(chosen)]:
                if chosen and rows + len(text.tokens) > phase.batch:
                    break
                chosen.append((job, text))
                rows += len(text.tokens)
        for (job, _), whole in zip(chosen, pooled(engine, [text for _, text in chosen], phase), strict=True):
            vector = whole[: job.width]
            job.vectors.append(normalised(vector) if self._settings.normalised else vector)

    def _job(self, items: Sequence[Sequence[str]], what: str, width: int, truncate: object) -> EncoderJob:
        context, may_cut = self._engine.context, check_switch("truncate", truncate)
        job = EncoderJob([], [], width)
        for index, texts in enumerate(items):
            starts = [self._start_of(text) for text in texts]
            parts = [self._codec.encode([start]) for start in starts]
            framed = self._codec.framed(parts)
            if len(framed.tokens) > context or starts != list(texts):
                if not may_cut:
                    most = max(map(len, starts))
                    size = (
                        f"{len(framed.tokens)} tokens" if starts == list(texts) else f"over {most} characters"
                    )
                    raise ContextError(
                        f"{what}[{index}] has {size}, but {self._name} takes {context} tokens;"
                        " split it, or set truncate"
                    )
                framed = self._codec.framed(parts, context)
                job.truncated.append(index)
            if not 0 < len(framed.tokens) <= context:
                raise ContextError(f"a context of {context} leaves no room for {what}[{index}]")
            job.texts.append(framed)
        return job

    def _start_of(self, text: str) -> str:
        """The text, or a start of it that is already too long."""
        context = self._engine.context
        start = text[: context * _CHARACTERS_PER_TOKEN]
        excess = find_excess(start, lambda part: self._codec.encode([part]), context)
        return start[: excess.characters] if excess else start


def _checked(texts: object, what: str) -> list[str]:
    if not isinstance(texts, list | tuple):
        raise RequestError(f"{what} must be a list of strings, not {type(texts).__name__}")
    return [check_text(text, f"{what}[{index}]") for index, text in enumerate(texts)]
