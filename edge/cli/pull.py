"""`edge pull`: download and pack a model, so that it later loads at once and without a network."""

import argparse
import sys
from importlib.util import find_spec

from edge.cli.options import MODEL_HELP, add_model_options, model_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    add_model_options(parser, "quant", "tokenizer", "adapter", "draft", "mmproj", "drop_download", "engine")


def run(args: argparse.Namespace) -> int:
    from edge.board.memory import show_size
    from edge.config.schema import check
    from edge.errors import ModelError, SettingsError, UnsupportedError
    from edge.formats.packed import Packed
    from edge.models.adapters import pack_adapter
    from edge.models.cache_group import PAGE
    from edge.store.drafts import pack_draft
    from edge.store.drop import drop_download, keep_for_llamacpp
    from edge.store.engine_choice import with_engine
    from edge.store.estimate import cached_estimate
    from edge.store.locate import locate_for
    from edge.store.prepare import pack
    from edge.store.towers import pack_tower
    from edge.store.verdict import check_fit

    def for_native() -> None:
        packed = pack(files, args.tokenizer)
        if files.adapter:
            pack_adapter(files.adapter, packed)  # refuses one that is for another model
        print(f"{packed.name} ({packed.quant}, {show_size(packed.path.stat().st_size)}) is in {packed.path}")
        if files.draft:
            draft = pack_draft(files.draft, packed, args.drop_download)
            print(f"Its draft, {draft.name} ({draft.quant}), is in {draft.path}")
        try:
            if isinstance(tower := pack_tower(files, packed, requested.general.get("mmproj"), True), Packed):
                print(f"Its vision tower ({tower.quant}) is in {tower.path}")
        except UnsupportedError as error:  # which would send the model to llama.cpp
            if args.mmproj:
                raise ModelError(f"mmproj: {error}") from error
            print(f"It will run without its vision tower: {error}", file=sys.stderr)
        if verdict.experts_mb:
            print("Its experts don't fit in memory, so they will be read from that file.", file=sys.stderr)
        if freed := drop_download(files, packed, args.drop_download):
            print(f"Its download ({show_size(freed)}) was dropped")
        elif args.drop_download and not files.hub:
            print(f"{files.source.path} is kept, since only a hub download is ever dropped", file=sys.stderr)

    def for_llamacpp(cause: str) -> None:
        source, estimate = files.source, cached_estimate(files, "q8", "llamacpp")
        if source.quant not in (None, estimate.quant):
            raise SettingsError(
                f"{source.name} runs on llama.cpp, as it is stored, so it can't become {source.quant}"
            )
        keep_for_llamacpp(files)
        if args.drop_download:
            print(f"{source.name} is kept, since the llamacpp engine runs from it", file=sys.stderr)
        size = show_size(estimate.size)
        print(f"{source.name} ({estimate.quant}, {size}) is in {source.path}, for the llamacpp engine")
        if find_spec("llama_cpp") is None:
            print("That engine needs Edge's extra `llamacpp`, which is not installed.", file=sys.stderr)

    requested = check(model_keywords(args))
    files = locate_for(args.model, requested)
    # The context is chosen at load, so refuse only a model that doesn't fit with the smallest KV cache.
    verdict = check_fit(files, requested.with_general(context=PAGE, kv="q8"))
    engine = "llamacpp" if verdict.estimate.engine == "llamacpp" else requested.general.get("engine")
    with_engine(files, engine, for_native, for_llamacpp)
    return 0
