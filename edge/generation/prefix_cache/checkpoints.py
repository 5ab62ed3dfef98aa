"""Chooses the positions at which prefill takes snapshots.

With full attention, one snapshot serves every shorter prefix. A sliding window reaches only a little way
back, and a recurrent state not at all, so these are also kept wherever a later prompt is likely to differ.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable

from edge.engines.snapshots import Snapshots
from edge.models.cache_group import PAGE

Checkpoints = dict[int, bool]  # positions in ascending order, each with whether to save it to disk

INTERVAL = 256  # the fewest tokens between a recurrent model's regular checkpoints
_INTERVALS_SHARE = 8  # those of one prompt take at most this part of the budget
_WORTH = 32  # tokens; a checkpoint that saves fewer would not repay its extra step and its memory


def for_prompt(snapshots: Snapshots, length: int, boundaries: Callable[[], Iterable[int]]) -> Checkpoints:
    """`boundaries` finds the starts of messages."""
    earliest = snapshots.earliest(length)
    if not earliest:
        return {length: True}
    # A repeat of this prompt must compute its last token, to get logits.
    last = length if earliest < length else length - 1
    # A snapshot from before any page has left its window serves every shorter prefix.
    whole = (bisect_right(range(length), 0, key=snapshots.earliest) - 1) // PAGE * PAGE
    places = dict.fromkeys(_regular(snapshots, length), False)
    places |= dict.fromkeys([whole, last, *(at for at in boundaries() if whole < at < earliest)], True)
    return {place: places[place] for place in sorted(places) if place >= _WORTH}


def with_branch(snapshots: Snapshots, planned: Checkpoints, reused: int, shared: int) -> Checkpoints:
    """Adds one where a prompt parts from an earlier one, after `shared` tokens, if it couldn't resume there.

    The next prompt probably parts there too, as when a system message has the time in it.
    """
    if shared < reused + _WORTH or any(snapshots.earliest(place) <= shared < place for place in planned):
        return planned
    return dict(sorted((planned | {shared: True}).items()))


def _regular(snapshots: Snapshots, length: int) -> range:
    """A model with sliding windows has none, since they would keep all its pages."""
    if any(group.window for group in snapshots.groups):
        return range(0)
    interval = INTERVAL
    while (length - 1) // interval * snapshots.state_bytes > snapshots.budget // _INTERVALS_SHARE:
        interval *= 2  # so that a longer prompt's checkpoints are among a shorter one's
    return range(interval, length, interval)
