"""The `edge` command. Each subcommand is a module with `add_arguments(parser)` and `run(args) -> int`."""

import argparse
import importlib
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence

from edge.errors import EdgeError
from edge.util.version import __version__

COMMANDS = {
    "run": "answer once, or chat in the terminal",
    "embed": "print embeddings of texts, or score them against a query",
    "pull": "download and pack a model",
    "list": "list the downloaded and packed models",
    "show": "describe a model, and the memory that it needs",
    "remove": "delete a model's downloaded and packed files",
    "serve": "run the daemon",
    "service": "set the daemon up under systemd",
    "ask": "ask a daemon",
    "status": "show a daemon's state, or the boards behind a broker",
    "ps": "list the models that a daemon has loaded",
    "conversations": "list, print or delete named conversations",
    "bench": "measure a model's speed",
    "doctor": "show what was detected, where each setting comes from, and what to fix",
}
ALIASES = {"list": ["ls"], "remove": ["rm"]}


def guarded(function: Callable[[], int]) -> int:
    """Run a command and return its exit status. What a user can cause ends in one line, not a traceback."""
    # Importing NumPy starts a spinning OpenBLAS thread for each core, and Edge never gives them work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # a model can say anything
    try:
        status = function()
        sys.stdout.flush()
    except BrokenPipeError:
        # The interpreter flushes stdout again at exit, which would fail in the same way.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (EdgeError, OSError) as error:
        print("error:", " ".join(str(error).splitlines()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(file=sys.stderr)
        return 128 + signal.SIGINT
    return status


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="edge", description="Language models on Cortex-A boards.")
    parser.add_argument("--version", action="version", version=f"edge {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = importlib.import_module(f"edge.cli.{name}")
        subparser = subparsers.add_parser(
            name, aliases=ALIASES.get(name, []), help=summary, description=summary
        )
        command.add_arguments(subparser)
        subparser.set_defaults(command=command.run, refuse=subparser.error)
    args, rest = parser.parse_known_args(argv)
    # argparse takes no more words once a flag has come between them, as in `edge run MODEL --raw TEXT`.
    flags, plain = (rest[: rest.index("--")], rest[rest.index("--") + 1 :]) if "--" in rest else (rest, [])
    if "words" in args and not any(re.fullmatch(r"-\S+", word) for word in flags):
        args.words = [*args.words, *flags, *plain]
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return guarded(lambda: args.command(args))
