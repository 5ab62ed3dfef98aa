"""Removes the BPE merges that are not needed, which would only take memory."""

from collections import Counter
from itertools import pairwise
from typing import Any


def needed_merges(merges: list[Any], controls: set[str]) -> list[Any]:
    """Drop what would build a control token out of text, and what can never apply. Changes `merges`."""
    if any(not isinstance(merge, str) and not _fits_a_line(*merge) for merge in merges):
        pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in merges)
        return [(left, right) for left, right in pairs if left + right not in controls]
    for index, merge in enumerate(merges):
        if not isinstance(merge, str):
            merges[index] = " ".join(merge)  # "a b" is smaller than a pair
    return _reachable([merge for merge in merges if merge.replace(" ", "") not in controls])


def _fits_a_line(left: str, right: str) -> bool:
    return " " not in left and " " not in right


def _reachable(merges: list[str]) -> list[str]:
    """Many vocabularies list every way of cutting a token in two, which doubles their merges.

    A token's characters always merge in the same order, whatever surrounds them, so only one cut can apply.
    """
    ranks = {merge: rank for rank, merge in enumerate(merges)}
    cuts = Counter(merge.replace(" ", "") for merge in ranks)
    for token, count in cuts.items():
        if count > 1 and (used := _last_merge(token, ranks)):
            for cut in range(1, len(token)):
                if (merge := f"{token[:cut]} {token[cut:]}") != used:
                    ranks.pop(merge, None)
    return sorted(ranks, key=ranks.__getitem__)


def _last_merge(token: str, ranks: dict[str, int]) -> str | None:
    never = 1 << 62
    parts = list(token)
    joins = [ranks.get(f"{left} {right}", never) for left, right in pairwise(parts)]
    while len(parts) > 2:
        best = min(joins)
        if best == never:
            return None
        at = joins.index(best)
        parts[at] += parts.pop(at + 1)
        del joins[at]
        if at > 0:
            joins[at - 1] = ranks.get(f"{parts[at - 1]} {parts[at]}", never)
        if at < len(joins):
            joins[at] = ranks.get(f"{parts[at]} {parts[at + 1]}", never)
    return " ".join(parts)
