"""Times real replies with speculative decoding and without, and counts the bytes that each token reads."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from time import perf_counter
from typing import Any, NamedTuple

from edge.bench.stats import Stats
from edge.errors import EdgeError, RequestError
from edge.protocol.reply import Reply, reply_from
from edge.runtime.model import Model
from edge.text.chat.prompt import Prompt

_LOOP = 8  # tokens. A reply loops if over half of its runs of this length have come before


class Decoded(NamedTuple):
    """One reply, from its first token on."""

    reply: Reply
    gaps: list[float]  # seconds between its pieces
    bytes_read: float

    @property
    def tokens(self) -> int:
        return len(self.reply.tokens) - 1


@dataclass(frozen=True)
class TextResult:
    replies: int  # that were counted
    tokens: int
    plain_tokens_per_second: float
    tokens_per_second: float
    speedup: Stats  # reply by reply
    plain_bytes_per_token: float
    bytes_per_token: float
    drafted_tokens: int
    accepted_tokens: int
    longest_pause: Stats  # of each reply, in plain steps


def as_prompt(model: Model, question: str) -> Prompt:
    """A chat, or for a model without a template, a text that it will continue with an answer."""
    chat = [{"role": "user", "content": question}]
    try:
        model.encode(chat)
    except RequestError:
        return f"Question: {question}\nAnswer:"
    return chat


def decode(model: Model, prompt: Prompt, options: Mapping[str, Any]) -> Decoded:
    pieces, times, first_bytes = [], [], 0.0
    for piece in model.stream(prompt, **options):
        times.append(perf_counter())
        pieces.append(piece)
        first_bytes = first_bytes or model.bytes_read or 0.0
    gaps = [later - earlier for earlier, later in pairwise(times)]
    return Decoded(reply_from(pieces), gaps, (model.bytes_read or 0.0) - first_bytes)


def measure_text(plain: Model, speculating: Model, prompts: Sequence[Prompt], **options: Any) -> TextResult:
    """The two models answer each prompt in turn. A reply that loops would flatter the drafters, so it is left
    out, and so is one of a single token.
    """
    # With one seed for all, sampled replies would resemble each other, and be too easy to guess.
    seeded = [(prompt, options | {"seed": seed}) for seed, prompt in enumerate(prompts, 100)]
    pairs = [(decode(plain, *request), decode(speculating, *request)) for request in seeded]
    if any(without.reply != using.reply for without, using in pairs):
        raise EdgeError("a reply with speculation differs from the plain one; run edge doctor")
    if not (pairs := [pair for pair in pairs if pair[0].tokens > 0 and not _loops(pair[0].reply.tokens)]):
        raise EdgeError(f"every reply of {plain.name} loops or is empty, so there is nothing to time")
    plains, fasts = [without for without, _ in pairs], [using for _, using in pairs]
    tokens = sum(each.tokens for each in plains)
    return TextResult(
        replies=len(pairs),
        tokens=tokens,
        plain_tokens_per_second=tokens / sum(sum(each.gaps) for each in plains),
        tokens_per_second=tokens / sum(sum(each.gaps) for each in fasts),
        speedup=Stats.of(sum(without.gaps) / sum(using.gaps) for without, using in pairs),
        plain_bytes_per_token=sum(each.bytes_read for each in plains) / tokens,
        bytes_per_token=sum(each.bytes_read for each in fasts) / tokens,
        drafted_tokens=sum(each.reply.usage.drafted_tokens for each in fasts),
        accepted_tokens=sum(each.reply.usage.accepted_tokens for each in fasts),
        longest_pause=Stats.of(max(using.gaps) / statistics.median(without.gaps) for without, using in pairs),
    )


def _loops(tokens: list[int]) -> bool:
    runs = [tuple(tokens[start : start + _LOOP]) for start in range(len(tokens) - _LOOP + 1)]
    return 2 * len(set(runs)) < len(runs)
