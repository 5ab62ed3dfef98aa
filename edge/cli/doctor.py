"""`edge doctor`: what was detected and checked, where each setting comes from, and what to fix."""

import argparse
import json
import sys
import textwrap
from pathlib import Path

from edge.cli.options import MODEL_HELP, add_model_options, model_keywords
from edge.errors import SettingsError

LABEL = 13  # columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help=f"whose settings to show: {MODEL_HELP}")
    add("--json", action="store_true", help="print the findings as JSON")
    add("--sysroot", type=Path, default=Path("/"), metavar="DIR", help="read DIR/proc and DIR/sys instead")
    add("--config", type=Path, metavar="FILE", help="take the model and settings from the daemon's config")
    add("--check-gpu", action="store_true", help="run every GPU kernel against the CPU; it may take minutes")
    add(
        "--verify",
        action="store_true",
        help="hash the model's files, or the whole cache, and mend what is damaged",
    )
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from edge.board.detect import detect
    from edge.cli import doctor_board, doctor_gpu, doctor_settings, doctor_verify

    root = args.sysroot.expanduser().resolve()
    if not ((root / "proc").is_dir() or (root / "sys").is_dir()):
        what = "has neither proc/ nor sys/" if root.is_dir() else "is not a folder"
        raise SettingsError(f"--sysroot {args.sysroot} {what}; it needs at least a board's proc/cpuinfo")
    board = detect(root)
    if args.check_gpu and not board.here:
        raise SettingsError("--check-gpu runs this system's drivers, so it can't go with --sysroot")
    if args.verify and not board.here:
        raise SettingsError("--verify reads this system's cache, so it can't go with --sysroot")
    verified = doctor_verify.gather(args.model, model_keywords(args)) if args.verify else None
    settings = doctor_settings.gather(board, args.model, args.config, model_keywords(args))
    facts = doctor_board.gather(board) | {"gpus": doctor_gpu.gather(root, args.check_gpu)} | settings.facts
    errors = [board.unsupported, *settings.errors] if board.unsupported else settings.errors
    advice = [*doctor_board.advise(board), *settings.advice, *doctor_gpu.advise(root)]
    if verified:
        facts["verified"], errors = verified, errors + verified["failed"]

    if args.json:
        print(json.dumps(facts | {"errors": errors, "advice": advice}, indent=2))
    else:
        sections = doctor_board.lines(facts) | {
            "gpus": doctor_gpu.lines(facts["gpus"])
            or ["none" if board.here else "not asked, with --sysroot"],
            **doctor_settings.lines(facts),
            "verified": [doctor_verify.summary(verified)] if verified else [],
            "found": _bullets(verified["mended"]) if verified else [],
            "to fix": _bullets(errors + advice) or ["nothing"],
        }
        for label, lines in sections.items():
            for index, line in enumerate(lines):
                print(f"{'' if index else label:{LABEL}}{line}")
    sys.stdout.flush()
    for error in errors:
        print("error:", error, file=sys.stderr)
    return 1 if errors else 0


def _bullets(texts: list[str]) -> list[str]:
    return [line for text in texts for line in _bullet(text)]


def _bullet(text: str) -> list[str]:
    """Wrap a bullet point. A `command` stays on one line, so that it can be copied."""
    parts = text.split("`")
    parts[1::2] = (part.replace(" ", "\0") for part in parts[1::2])
    lines = textwrap.wrap("`".join(parts), 95, break_long_words=False, break_on_hyphens=False)
    return [("  " if index else "- ") + line.replace("\0", " ") for index, line in enumerate(lines)]
