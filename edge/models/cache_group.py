"""Layers that share pages of the KV cache, and which of those pages a sequence needs."""

from typing import NamedTuple

from edge._core import lib
from edge.protocol.limits import MAX_BATCH

PAGE: int = lib.EDGE_PAGE  # positions


def pages_for(length: int) -> int:
    return -(-length // PAGE)


class CacheGroup(NamedTuple):
    """The layers that attend to every position, or those with a sliding window.

    A sequence keeps the windows of its last `MAX_BATCH` positions, whatever its steps' sizes were. The
    largest step needs that memory anyway, and the sequence can then always be cut back by that many tokens.
    """

    page_bytes: int
    window: int = 0  # the widest of its layers'; 0 if they don't slide

    def first_seen(self, position: int) -> int:
        """The index of the first page that attention reads at this position."""
        return max(0, position + 1 - self.window) // PAGE if self.window else 0

    def earliest(self, first_page: int) -> int:
        """The first position that reads no page before this one."""
        return first_page * PAGE + self.window - 1 if first_page else 0

    def first_kept(self, length: int) -> int:
        """The index of the first page that a sequence holds once it has grown to `length`."""
        return self.first_seen(length - MAX_BATCH)

    @property
    def most_positions(self) -> int | None:
        """The most that a sequence holds, counting whole pages. None if there is no limit."""
        return (pages_for(self.window + MAX_BATCH - 2) + 1) * PAGE if self.window else None

    def size(self, context: int) -> int:
        """The most bytes that one sequence holds on its way to `context` tokens."""
        return pages_for(min(context, self.most_positions or context)) * self.page_bytes
