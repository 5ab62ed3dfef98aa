"""`edge bench`: measure a model's speed, alone or beside llama-bench."""

import argparse
import json
import sys
from dataclasses import asdict

from edge.cli.options import MODEL_HELP, add_model_options, model_keywords
from edge.errors import SettingsError


def count(text: str) -> int:
    if not text.strip().isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def counts(text: str) -> list[int]:
    return [count(part) for part in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help=MODEL_HELP)
    add("--json", action="store_true", help="print the figures as JSON")
    add(
        "--vs", action="extend", nargs="+", default=[], metavar="LLAMA_BENCH", help="binaries to compare with"
    )
    add("--depth", action="extend", type=counts, metavar="N,N", help="tokens already read (default: 0,3584)")
    add("--prefill", type=count, default=512, metavar="N", help="prompt tokens to time (default: 512)")
    add("--decode", type=count, default=128, metavar="N", help="reply tokens to time (default: 128)")
    add("--repeats", type=count, default=3, metavar="N", help="runs of each piece of work (default: 3)")
    add_model_options(parser)


def run(args: argparse.Namespace) -> int:
    import edge
    from edge.bench.peer import Peer
    from edge.bench.report import render
    from edge.bench.suite import measure, stored_gguf
    from edge.bench.workload import plan
    from edge.store.locate import locate

    if args.repeats < 1:
        raise SettingsError("--repeats must be at least 1")

    with edge.load(args.model, cache=False, speculate=False, **model_keywords(args)) as model:
        # For a peer, a download that was dropped is fetched again.
        files = locate(args.model, args.quant, args.tokenizer, "llamacpp" if args.vs else None)
        file = None if files.packed else stored_gguf(model, files.source)
        if args.vs and not file:
            raise SettingsError(
                f"--vs needs a GGUF file that both engines run as it is stored, and {model.name}"
                f" at {model.packed.quant} isn't one"
            )
        peers = [Peer(binary, file) for binary in args.vs] if file else []
        workloads = plan(model.context, args.prefill, args.decode, args.depth)
        report = measure(
            model, workloads, args.repeats, peers, bool(file), lambda line: print(line, file=sys.stderr)
        )
    print(json.dumps(asdict(report), indent=2) if args.json else render(report))
    return 0
