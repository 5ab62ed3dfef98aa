"""`edge show`: what a model is, and whether it fits this board, without downloading or packing it."""

import argparse
import json
from typing import Any

from edge.cli.options import MODEL_HELP, add_model_options, model_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument("--json", action="store_true", help="print the facts as JSON, with sizes in bytes")
    add_model_options(parser, "context", "quant", "kv", "tokenizer", "engine", "experts_mb", "mmproj")


def run(args: argparse.Namespace) -> int:
    from edge.store.summary import summarise

    facts = summarise(args.model, **model_keywords(args))
    print(json.dumps(facts, indent=2) if args.json else _as_text(facts))
    return 0


def _as_text(facts: dict[str, Any]) -> str:
    from edge.board.memory import show_size

    memory, board = facts["memory"], facts["board"]
    parts = ", ".join(
        f"{part} {show_size(memory[part])}" for part in ("weights", "cache", "working", "program")
    )
    total = ("an estimated " if memory["estimated"] else "") + show_size(memory["total"])
    verdict = "no limit"
    if board["limit"] is not None:
        longest = board["longest_context"]
        verdict = f"{board['cause']} allows {show_size(board['limit'])}: it " + (
            "fits" if facts["fits"] else "won't fit"
        )
        verdict += f"; the longest context that fits is {longest}" if longest else " at any context"
    lines = {
        "model": facts["name"] + ("" if facts["on_disk"] else " (not downloaded)"),
        "architecture": facts["architecture"],
        "engine": facts["engine"] + ("" if facts["engine_installed"] else " (needs the extra llamacpp)"),
        "parameters": f"{facts['parameters']:,}",
        "quantisation": facts["quant"],
        "size": show_size(facts["size"]),
        "read per token": show_size(facts["read_per_token"]),
        "trained context": facts["trained_context"],
        "memory": f"{total} at a context of {facts['context']}, with kv {facts['kv']}",
        "": parts,
        "limit": verdict,
    }
    if experts := facts.get("experts"):
        size, cache = show_size(experts["size"]), show_size(experts["cache"])
        lines["experts"] = f"{size}, read from disk into a cache of {cache}"
    if tower := facts.get("tower"):
        lines["vision tower"] = (
            f"can't be used: {tower['error']}"
            if "error" in tower
            else f"{show_size(tower['size'])} more, from the first image on"
            + " (not downloaded)" * (not tower["on_disk"])
        )
    more = {"from": facts.get("source"), "for": ", ".join(facts.get("uses", ())), "draft": facts.get("draft")}
    more["not applied"] = facts.get("ignored") and f"its Modelfile's parameters, {facts['ignored']}"
    lines |= {label: value for label, value in more.items() if value}
    return "\n".join(f"{label:17}{value}" for label, value in lines.items())
