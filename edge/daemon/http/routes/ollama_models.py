"""Ollama's routes that list and describe models."""

import asyncio
import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from aiohttp import web
from msgspec.structs import replace

from edge.daemon.http.routes.common import STATE, json_response, loaded_status, read
from edge.daemon.http.routes.ollama_requests import Named
from edge.daemon.service.catalogue import ModelSpec
from edge.formats.file_names import files_of, split_path
from edge.protocol.reply_json import Json
from edge.protocol.status import ModelStatus
from edge.store import pulled

routes = web.RouteTableDef()

_NEVER = "2200-01-01T00:00:00Z"  # models don't expire; one is unloaded on request, or to make room
_KNOWN_ON_DISK = ("quant", "architecture", "encodes", "reasons", "sees")


@routes.get("/api/tags")
async def _tags(http: web.Request) -> web.Response:
    loaded_status(http)
    state = http.app[STATE]

    def entries() -> list[Json]:
        stock = {each.name: each for each in pulled.pulled()}
        listed = []
        for spec, model in state.service.rescan():
            model, modified = _with_files(spec, model, state.started, stock)
            listed.append(_entry(spec, model) | {"modified_at": modified})
        return listed

    return json_response({"models": await asyncio.to_thread(entries)})


@routes.get("/api/ps")
async def _loaded(http: web.Request) -> web.Response:
    entries = [
        _entry(spec, each)
        | {"size": each.memory or each.bytes or 0, "size_vram": 0}  # a board's GPU shares main memory
        | {"expires_at": _NEVER, "context_length": each.context}
        for spec, each in http.app[STATE].service.models()
        if each.loaded
    ]
    return json_response({"models": entries})


@routes.post("/api/show")
async def _show(http: web.Request) -> web.Response:
    name, state = (await read(http, Named)).wanted, http.app[STATE]
    loaded_status(http)
    spec, model = await asyncio.to_thread(state.service.find, name)
    model, modified = await asyncio.to_thread(_with_files, spec, model, state.started, {})
    defaults = state.service.config.defaults_for(spec.name)
    facts = {
        "general.architecture": model.architecture,
        "general.parameter_count": model.parameters,
        f"{model.architecture}.context_length": model.architecture and model.trained_context,
    }
    return json_response(
        {
            "details": _details(model),
            "model_info": {name: value for name, value in facts.items() if value},
            "capabilities": _capabilities(model),
            "parameters": _parameters(model, defaults),
            "modified_at": modified,
        }
        | ({"system": defaults["system"]} if defaults.get("system") else {})
    )


def _with_files(
    spec: ModelSpec, model: ModelStatus, started: int, stock: dict[str, pulled.Pulled]
) -> tuple[ModelStatus, datetime]:
    """With its size on disk, and what its files tell before it is loaded; and when they last changed."""
    modified: float = started
    with suppress(OSError, ValueError):  # it is not a path
        if states := [file.stat() for file in files_of(split_path(spec.source)[0])]:
            model = replace(model, bytes=sum(each.st_size for each in states))
            modified = max(each.st_mtime for each in states)
    if found := (stock.get(model.name) if spec.pulled else None) or pulled.find(spec.source):
        known = {} if model.engine else {name: getattr(found, name) for name in _KNOWN_ON_DISK}
        model, modified = replace(model, bytes=found.size, **known), found.modified
    return model, datetime.fromtimestamp(modified, UTC)


def _parameters(model: ModelStatus, defaults: dict[str, Any]) -> str:
    """As the lines of a Modelfile."""
    values = {"num_ctx": model.context, "num_predict": defaults["max_tokens"]} | defaults
    return "\n".join(
        f"{name} {json.dumps(each)}"
        for name, value in values.items()
        if value is not None and name not in ("system", "max_tokens", "reasoning", "focus")
        for each in (value if isinstance(value, list) else [value])
    )


def _entry(spec: ModelSpec, model: ModelStatus) -> Json:
    """Clients look here for a name that they saved from Ollama's list, where every name has a tag."""
    name = f"{model.name}:latest" if spec.pulled and ":" not in model.name else model.name
    return {
        "name": name,
        "model": name,
        "size": model.bytes or 0,
        "digest": model.fingerprint or "0" * 64,  # Ollama's command line takes its first 12 characters
        "details": _details(model),
        "capabilities": _capabilities(model),
    }


def _details(model: ModelStatus) -> Json:
    count = model.parameters or 0
    return {
        "parent_model": "",
        "format": "edge",
        "family": model.architecture or "",
        "families": [model.architecture] if model.architecture else [],
        "parameter_size": f"{count / 1e9:.1f}B" if count >= 1e9 else f"{count / 1e6:.0f}M" if count else "",
        "quantization_level": model.quant or "",
    }


def _capabilities(model: ModelStatus) -> list[str]:
    if model.encodes:
        return ["embedding"]
    return ["completion", "tools", *["thinking"] * bool(model.reasons), *["vision"] * bool(model.sees)]
