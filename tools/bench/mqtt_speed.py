"""The decode speed through a broker and a daemon, relative to the same model's in this process.

python -m tools.bench.mqtt_speed [--model M] [--threads 2] [--repeats 60]
"""

import argparse
import sys
from collections.abc import Iterable
from time import perf_counter
from typing import Any

import edge
from edge.bench.prompts import PROSE
from edge.bench.stats import Stats
from edge.cli.main import guarded
from edge.errors import EdgeError
from tools.bench.options import benchmark_parser
from tools.fixtures.temp_daemon import temp_broker, temp_daemon


def decode(pieces: Iterable[edge.Piece]) -> tuple[float, list[int]]:
    """Tokens a second from the first piece to the last, and the tokens."""
    timed = [(perf_counter(), piece.tokens) for piece in pieces]
    tokens = [token for _, each in timed for token in each]
    return (len(tokens) - len(timed[0][1])) / (timed[-1][0] - timed[0][0]), tokens


def run(args: argparse.Namespace) -> int:
    # Without speculation, each token is one step.
    load: dict[str, Any] = {
        "threads": args.threads,
        "quant": args.quant,
        "speculate": False,
        "disk_cache_mb": 0,
    }
    options: dict[str, Any] = {"max_tokens": args.tokens, "ignore_eos": True, "temperature": 0}
    with edge.load(args.model, **load) as model, temp_broker() as port:
        url = f"mqtt://127.0.0.1:{port}"
        with temp_daemon({"model": args.model, "load": load, "mqtt": {"url": url}}):
            ways: list[edge.Model | edge.Client] = [model, edge.Client(mqtt=url)]
            ratios = []
            for repeat in range(args.repeats + 1):  # the first warms both
                prompt = [{"role": "user", "content": PROSE[repeat % len(PROSE)]}]
                runs = {
                    way: decode(way.stream(prompt, **options)) for way in ways[:: -1 if repeat % 2 else 1]
                }
                (direct, expected), (through, tokens) = (runs[way] for way in ways)
                if tokens != expected:
                    raise EdgeError("the daemon's tokens differ from this process's")
                print(f"{direct:.1f} tokens/s in process, {through:.1f} through MQTT", file=sys.stderr)
                ratios.append(through / direct)
    print(f"{args.model}:{args.quant}, {args.threads} threads, {args.repeats} pairs of {args.tokens} tokens.")
    print(f"Decode through MQTT over in process: {Stats.of(ratios[1:]):.3f}")
    return 0


if __name__ == "__main__":
    parser = benchmark_parser(__doc__)
    add = parser.add_argument
    add("--quant", default="Q8_0")
    add("--tokens", type=int, default=200)
    add("--repeats", type=int, default=60)
    sys.exit(guarded(lambda: run(parser.parse_args())))
