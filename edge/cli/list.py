"""`edge list`: the models in the cache and in Ollama's store, or those of the catalogue that fit."""

import argparse
import json
import math
import sys
from typing import TYPE_CHECKING, Any

from edge.board.memory import board_memory, show_size
from edge.util.table import table

if TYPE_CHECKING:
    from edge.store.library import Item


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the list as JSON")
    parser.add_argument("--available", action="store_true", help="the short names that fit this board")


def run(args: argparse.Namespace) -> int:
    return (_available if args.available else _here)(args.json)


def _available(as_json: bool) -> int:
    from edge.store.catalogue import entries
    from edge.store.pulled import find

    memory = board_memory()
    most_mb = math.inf if memory.limit is None else memory.limit >> 20
    fitting: list[dict[str, Any]] = [
        {key: getattr(entry, key) for key in ("name", "aliases", "source", "uses", "draft", "note")}
        | {
            "size": entry.size + entry.tower_size,
            "memory": entry.memory_mb << 20,
            "experts_from_disk": entry.memory_mb > most_mb,
            "pulled": find(entry.name) is not None,
        }
        for entry in entries()
        if (entry.streamed_mb or entry.memory_mb) <= most_mb
    ]
    if as_json:
        print(json.dumps(fitting, indent=2))
        return 0
    rows = []
    for model in fitting:
        notes = [
            "pulled" * model["pulled"],
            "its experts stay on disk" * model["experts_from_disk"],
            model["note"],
        ]
        sizes = (show_size(model[key]) for key in ("size", "memory"))
        rows.append([model["name"], *sizes, ", ".join(model["uses"]), "; ".join(filter(None, notes))])
    print(table(["name", "download", "memory", "for", "note"], rows))
    print("Memory is an estimate, at a context of 4096; edge show NAME works it out.", file=sys.stderr)
    if memory.limit is not None and (others := len(entries()) - len(fitting)):
        print(
            f"{others} more need over the {show_size(memory.limit)} that {memory.cause} allows.",
            file=sys.stderr,
        )
    return 0


def _here(as_json: bool) -> int:
    from edge.store.library import in_ollama, items
    from edge.util.paths import cache_dir

    found = items()
    listed = [*found, *in_ollama()]
    if as_json:
        print(json.dumps([_as_dict(item) for item in listed], indent=2))
        return 0
    if listed:
        listed.sort(key=lambda item: (item.short_name or item.name).lower())
        rows = [
            [item.short_name or item.name, item.kind, show_size(item.size), _note(item)] for item in listed
        ]
        print(table(["name", "kind", "size", "note"], rows))
    total = f"{show_size(sum(item.size for item in found))} in" if found else "No models in"
    print(total, cache_dir(), file=sys.stderr)
    _print_write_budget()
    return 0


def _print_write_budget() -> None:
    from edge.generation.prefix_cache.disk_cache import used_bytes
    from edge.generation.prefix_cache.write_budget import Spent
    from edge.store.folders import prefixes_dir

    if (spent := Spent.read(prefixes_dir())).cap:
        budget = spent.budget(spent.cap)
        print(
            f"Saved prompts take {show_size(used_bytes(prefixes_dir()))} more."
            f" Their write budget has {show_size(budget.left)} left,"
            f" and gains {show_size(budget.daily)} a day.",
            file=sys.stderr,
        )


def _as_dict(item: "Item") -> dict[str, object]:
    keys = ("name", "short_name", "kind", "size", "tokenizer", "leftover", "dropped", "tower")
    return {key: getattr(item, key) for key in keys} | {"files": [str(file) for file in item.files]}


def _note(item: "Item") -> str:
    if item.leftover:
        return f"leftover: {item.leftover}"
    if item.kind == "other":
        return "a tokenizer, or a part of a model"
    notes = [
        "a vision tower" * item.tower,
        "its weights were dropped after packing" * item.dropped,
        "in Ollama's store" * (item.kind == "ollama"),
        f"with --tokenizer {item.tokenizer}" * bool(item.tokenizer),
        f"from {item.name}" * bool(item.short_name and item.kind == "download"),
    ]
    return "; ".join(filter(None, notes))
