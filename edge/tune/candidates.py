"""The settings that are worth trying on a board."""

from edge.board.detect import Board
from edge.engines.protocol import MAX_THREADS, Phase

COUNTS = (1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 48)


def candidates(board: Board, batch: int) -> list[Phase]:
    """Fewest threads first. They stay on the fast cores while they fit there."""
    most = min(board.threads_on(board.allowed), MAX_THREADS)
    return [
        Phase(threads, board.fast if threads <= len(board.fast) else board.allowed, batch)
        for threads in sorted({*COUNTS, len(board.fast), most})
        if threads <= most
    ]
