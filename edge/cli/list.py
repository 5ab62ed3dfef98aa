"""`edge list`: the downloads and packed files in the cache."""

import argparse
import json
import sys
from typing import TYPE_CHECKING

from edge.util.table import table

if TYPE_CHECKING:
    from edge.store.library import Item


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the list as JSON")


def run(args: argparse.Namespace) -> int:
    from edge.board.memory import show_size
    from edge.store.library import items
    from edge.util.paths import cache_dir

    found = items()
    if args.json:
        print(json.dumps([_as_dict(item) for item in found], indent=2))
        return 0
    if found:
        rows = [[item.name, item.kind, show_size(item.size), _note(item)] for item in found]
        print(table(["name", "kind", "size", "note"], rows))
    total = f"{show_size(sum(item.size for item in found))} in" if found else "No models in"
    print(total, cache_dir(), file=sys.stderr)
    return 0


def _as_dict(item: "Item") -> dict[str, object]:
    fields = {key: getattr(item, key) for key in ("name", "kind", "size", "tokenizer", "leftover", "dropped")}
    return fields | {"files": [str(file) for file in item.files]}


def _note(item: "Item") -> str:
    if item.leftover:
        return f"leftover: {item.leftover}"
    if item.dropped:
        return "its weights were dropped after packing"
    if item.kind == "other":
        return "a tokenizer, or a part of a model"
    return f"with --tokenizer {item.tokenizer}" if item.tokenizer else ""
