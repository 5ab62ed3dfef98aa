"""The time that a board would take for a dense model's work, from llvm-mca's cycles and the memory bus."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from edge._core import lib
from edge.formats.blocks import TYPES
from edge.models.cache_group import PAGE
from edge.models.graph import Graph
from edge.models.ops import Op
from tools.bench.mca import drivers, scaling

_COUNTED_ROWS = (1, 2, 3, 4, 8, scaling.PREFILL)  # the others are interpolated
_LAYOUTS = {getattr(lib, f"EDGE_{name}"): name for name in TYPES}


class Board(NamedTuple):
    core: str  # llvm-mca's model of its fast cores
    cores: int
    ghz: float
    bus: float  # GB/s


# The Pi 4's bus is assumed. The others' are the middle of what sbc-bench's users have published.
BOARDS = {
    "Pi 4": Board("cortex-a72", 4, 1.8, 4),
    "Pi 5": Board("neoverse-n1", 4, 2.4, 14.5),
    "RK3588": Board("neoverse-n1", 4, 2.3, 21),
    "Orion O6": Board("cortex-a710", 8, 2.5, 27.5),
}


@cache
def _engine(core_name: str, peer: bool) -> scaling.Engine:
    core = drivers.CORES[core_name]
    driver = drivers.peer_driver(core) if peer else drivers.edge_driver()
    cycles = cache(lambda piece: drivers.measure(driver, core, [piece])[piece])
    return scaling.Engine(cycles, ("flash", "plain") if peer else ("q8",), peer)


class Timing:
    """One engine on one board. Memory reads and arithmetic either `overlap` fully, or their times add."""

    def __init__(self, board: Board, peer: bool, overlap: bool) -> None:
        self._board, self._overlap, self._engine = board, overlap, _engine(board.core, peer)

    def layers(self, graph: Graph, rows: int, depth: int) -> float:
        ops, head = graph.ops[: graph.head], graph.head_matrix
        cycles = self._products(ops, rows)
        for op in ops:
            if op.code == lib.EDGE_OP_ATTENTION:  # scaled from SmolLM2-360M's layer, by the queries' width
                attention = partial(scaling.attention, self._engine, depth=min(depth, op.window or depth))
                scale = op.number * op.width / scaling.WIDTH
                cycles += scale * (_at(attention, rows) + _at(partial(scaling.rest, self._engine), rows))
        cached = sum(each.page_bytes / PAGE * min(depth, each.window or depth) for each in graph.cache_groups)
        return self._seconds(cycles, graph.bytes_per_token - (head.size if head else 0) + cached)

    def head(self, graph: Graph, rows: int) -> float:
        assert graph.head_matrix
        return self._seconds(self._products(graph.ops[graph.head :], rows), graph.head_matrix.size)

    def sketch(self, weights: int, size: int, rows: int) -> float:
        """Its kernel is taken to cost what Q4_0's does, which has the same dots and more scaling."""
        return self._seconds(weights * _at(partial(self._multiply_add, "Q4_0"), rows), size)

    def _products(self, ops: Iterable[Op], rows: int) -> float:
        sizes: dict[str, int] = {}
        for op in ops:
            if op.code == lib.EDGE_OP_MATMUL and not _LAYOUTS[op.format].startswith(("F", "BF")):
                sizes[_LAYOUTS[op.format]] = sizes.get(_LAYOUTS[op.format], 0) + op.width * op.number
        return sum(size * _at(partial(self._multiply_add, layout), rows) for layout, size in sizes.items())

    def _multiply_add(self, layout: str, rows: int) -> float:
        return scaling.multiply_add(self._engine, layout, rows)

    def _seconds(self, cycles: float, size: float) -> float:
        times = (cycles / self._board.cores / self._board.ghz / 1e9, size / self._board.bus / 1e9)
        return max(times) if self._overlap else sum(times)


def _at(cycles_per_row: Callable[[int], float], rows: int) -> float:
    """The cycles of that many rows."""
    rows_counted = min(rows, scaling.PREFILL)
    ends = [max(each for each in _COUNTED_ROWS if each <= rows_counted)]
    ends.append(min(each for each in _COUNTED_ROWS if each >= rows_counted))
    total = np.interp(rows_counted, ends, [each * cycles_per_row(each) for each in ends])
    return float(total) * rows / rows_counted
