"""The facts about a model that `edge show` prints."""

from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from typing import Any

from edge.config.resolver import LLAMACPP_KV
from edge.config.schema import RequestedSettings, check
from edge.errors import ModelError, SettingsError
from edge.store.catalogue import entry_for
from edge.store.engine_choice import with_engine
from edge.store.estimate import planned_weights
from edge.store.locate import ModelFiles, locate
from edge.store.preview import preview
from edge.store.towers import find_tower, packed_tower, tower_source
from edge.store.verdict import Verdict
from edge.text.tokenizers.from_checkpoint import text_spec


def summarise(model: str, **keywords: Any) -> dict[str, Any]:
    """Takes `edge.load`'s keywords, and downloads and writes nothing. Sizes are in bytes."""
    requested = check(keywords)
    asked = requested.general.get
    found = locate(model, requested.quant, asked("tokenizer"), asked("engine"))
    remote, native = found.to_download, requested.with_general(engine="native")
    llamacpp = requested.with_general(engine="llamacpp", kv=asked("kv", LLAMACPP_KV))
    with preview(remote) if remote else nullcontext(found) as files:
        facts = partial(_facts, files, not remote)
        known = with_engine(files, asked("engine"), lambda: facts(native), lambda _: facts(llamacpp))
        if known["engine"] == "native" and (tower := _tower(files, known["quant"], asked("mmproj"))):
            known["tower"] = tower
    if (entry := entry_for(model)) and found.hub:
        known |= {"source": found.hub.name, "uses": entry.uses, "draft": entry.draft}
    if found.ollama:
        known |= {
            "source": str(found.ollama.manifest),
            "ignored": found.ollama.text("params").strip() or None,
        }
    return known


def _tower(files: ModelFiles, quant: str, mmproj: str | None) -> dict[str, Any] | None:
    """Its packed size, or why it can't be used. None if the model has none."""
    described = files.packed or files.description
    try:
        if isinstance(own := find_tower(files, described.architecture, described.config, mmproj), str):
            return None
        if packed := packed_tower(own, quant):
            return {"size": sum(weight.size for weight in packed.weights.values()), "on_disk": True}
        remote = own.to_download if own.hub and not own.hub.is_here() else None
        with preview(remote) if remote else nullcontext(own) as headers:
            source = tower_source(headers.source, quant)
            weights, _ = planned_weights(ModelFiles(source), source.quant)
    except ModelError as error:
        return {"error": str(error)}
    return {
        "size": sum(weight.size for weight in weights.values()),
        "on_disk": not own.hub or own.hub.is_here(),
    }


def _facts(files: ModelFiles, on_disk: bool, requested: RequestedSettings) -> dict[str, Any]:
    verdict, name = Verdict(files, requested, use_cache=False), files.source.name
    estimate, limit = verdict.estimate, verdict.memory.limit
    native = estimate.engine == "native"
    if native and files.is_gguf and not files.packed:
        # This raises `UnsupportedError` for a tokenizer that only llama.cpp has.
        text_spec(files.source.checkpoint, requested.general.get("tokenizer"))
    if (context := requested.general.get("context", 0)) > estimate.trained:
        raise SettingsError(f"context is {context}, but {name} was trained on {estimate.trained} tokens")
    return {
        "name": name,
        "on_disk": on_disk,
        "architecture": estimate.architecture,
        "engine": estimate.engine,
        "engine_installed": native or find_spec("llama_cpp") is not None,
        "parameters": estimate.parameters,
        "quant": estimate.quant,
        "size": estimate.size,
        "read_per_token": estimate.per_token,
        "trained_context": estimate.trained,
        "context": verdict.context,
        "kv": verdict.kv,
        "memory": {
            "total": verdict.total,
            "weights": estimate.weights,
            "cache": estimate.cache(verdict.context),
            "working": estimate.working_at(verdict.context),
            "program": estimate.program,
            "estimated": not native,
        },
        "board": verdict.memory._asdict() | {"longest_context": verdict.smallest.longest_context(limit)},
        "fits": limit is None or verdict.total <= limit,
    } | (
        {"experts": {"size": verdict.mapped.experts.total, "cache": verdict.experts_mb << 20}}
        if verdict.experts_mb
        else {}
    )
