"""The workloads that are timed: a prefill or a decode, at some depth in the context."""

from collections.abc import Sequence
from dataclasses import dataclass

from edge.errors import SettingsError

DEEP = 3584  # with a prompt of 512, this fills the default context


@dataclass(frozen=True)
class Workload:
    phase: str  # "prefill" or "decode"
    tokens: int  # that are timed
    depth: int = 0  # tokens already in the sequence

    def __str__(self) -> str:
        return f"{self.phase} {self.tokens}" + (f" at depth {self.depth}" if self.depth else "")

    @property
    def context(self) -> int:
        """The context length that it needs, counting at least one prompt token and one sampled token."""
        if self.phase == "decode":
            return max(self.depth, 1) + 1 + self.tokens
        return self.depth + self.tokens if self.depth else self.tokens + 1


def plan(context: int, prefill: int, decode: int, depths: Sequence[int] | None = None) -> list[Workload]:
    """Both phases at each depth; by default at 0, and at DEEP or as near to it as fits."""
    if depths is None:
        depths = [0, max(0, min(DEEP, context - max(prefill, decode + 1)))]
    workloads = [
        work
        for depth in dict.fromkeys(depths)
        for work in (Workload("prefill", prefill, depth), Workload("decode", decode, depth))
        if work.tokens
    ]
    if not workloads:
        raise SettingsError("there is nothing to measure with 0 tokens of both prefill and decode")
    for work in workloads:
        if work.context > context:
            raise SettingsError(f"{work} needs a context of {work.context} tokens, and it is {context}")
    return workloads


def dummy_tokens(count: int, vocabulary: int) -> list[int]:
    """Token ids that are scattered over the vocabulary, and the same everywhere."""
    return [(1009 + 7919 * position) % vocabulary for position in range(count)]
