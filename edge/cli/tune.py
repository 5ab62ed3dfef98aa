"""`edge-tune`: measure this board, and save its best settings for a model."""

import argparse
import json
import math
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edge.cli.main import guarded
from edge.cli.options import MODEL_HELP, add_model_options, model_keywords
from edge.errors import SettingsError

SOAK_SECONDS = 600.0


def seconds(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        hint = "; put MODEL before this flag" * ("/" in text or os.path.exists(text))
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds{hint}")
    return value


def cores(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of cores, from 1 up")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help=MODEL_HELP)
    add(
        "--budget",
        type=seconds,
        metavar="SECONDS",
        help="time to search for (default: 60, and more if a GPU's first self-check needs it)",
    )
    add(
        "--soak",
        type=seconds,
        nargs="?",
        const=SOAK_SECONDS,
        default=0.0,
        metavar="SECONDS",
        help=f"then confirm the winners under sustained load, for this long (alone: {SOAK_SECONDS:.0f})",
    )
    add(
        "--goal",
        type=str.lower,
        choices=("speed", "efficiency"),
        default="speed",
        help="efficiency is joules per token, or CPU time where there is no power sensor (default: speed)",
    )
    add("--max-cores", type=cores, metavar="N", help="use at most N cores, and leave the rest to other work")
    add(
        "--gpu",
        dest="api",  # as `gpu`, model_keywords would pass it to edge.load
        type=str.lower,
        choices=("off", "opencl", "vulkan"),
        help="try only this API, even if its device is software (default: every real GPU)",
    )
    add(
        "--draft",
        dest="drafts",  # as `draft`, model_keywords would pass it to edge.load
        action="append",
        default=[],
        metavar="MODEL",
        help="then time real text with this draft model, and keep it if it pays; may be repeated",
    )
    add("--json", action="store_true", help="print the result as JSON")
    add("--report", type=Path, metavar="FILE", help="also write the measurements as an HTML page")
    move = parser.add_argument_group(
        "identical boards", "These measure nothing."
    ).add_mutually_exclusive_group()
    move.add_argument("--export", type=Path, metavar="FILE", help="copy the model's profile to FILE")
    move.add_argument(
        "--import", type=Path, metavar="FILE", dest="imported", help="install an exported profile"
    )
    add_model_options(parser, "context", "quant", "kv", "tokenizer", "engine")


def run(args: argparse.Namespace) -> int:
    return _move_profile(args) if args.export or args.imported else _tune(args)


def _tune(args: argparse.Namespace) -> int:
    from edge.config.schema import DEFAULT_MODEL
    from edge.tune import html_report, report
    from edge.tune.trials import Trial
    from edge.tune.tuner import Plan, tune
    from edge.util.progress import StatusLine

    if args.report:
        _check_writable(args.report)
    plan = Plan(
        soak=args.soak, goal=args.goal, most_cores=args.max_cores, gpu=args.api, drafts=tuple(args.drafts)
    )
    if args.budget:
        plan = replace(plan, budget=args.budget, overtime=0)
    line = StatusLine()

    def show(event: Trial | str) -> None:
        if isinstance(event, str):
            line.clear()
            print(f"{event}.", file=sys.stderr, flush=True)
        else:
            line.show(report.progress_text(event, plan.budget + plan.soak, with_bar=line.terminal))

    try:
        result = tune(args.model or DEFAULT_MODEL, model_keywords(args), plan, show)
    finally:
        line.clear()
    print(json.dumps(report.as_dict(result), indent=2) if args.json else report.as_text(result))
    if args.report:
        args.report.write_text(html_report.as_html(result), encoding="utf-8", errors="replace")
    return 0


def _move_profile(args: argparse.Namespace) -> int:
    from edge.config import profile_saving
    from edge.config.schema import DEFAULT_MODEL
    from edge.tune.tuner import open_model

    if (
        args.budget
        or args.report
        or args.soak
        or args.max_cores
        or args.api
        or args.drafts
        or args.goal != "speed"
    ):
        raise SettingsError("--export and --import measure nothing, so tune in a command of its own")
    weights = None
    if args.export or args.model:  # an exported file names its model
        with open_model(args.model or DEFAULT_MODEL, model_keywords(args) | {"profile": False})[0] as model:
            weights = model.packed.weights_hash
    if args.export and weights:
        profile_saving.export_to(weights, path := args.export)
    else:
        path = profile_saving.import_from(args.imported, weights)
    # With --export /dev/stdout, this message would end up in the profile.
    if path.is_file() and not path.is_relative_to("/dev"):
        print(json.dumps({"profile": str(path)}) if args.json else f"Saved in {path}")
    return 0


def _check_writable(path: Path) -> None:
    """Fail now, and not after a minute of measuring."""
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise SettingsError(f"the report can't be written to {path}: {cause}")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise SettingsError(f"the report can't be written to {path}: permission denied")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="edge-tune", description="Find this board's best settings.")
    add_arguments(parser)
    args = parser.parse_args(argv)
    return guarded(lambda: run(args))


if __name__ == "__main__":
    sys.exit(main())
