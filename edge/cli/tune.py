"""`edge-tune`: measure this board, and save its best settings for a model."""

import argparse
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path

from edge.cli.main import guarded
from edge.cli.options import MODEL_HELP, add_model_options, model_keywords


def seconds(text: str) -> float:
    if not 0 < (value := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help=MODEL_HELP)
    add("--budget", type=seconds, default=60.0, metavar="SECONDS", help="time to measure for (default: 60)")
    add("--json", action="store_true", help="print the result as JSON")
    add("--report", type=Path, metavar="FILE", help="also write the measurements as an HTML page")
    add_model_options(parser, "context", "quant", "kv", "tokenizer", "engine")


def run(args: argparse.Namespace) -> int:
    import edge
    from edge.prepare import DEFAULT_MODEL
    from edge.tune import report
    from edge.tune.tuner import tune

    keywords = model_keywords(args)
    with edge.load(args.model or DEFAULT_MODEL, **keywords) as model:
        tuning = tune(model, args.budget, lambda line: print(line, file=sys.stderr))
    print(json.dumps(report.as_dict(tuning), indent=2) if args.json else report.as_text(tuning))
    if args.report:
        args.report.write_text(report.as_html(tuning), encoding="utf-8", errors="replace")
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="edge-tune", description="Find this board's best settings.")
    add_arguments(parser)
    args = parser.parse_args(argv)
    return guarded(lambda: run(args))


if __name__ == "__main__":
    sys.exit(main())
