"""Prints llvm-mca's estimates for our NEON code, beside llama.cpp's, as Markdown tables."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tools.bench.mca import drivers, scaling
from tools.bench.mca.drivers import CORES, Core, Piece
from tools.bench.mca.scaling import PREFILL, Engine

_COLUMNS = 1024  # whole units of every layout
_TITLES = {
    "products": "Matrix products: multiply-adds a cycle, Edge (share of the int8 peak) / llama.cpp",
    "attention": "A layer's attention: thousands of cycles a token, Edge / llama.cpp with its f16 cache",
    "layer": "A whole Q4_0 layer: thousands of cycles a token, Edge / llama.cpp",
    "blocks": "A layer's experts, or its DeltaNet, at Q4_K: thousands of cycles a token, Edge / llama.cpp",
}


class Row(NamedTuple):
    table: str
    label: str
    cost: Callable[[Engine], float]  # cycles
    cache: str = "q8"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.mca", description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=_TITLES, default=list(_TITLES))
    parser.add_argument("--cores", nargs="+", choices=CORES, default=list(CORES))
    parser.add_argument("--layouts", nargs="+", default=["Q4_0", "Q8_0", "Q5_0", "Q4_K", "Q6_K"])
    parser.add_argument("--tokens", nargs="+", type=int, default=[PREFILL, 1, 2, 4, 8], help="in a product")
    parser.add_argument("--depths", nargs="+", type=int, default=[512, 4096])
    parser.add_argument("--caches", nargs="+", choices=("q8", "f16"), default=["q8", "f16"])
    parser.add_argument("--no-peer", action="store_true", help="leave llama.cpp out")
    parser.add_argument(
        "--driver", type=Path, help="another build of edge.c, to measure in place of this tree's"
    )
    args = parser.parse_args()
    if not all(1 <= tokens <= PREFILL for tokens in args.tokens):
        parser.error(f"--tokens must be from 1 to {PREFILL}")

    rows = [row for row in _rows(args) if row.table in args.tables]
    try:
        driver = args.driver or drivers.edge_driver()
        columns = [_column(rows, CORES[name], driver, not args.no_peer) for name in args.cores]
    except (RuntimeError, OSError) as error:
        sys.exit(f"error: {error}")
    for table in args.tables:
        print(f"{_TITLES[table]}\n\n| | {' | '.join(args.cores)} |\n|{'---|' * (len(args.cores) + 1)}")
        for row, *cells in zip(rows, *columns, strict=True):
            if row.table == table:
                print(f"| {row.label} | {' | '.join(cells)} |")
        print()


def _rows(args: argparse.Namespace) -> Iterator[Row]:
    for tokens in args.tokens:
        for layout in args.layouts:
            label = f"{layout}, {tokens} token{'s' * (tokens > 1)}"
            yield Row("products", label, partial(_multiply_add, layout=layout, tokens=tokens))
    for cache in args.caches:
        for phase, tokens in (("prefill", PREFILL), ("decode", 1)):
            for depth in args.depths:
                label = f"{cache}, {phase} at {depth:,}"
                yield Row("attention", label, partial(scaling.attention, tokens=tokens, depth=depth), cache)
                yield Row(
                    "layer", label, partial(scaling.layer, layout="Q4_0", tokens=tokens, depth=depth), cache
                )
    for phase, tokens in (("prefill", PREFILL), ("decode", 1)):
        yield Row("blocks", f"experts, {phase}", partial(scaling.experts, layout="Q4_K", tokens=tokens))
        yield Row("blocks", f"DeltaNet, {phase}", partial(scaling.delta_net, layout="Q4_K", tokens=tokens))
        yield Row(
            "blocks", f"the same without its products, {phase}", partial(scaling.delta_rule, tokens=tokens)
        )


def _multiply_add(engine: Engine, layout: str, tokens: int) -> float:
    return scaling.product(engine, layout, tokens, _COLUMNS).slope / _COLUMNS


def _column(rows: Sequence[Row], core: Core, driver: Path, with_peer: bool) -> list[str]:
    ours = _costs(rows, core, driver, lambda row, cycles: Engine(cycles, (row.cache,), False))
    cells = [
        _figure(row, cost) + (f" ({1 / cost / core.peak:.0%})" if row.table == "products" else "")
        for row, cost in zip(rows, ours, strict=True)
    ]
    if not with_peer:
        return cells
    peer = drivers.peer_driver(core)
    theirs = _costs(rows, core, peer, lambda _, cycles: Engine(cycles, ("flash", "plain"), True))
    return [
        f"{cell} / {_figure(row, other)} = {other / cost:.2f}×"
        for row, cell, cost, other in zip(rows, cells, ours, theirs, strict=True)
    ]


def _costs(
    rows: Sequence[Row], core: Core, driver: Path, engine: Callable[[Row, Callable[[Piece], float]], Engine]
) -> list[float]:
    """A dry run lists the pieces, so that one process can run them all."""
    wanted: dict[Piece, float] = {}
    for row in rows:
        row.cost(engine(row, lambda piece: wanted.setdefault(piece, 0.0)))
    cycles = drivers.measure(driver, core, wanted)
    return [row.cost(engine(row, cycles.__getitem__)) for row in rows]


def _figure(row: Row, cycles: float) -> str:
    return f"{1 / cycles:.1f}" if row.table == "products" else f"{cycles / 1000:,.0f}"


if __name__ == "__main__":
    main()
