"""Prints llvm-mca's estimates for our NEON code, beside llama.cpp's and other peers', as Markdown tables."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

from tools.bench.mca import drivers, scaling
from tools.bench.mca.drivers import CORES, Core, Cycles
from tools.bench.mca.peers import Peer, peers_named
from tools.bench.mca.scaling import PREFILL, Engine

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
        "--vs",
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="also compare products with a driver built elsewhere on piece.h; PATH may hold {core}, "
        "and of several drivers with one NAME the fastest counts",
    )
    parser.add_argument(
        "--driver", type=Path, help="another build of edge.c, to measure in place of this tree's"
    )
    args = parser.parse_args()
    if not all(1 <= tokens <= PREFILL for tokens in args.tokens):
        parser.error(f"--tokens must be from 1 to {PREFILL}")

    try:
        peers = peers_named(args.vs)
    except ValueError as error:
        parser.error(f"--vs: {error}")

    rows = [row for row in _rows(args) if row.table in args.tables]
    try:
        driver = args.driver or drivers.edge_driver()
        columns = [_column(rows, CORES[name], driver, not args.no_peer) for name in args.cores]
        for table in args.tables:
            lines = zip(rows, *columns, strict=True)
            cells = [[row.label, *cells] for row, *cells in lines if row.table == table]
            _print_table(_TITLES[table], args.cores, cells)
        for peer in peers:
            title = f"Matrix products: multiply-adds a cycle, Edge / {peer.name}"
            _print_table(title, args.cores, _beside(peer, driver, args))
    except (RuntimeError, OSError) as error:
        sys.exit(f"error: {error}")


def _print_table(title: str, cores: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    print(f"{title}\n\n| | {' | '.join(cores)} |\n|{'---|' * (len(cores) + 1)}\n{body}")


def _rows(args: argparse.Namespace) -> Iterator[Row]:
    for tokens in args.tokens:
        for layout in args.layouts:
            cost = partial(scaling.multiply_add, layout=layout, tokens=tokens)
            yield Row("products", _product_label(layout, tokens), cost)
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


def _product_label(layout: str, tokens: int) -> str:
    return f"{layout}, {tokens} token{'s' * (tokens > 1)}"


def _beside(peer: Peer, driver: Path, args: argparse.Namespace) -> Iterator[list[str]]:
    """A line for each product that the peer can do on any of the cores."""
    edge, cores = Peer("Edge", [str(driver)]), [CORES[name] for name in args.cores]
    lines: dict[tuple[int, str], dict[Core, str]] = {}
    for core, layout in product(cores, args.layouts):
        if theirs := peer.multiply_add(core, layout, args.tokens):
            for tokens, cost in edge.multiply_add(core, layout, args.tokens).items():
                cell = f"{1 / cost:.1f} / {1 / theirs[tokens]:.1f} = {theirs[tokens] / cost:.2f}×"
                lines.setdefault((tokens, layout), {})[core] = cell
    for tokens, layout in product(args.tokens, args.layouts):
        if cells := lines.get((tokens, layout)):
            yield [_product_label(layout, tokens), *(cells.get(core, "no kernel") for core in cores)]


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
    rows: Sequence[Row], core: Core, driver: Path, engine: Callable[[Row, Cycles], Engine]
) -> list[float]:
    return drivers.evaluate(driver, core, lambda cycles: [row.cost(engine(row, cycles)) for row in rows])


def _figure(row: Row, cycles: float) -> str:
    return f"{1 / cycles:.1f}" if row.table == "products" else f"{cycles / 1000:,.0f}"


if __name__ == "__main__":
    main()
