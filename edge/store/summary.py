"""The facts about a model that `edge show` prints."""

import importlib.util
from contextlib import nullcontext
from typing import Any

from edge.board.memory import board_memory
from edge.config import resolver
from edge.config.schema import check
from edge.errors import SettingsError, UnsupportedError
from edge.formats.source import Source
from edge.store.estimate import measure
from edge.store.fit import fill_in, longest_context, sketched
from edge.store.locate import locate
from edge.text.tokenizers.from_checkpoint import text_spec


def summarise(model: str, **keywords: Any) -> dict[str, Any]:
    """Takes `edge.load`'s keywords. Sizes are in bytes."""
    asked = check(keywords).general.get
    engine, tokenizer = asked("engine"), keywords.get("tokenizer")
    memory = board_memory()
    found = locate(model, keywords.get("quant"))
    with nullcontext(found) if isinstance(found, Source) else sketched(found) as source:
        context, kv = fill_in(source, tokenizer, asked("context"), asked("kv"))
        checkpoint = source.read()
        needs = measure(checkpoint, source.quant, kv, engine)
        if needs.engine == "native" and checkpoint.format == "gguf":
            try:
                text_spec(checkpoint, tokenizer)  # a tokenizer, too, can be one that only llama.cpp has
            except UnsupportedError:
                if engine == "native":
                    raise
                engine = "llamacpp"
        if checkpoint.format == "gguf" and "llamacpp" in (engine, needs.engine):
            kv = asked("kv", resolver.LLAMACPP_KV)
            needs = measure(checkpoint, source.quant, kv, "llamacpp")
    if engine not in (None, needs.engine):
        raise SettingsError(f"llama.cpp runs only GGUF files, and {source.name} isn't one")
    if asked("context", 0) > needs.trained:
        raise SettingsError(f"context is {context}, but {source.name} was trained on {needs.trained} tokens")
    context = min(context, needs.trained)
    return {
        "name": source.name,
        "on_disk": isinstance(found, Source),
        "architecture": needs.architecture,
        "engine": needs.engine,
        "engine_installed": needs.engine == "native" or importlib.util.find_spec("llama_cpp") is not None,
        "parameters": needs.parameters,
        "quant": needs.quant,
        "size": needs.size,
        "trained_context": needs.trained,
        "context": context,
        "kv": kv,
        "memory": {
            "total": needs.total(context),
            "weights": needs.weights,
            "cache": needs.cache(context),
            "working": needs.working,
            "program": needs.program,
            "estimated": needs.engine != "native",
        },
        "board": memory._asdict()
        | {
            "longest_context": needs.trained if memory.limit is None else longest_context(needs, memory.limit)
        },
        "fits": memory.limit is None or needs.total(context) <= memory.limit,
    }
