"""`edge pull`: download and pack a model, so that it later loads at once and without a network."""

import argparse
import sys
from importlib.util import find_spec

from edge.cli.options import MODEL_HELP, add_model_options, model_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_model_options(parser, "quant", "tokenizer", "engine")


def run(args: argparse.Namespace) -> int:
    from edge.board.memory import show_size
    from edge.config.schema import check
    from edge.errors import SettingsError, UnsupportedError
    from edge.store.estimate import PAGE, needs_of
    from edge.store.fit import check_fit
    from edge.store.locate import resolve
    from edge.store.prepare import prepare

    engine = check(model_keywords(args)).general.get("engine")
    # The context is chosen later, so only a model that fits at none is refused.
    check_fit(args.model, quant=args.quant, tokenizer=args.tokenizer, context=PAGE, kv="q8", engine=engine)
    source = resolve(args.model, args.quant)
    if needs_of(source, "q8", engine).engine == "native":
        if engine == "llamacpp":
            raise SettingsError(f"llama.cpp runs only GGUF files, and {source.name} isn't one")
        try:
            packed = prepare(args.model, args.quant, args.tokenizer)
            print(
                f"{packed.name} ({packed.quant}, {show_size(packed.path.stat().st_size)}) is in {packed.path}"
            )
            return 0
        except UnsupportedError:
            if engine == "native" or source.format != "gguf":
                raise
    needs = needs_of(source, "q8", "llamacpp")
    if source.quant not in (None, needs.quant):
        raise SettingsError(
            f"{source.name} runs on llama.cpp, as it is stored, so it can't become {source.quant}"
        )
    print(
        f"{source.name} ({needs.quant}, {show_size(needs.size)}) is in {source.path}, for the llamacpp engine"
    )
    if find_spec("llama_cpp") is None:
        print("That engine needs Edge's extra `llamacpp`, which is not installed.", file=sys.stderr)
    return 0
