"""The flags that the benchmarks share."""

import argparse

from edge.config.schema import DEFAULT_MODEL


def benchmark_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a hub name")
    parser.add_argument("--threads", type=int, default=2)
    return parser
