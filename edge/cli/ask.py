"""`edge ask`: ask a daemon, and show its reply as it is made."""

import argparse
from contextlib import closing

import edge
from edge.cli.options import add_sampling_options, sampling_keywords
from edge.cli.terminal import Reading, add_prompt_options, prompt_from, prompt_keywords, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("text", metavar="TEXT", help="the question")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--socket", metavar="PATH", help="the daemon's socket (default: that of `edge serve`)")
    where.add_argument("--mqtt", metavar="URL", help="ask through this broker: mqtt://HOST[:PORT]")
    parser.add_argument("--node", metavar="NAME", help="the board that should answer (default: any)")
    parser.add_argument("--name", metavar="CLIENT", help="this client's name, which owns its conversations")
    parser.add_argument("--prefix", metavar="TOPIC", help="the start of every topic (default: edge)")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="the longest silence (default: 600)")
    add_prompt_options(parser)
    add_sampling_options(parser)


def run(args: argparse.Namespace) -> int:
    names = ("socket", "mqtt", "node", "name", "prefix", "timeout")
    client = edge.Client(**{name: value for name in names if (value := getattr(args, name)) is not None})
    options = sampling_keywords(args) | prompt_keywords(args)
    with closing(client.stream(prompt_from(args.text, args), progress=Reading(), **options)) as pieces:
        show(pieces)
    return 0
