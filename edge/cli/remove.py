"""`edge remove`: delete a model's files from the cache, and never from anywhere else."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words", nargs="*", metavar="MODEL", help="a name from edge list; without its tag, all of it"
    )
    parser.add_argument("--leftovers", action="store_true", help="the files that can't be used any more")
    parser.add_argument("--quant", metavar="TYPE", help="only this quantisation, like the tag in MODEL:TYPE")


def run(args: argparse.Namespace) -> int:
    from edge.board.memory import show_size
    from edge.errors import SettingsError
    from edge.store.library import remove

    if bool(args.words) == args.leftovers:
        args.refuse("give a MODEL or --leftovers, but not both")
    if args.leftovers and args.quant:
        raise SettingsError("--quant needs a model")
    for name in args.words or [None]:
        for item in remove(name, args.quant):
            kind = f"{item.kind}, vision tower" if item.tower else item.kind
            print(f"removed {item.name} ({kind}, {show_size(item.size)})")
    return 0
