"""`edge ask`: ask a daemon, and show its reply as it is made."""

import argparse
from contextlib import closing

from edge.cli.client_options import add_daemon_options, client_from
from edge.cli.options import add_sampling_options, sampling_keywords
from edge.cli.terminal import add_prompt_options, prefill_progress, prompt_from, prompt_keywords, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", help="the question")
    parser.add_argument("--model", metavar="NAME", help="one of the daemon's models (default: its first)")
    parser.add_argument(
        "--patience", type=float, metavar="SECONDS", help="the wait for a lost broker or board (default: 20)"
    )
    add_daemon_options(parser)
    add_prompt_options(parser)
    add_sampling_options(parser)


def run(args: argparse.Namespace) -> int:
    client = client_from(args)
    options = sampling_keywords(args) | prompt_keywords(args) | {"model": args.model}
    with closing(
        client.stream(prompt_from(args.text, args), progress=prefill_progress(), **options)
    ) as pieces:
        show(pieces)
    return 0
