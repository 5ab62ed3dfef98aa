"""`edge bench`: measure a model's speed, alone or beside llama-bench."""

import argparse
import json
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING

from edge.cli.options import MODEL_HELP, add_model_options, model_keywords
from edge.errors import SettingsError

if TYPE_CHECKING:
    from edge.runtime.model import Model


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
    add("--text", action="store_true", help="time real replies instead, with speculation and without")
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
    if args.text:
        return _run_text(args)
    if args.draft:
        raise SettingsError("--draft needs --text, since the other figures are taken without speculation")

    with edge.load(args.model, cache=False, speculate=False, **model_keywords(args)) as model:
        if model.encodes:
            return _run_encoder(model, args)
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


def _run_encoder(model: "Model", args: argparse.Namespace) -> int:
    from edge.bench.encoder import measure_encoder
    from edge.bench.report import render_encoder

    if given := [flag for flag in ("vs", "depth", "text") if getattr(args, flag)]:
        raise SettingsError(f"--{given[0]} is for a model that generates, and {model.name} is an encoder")
    if not args.prefill:
        raise SettingsError("for an encoder, --prefill is the longest text's tokens, and must be at least 1")
    report = measure_encoder(model, args.prefill, args.repeats)
    print(json.dumps(asdict(report), indent=2) if args.json else render_encoder(report))
    return 0


def _run_text(args: argparse.Namespace) -> int:
    import edge
    from edge.bench.prompts import EARLIER_PROSE, PROSE
    from edge.bench.report import render_text
    from edge.bench.text import as_prompt, measure_text

    if args.vs or args.depth:
        raise SettingsError("--text can't be used with --vs or --depth")
    if args.decode < 2:
        raise SettingsError("with --text, --decode must be at least 2")
    # Without the disk cache, it neither reads nor adds to the memory of this board's real replies.
    keywords = model_keywords(args)
    keywords["disk_cache_mb"] = 0
    with edge.load(args.model, speculate=True, **keywords) as speculating:
        if speculating.encodes:
            return _run_encoder(speculating, args)
        if not speculating.settings["speculate"]:
            raise SettingsError(f"--text needs the native engine, and {speculating.name} runs on llama.cpp")
        for number, question in enumerate(EARLIER_PROSE, 1):
            print(f"Warming up: reply {number} of {len(EARLIER_PROSE)}", file=sys.stderr)
            speculating.generate(as_prompt(speculating, question), max_tokens=args.decode)
        keywords["experts_mb"] = speculating.settings.get("experts_mb", 0)
        with edge.load(args.model, speculate=False, **keywords) as plain:
            prompts = [as_prompt(plain, question) for question in PROSE]
            result = measure_text(plain, speculating, prompts, max_tokens=args.decode)
    print(json.dumps(asdict(result), indent=2) if args.json else render_text(result))
    return 0
