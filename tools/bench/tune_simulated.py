"""How often the search is within 3% of the optimum on the SIMULATED boards: `make tune-simulated`."""

import argparse
import random
from dataclasses import replace
from functools import cache

from edge.tune.labels import describe
from edge.util.table import table
from tools.fixtures.simulated_boards import BOARDS, Optimum, SimulatedBoard, SimulatedRunner, tuned

WITHIN = 0.97
SOAK_SECONDS = 600  # on the board that throttles, whose optimum is then the sustained one


@cache
def optimum(name: str) -> Optimum:
    return BOARDS[name].optimum(sustained=True)


def outcome(board: SimulatedBoard, best: Optimum, seed: int) -> tuple[float, float]:
    """The worse phase's share of its optimum, and the seconds that the search took."""
    search, winners, _ = tuned(SimulatedRunner(board, seed), soak_seconds=SOAK_SECONDS if board.heat else 0)
    shares = [best[phase][0] / board.cost(phase, each, sustained=True) for phase, each in winners.items()]
    return min(shares), search.took


def shaken(board: SimulatedBoard, seed: int) -> SimulatedBoard:
    """A board that the search was not developed on: every speed is moved at random."""
    rng = random.Random(seed)

    def near(value: float, spread: float) -> float:
        return value * rng.lognormvariate(0, spread)

    gpu = board.gpu
    assert gpu
    return replace(
        board,
        clusters=tuple(replace(each, macs=near(each.macs, 0.2)) for each in board.clusters),
        bus=tuple(near(each, 0.07) for each in board.bus),
        gpu=replace(
            gpu,
            macs=near(gpu.macs, 0.5),
            reads=near(gpu.reads, 0.3),
            tiles={key: near(value, 0.1) for key, value in gpu.tiles.items()},
            groups={key: near(value, 0.07) for key, value in gpu.groups.items()},
        ),
    )


def row(name: str, outcomes: list[tuple[float, float]], optimum_words: str = "") -> list[str]:
    shares = sorted(share for share, _ in outcomes)
    hits = sum(share >= WITHIN for share in shares)
    longest = max(seconds for _, seconds in outcomes)
    return [name, f"{hits} of {len(shares)}", f"{shares[0]:.1%}", f"{longest:.1f} s", optimum_words]


def main() -> int | str:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--shaken", type=int, default=60, help="boards with speeds moved at random")
    args = parser.parse_args()
    seeds, rows = range(args.first_seed, args.first_seed + args.runs), []
    for name, board in BOARDS.items():
        words = "; ".join(describe(each, board.space, phase) for phase, (_, each) in optimum(name).items())
        rows.append(row(name, [outcome(board, optimum(name), seed) for seed in seeds], words))
    missed = [each[0] for each in rows if int(each[1].split()[0]) < 0.95 * args.runs]
    with_gpus = [board for board in BOARDS.values() if board.gpu]
    others = [shaken(with_gpus[seed % len(with_gpus)], seed) for seed in range(args.shaken)]
    if others:
        rows.append(row("shaken", [outcome(each, each.optimum(), 0) for each in others]))
    print(table(["simulated board", "within 3%", "worst", "longest", "optimum: prefill; decode"], rows))
    return f"under 95% on: {', '.join(missed)}" if missed else 0


if __name__ == "__main__":
    raise SystemExit(main())
