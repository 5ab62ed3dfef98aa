from edge.daemon.coalesce import WHOLE, Coalescer
from edge.protocol.reply import Piece, Usage

USAGE = Usage(1, 0, 5)
PIECES = [Piece("", [1]), Piece("a", [2]), Piece("b", [3]), Piece("c", [4]), Piece("d", [5], "stop", USAGE)]


def coalesced(interval):
    coalescer = Coalescer(interval, iter([0, 1, 2, 3, 4]).__next__)
    return [out for piece in PIECES if (out := coalescer.add(piece))]


def test_the_first_text_leaves_at_once_and_the_rest_by_interval():
    assert coalesced(2) == [Piece("a", [1, 2]), Piece("bc", [3, 4]), Piece("d", [5], "stop", USAGE)]


def test_reasoning_counts_as_text():
    assert Coalescer(2).add(Piece("", [1], reasoning="a")) == Piece("", [1], reasoning="a")


def test_a_whole_reply_leaves_once():
    assert coalesced(WHOLE) == [Piece("abcd", [1, 2, 3, 4, 5], "stop", USAGE)]
