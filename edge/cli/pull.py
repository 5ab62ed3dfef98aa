"""`edge pull`: download and pack a model, so that it later loads at once and without a network."""

import argparse
import sys

from edge.cli.options import MODEL_HELP, add_model_options, model_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_model_options(parser, "quant", "tokenizer", "adapter", "draft", "mmproj", "drop_download", "engine")


def run(args: argparse.Namespace) -> int:
    from edge.store.pull import pull

    report = pull(args.model, **model_keywords(args))
    print(*report.results, sep="\n", flush=True)
    for note in report.notes:
        print(note, file=sys.stderr)
    return 0
