"""`edge ask`: ask a daemon, and show its reply as it is made."""

import argparse
import sys
from contextlib import closing

from edge.cli.client_options import add_daemon_options, client_from
from edge.cli.options import add_sampling_options, sampling_keywords
from edge.cli.piped import question
from edge.cli.terminal import add_prompt_options, prefill_progress, prompt_from, prompt_keywords, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="TEXT", help="the question; it follows any text piped in")
    parser.add_argument("--model", metavar="NAME", help="one of the daemon's models (default: its first)")
    parser.add_argument(
        "--patience", type=float, metavar="SECONDS", help="the wait for a lost broker or board (default: 20)"
    )
    add_daemon_options(parser)
    add_prompt_options(parser)
    add_sampling_options(parser)


def run(args: argparse.Namespace) -> int:
    if not args.words and (not sys.stdin or sys.stdin.isatty()):
        args.refuse("give a TEXT, or pipe one in")
    client = client_from(args)
    options = sampling_keywords(args) | prompt_keywords(args) | {"model": args.model}
    with closing(
        client.stream(prompt_from(question(args.words), args), progress=prefill_progress(), **options)
    ) as pieces:
        show(pieces)
    return 0
