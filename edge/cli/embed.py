"""`edge embed`: print texts' embeddings, or score documents against a query."""

import argparse
import json
import sys

import edge
from edge.cli.options import MODEL_HELP, add_model_options, model_keywords
from edge.cli.terminal import decoded


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="(default: each line of stdin)")
    use = parser.add_mutually_exclusive_group()
    use.add_argument("--query", metavar="TEXT", help="with a cross-encoder, score each text against this")
    use.add_argument("--prefix", metavar="NAME", help="one of the model's own prefixes, such as query")
    parser.add_argument("--truncate", action="store_true", help="cut a text that is too long")
    add_model_options(parser, "quant", "context", "kv", "isa", "threads", "cpus", "gpu", "gpu_layers")


def run(args: argparse.Namespace) -> int:
    lines = (
        line.decode(errors="surrogateescape")
        for line in ([] if args.texts else sys.stdin.buffer.read().splitlines())
    )
    texts = [decoded(text, "a text") for text in args.texts or lines]
    with edge.load(args.model, **model_keywords(args)) as model:
        if args.query is None:
            results = model.embed(texts, prefix=args.prefix, truncate=args.truncate)
        else:
            results = model.rerank(decoded(args.query, "--query"), texts, truncate=args.truncate)
    for result in results.tolist():
        print(json.dumps(result))
    return 0
