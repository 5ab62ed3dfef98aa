"""`edge remove`: delete a model's files from the cache, and never from anywhere else."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument(
        "model", nargs="?", metavar="MODEL", help="a name from edge list; without its tag, all of it"
    )
    what.add_argument("--leftovers", action="store_true", help="the files that can't be used any more")
    parser.add_argument("--quant", metavar="TYPE", help="only this quantisation, like the tag in MODEL:TYPE")


def run(args: argparse.Namespace) -> int:
    from edge.board.memory import show_size
    from edge.errors import SettingsError
    from edge.store.library import remove

    if args.leftovers and args.quant:
        raise SettingsError("--quant needs a model")
    for item in remove(args.model, args.quant):
        print(f"removed {item.name} ({item.kind}, {show_size(item.size)})")
    return 0
