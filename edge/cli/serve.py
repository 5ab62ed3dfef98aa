"""`edge serve`: run the daemon."""

import argparse
from pathlib import Path

from edge.cli.options import MODEL_HELP, add_model_options, model_keywords
from edge.cli.terminal import add_reasoning_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="a YAML config, which flags override")
    parser.add_argument("--check", action="store_true", help="check the config and its files, and exit")
    parser.add_argument("--model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--socket", metavar="PATH", help="the Unix socket (default: in Edge's state folder)")
    parser.add_argument("--http", metavar="HOST:PORT", help="also serve HTTP on this TCP address")
    parser.add_argument("--mqtt", metavar="URL", help="also answer through this broker: mqtt://HOST[:PORT]")
    parser.add_argument("--node", metavar="NAME", help="this board's name in topics (default: its host name)")
    parser.add_argument("--prefix", metavar="TOPIC", help="the start of every topic (default: edge)")
    add_reasoning_option(parser)
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    from edge.daemon import config, config_file, logs

    def read() -> config.Config:
        return config_file.override(
            config.Config(serve_pulled=True) if args.config is None else config_file.read(args.config),
            top={"model": args.model, "socket": args.socket, "http": args.http, "reasoning": args.reasoning},
            mqtt={"url": args.mqtt, "node": args.node, "prefix": args.prefix},
            load=model_keywords(args),
        )

    chosen = read()
    logs.start()
    if args.check:
        from edge.daemon.checkup import check

        print(*check(chosen), sep="\n")
    else:
        from edge.daemon.server import serve

        serve(chosen, read)
    return 0
