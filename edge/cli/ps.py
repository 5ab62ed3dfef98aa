"""`edge ps`: the models that a daemon has loaded, or that each board behind a broker has."""

import argparse
import json
import sys

from edge.board.memory import show_size
from edge.cli.client_options import add_daemon_options, client_from
from edge.cli.status import printable_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the list as JSON")
    add_daemon_options(parser)


def run(args: argparse.Namespace) -> int:
    loaded = [
        model | ({"node": status["node"]} if args.mqtt else {})
        for status in client_from(args).status()
        for model in status["models"]
        if model["loaded"] and status["state"] != "offline"
    ]
    if args.json:
        print(json.dumps(loaded, indent=2))
    elif loaded:
        columns = ["node", "name"] if args.mqtt else ["name", "quant", "memory", "context", "engine"]
        shown = [model | {"memory": model.get("memory") and show_size(model["memory"])} for model in loaded]
        print(printable_table(columns, [[model[key] for key in columns] for model in shown]))
    else:
        print("No model is loaded.", file=sys.stderr)
    return 0
