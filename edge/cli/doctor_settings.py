"""`edge doctor`'s part on settings: what a load would use, and where each value comes from.

Nothing is downloaded, packed or loaded.
"""

import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import msgspec

from edge.board.detect import Board
from edge.board.sysfs import show_cpus
from edge.config import profile_file, resolver, shipped_profiles
from edge.config.overrides import overlaid
from edge.config.phase import ANY_GPU, Offload
from edge.config.profile_lookup import read_measured, shipped_for, still_true
from edge.config.schema import PHASES, RequestedSettings, check
from edge.daemon.config import Config
from edge.daemon.config_file import read
from edge.errors import EdgeError, ModelError, SettingsError
from edge.formats.file_names import split_path
from edge.formats.model_info import ModelInfo
from edge.formats.source import Source
from edge.store.estimate import needs_of
from edge.store.fit import check_fit
from edge.store.hub import HubModel, read_listing
from edge.store.hub_names import choose, parse_name
from edge.store.locate import fetched, locate
from edge.store.prepare import cached
from edge.util.download import hub_dir

_ANY_SIZE = 1 << 30  # for the context and layers of a model that has not been read


@dataclass
class Findings:
    facts: dict[str, Any]
    errors: list[str] = field(default_factory=list)  # that stop a load
    advice: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Unpacked:
    """A `ModelInfo` for weights that have no hash yet, and so no measured profile."""

    name: str
    quant: str | None
    config: Mapping[str, Any]
    weights_hash: str = ""
    source_bytes: int = 0


def gather(board: Board, model: str | None, config_file: Path | None, flags: dict[str, Any]) -> Findings:
    match = shipped_profiles.match(board)
    found = Findings(
        {
            "shipped_profile": {
                "name": match.name if match else "generic",
                "path": str(match.path if match else profile_file.GENERIC),
                "matched_by": match.by if match else None,
            },
            "measured_profiles": [],
            "model": None,
            "settings": None,
            "origins": None,
        }
    )
    sets = None if board.here else board.isas
    asked = check(flags, sets)
    try:
        name, load = _configured(read(config_file) if config_file else Config(), model)
        wanted = check(overlaid(load, flags), sets)
        found.facts["model"] = name
        if board.allowed and not board.unsupported:
            _resolve(found, board, name, wanted, asked)
    except EdgeError as error:
        found.errors.append(str(error))
    if board.here:
        _survey(found, board)
    return found


def _configured(daemon: Config, model: str | None) -> tuple[str, dict[str, Any]]:
    """The model and its keywords, as `edge serve --model` would have them."""
    named = (msgspec.structs.replace(daemon, model=model) if model else daemon).default_model()
    return named.model, named.load


def _resolve(
    found: Findings, board: Board, name: str, wanted: RequestedSettings, flags: RequestedSettings
) -> None:
    source = _on_disk(name, wanted.quant)
    info, engine, endless = _describe(name, source, wanted)
    profiles = shipped_for(board)
    path = profile_file.measured_path(board, info.weights_hash)
    if info.weights_hash and path.exists():
        if wanted.general.get("profile", True):
            profiles = (still_true(read_measured(path, board), board, wanted)[0], *profiles)
    elif board.here:
        state = "has no measured profile here" if info.weights_hash else "has not been run here yet"
        quant = f" --quant {shlex.quote(wanted.quant)}" if wanted.quant else ""
        quant += " --engine llamacpp" if wanted.general.get("engine") == "llamacpp" else ""
        found.advice.append(
            f"{info.name} {state}; `edge-tune {shlex.quote(name)}{quant}` finds its best settings"
        )

    filled = replace(wanted, general=wanted.general | {"engine": engine}, profiles=profiles)
    resolved = resolver.resolve(filled, info, endless=endless, board=board)
    if source and board.here:
        try:
            spare = check_fit(
                name, quant=wanted.quant, context=resolved.context, kv=resolved.kv, engine=engine
            )
            resolved = resolver.resolve(filled, info, spare, endless, board)
        except SettingsError as error:
            found.errors.append(str(error))
    found.facts |= _explain(resolved, filled, info, flags)
    if "engine" not in wanted.general:
        found.facts["origins"]["engine"] = resolver.DEFAULT


def _explain(
    resolved: resolver.Settings, wanted: RequestedSettings, info: ModelInfo, flags: RequestedSettings
) -> dict[str, Any]:
    """Keywords are told apart as flags or the config."""
    values, origins = resolved.as_dict(), resolved.origins
    for phase in PHASES:
        if values[phase]["gpu_layers"] == _ANY_SIZE:
            values[phase]["gpu_layers"] = "all"
    if resolved.engine == "llamacpp":  # which places its own layers, at load
        gpu, layers = resolver.gpu_request(wanted, info)
        off = gpu == "off" or layers == 0 or (gpu, layers) == (None, None)
        values["gpu"], count = ("off", 0) if off else (gpu or ANY_GPU, layers or "all")
        for phase in PHASES:
            values[phase] |= {"gpu": values["gpu"], "gpu_layers": count}
            for key in ("gpu", "gpu_layers"):
                origins[f"{phase}.{key}"] = origins[f"{phase}.{key}"].partition(",")[0]
    for key, origin in origins.items():
        phase, _, setting = key.rpartition(".")
        given = flags.phases[phase] if phase else flags.general
        implied = setting not in wanted.phases.get(phase, (setting,)) and given.keys() & {"gpu", "gpu_layers"}
        origins[key] = origin.replace(wanted.origin, "flags" if setting in given or implied else "config")
    return {"settings": values, "origins": origins}


def _on_disk(name: str, quant: str | None) -> Source | None:
    """`locate`, without asking the hub."""
    if os.path.lexists(split_path(name)[0]) or not (hub := parse_name(name)):
        return fetched(locate(name, quant))
    listing = read_listing(hub_dir() / hub.repo)
    with suppress(ModelError):
        if (model := HubModel(hub.repo, listing, choose(hub, quant, listing.sizes))).is_here():
            return fetched(model)
    return None


def _describe(name: str, source: Source | None, wanted: RequestedSettings) -> tuple[ModelInfo, str, bool]:
    """The model, its engine, and whether its context is endless."""
    engine = wanted.general.get("engine")
    sizes = {"context": _ANY_SIZE, "layers": _ANY_SIZE}
    if source is None:
        return _Unpacked(name, wanted.quant, sizes), engine or "native", False
    if engine != "llamacpp" and (packed := cached(source, source.quant, wanted.general.get("tokenizer"))):
        return packed, "native", packed.architecture.startswith("rwkv")
    needs = needs_of(source, "f16", engine)
    if needs.engine == "llamacpp" and find_spec("llama_cpp"):
        from edge.engines.llamacpp.trial import tried

        return tried(source, Offload()), needs.engine, False
    if needs.engine == "llamacpp":
        raise SettingsError(f"{source.name} needs Edge's extra `llamacpp`, which is not installed")
    info = _Unpacked(source.name, needs.quant, sizes | {"context": needs.trained})
    return info, "native", needs.architecture.startswith("rwkv")


def _survey(found: Findings, board: Board) -> None:
    """Every stored profile, whichever model it is for."""
    for path in sorted(profile_file.measured_path(board, "").parent.glob("*.yaml")):
        entry: dict[str, Any] = {"path": str(path), "model": None, "date": None, "stale": [], "error": None}
        if not path.name.startswith(board.key):
            entry["stale"] = ["it was measured with other cores online, so it is not used"]
        else:
            try:
                measured = read_measured(path, board)
                entry |= {"model": measured.stamp.model or None, "date": measured.stamp.date or None}
                entry["stale"] = still_true(measured, board)[1]
                found.advice += [f"profile {path}: {remark}" for remark in measured.remarks]
            except SettingsError as error:
                entry["error"] = str(error)
        if entry["error"] and entry["error"] not in found.errors:
            found.errors.append(entry["error"])
        if entry["stale"]:
            which = entry["model"] or path.name
            found.advice.append(
                f"the profile of {which} is stale: {'; '.join(entry['stale'])}. Tune it again"
            )
        found.facts["measured_profiles"].append(entry)


def lines(facts: dict[str, Any]) -> dict[str, list[str]]:
    """By label."""
    match = facts["shipped_profile"]
    how = f", matched by its {match['matched_by']}" if match["matched_by"] else ""
    profiles = [f"shipped: {match['name']}{how}; starting points, not measurements"]
    for each in facts["measured_profiles"]:
        state = "damaged" if each["error"] else "stale" if each["stale"] else None
        profiles.append(
            f"measured: {', '.join(filter(None, (each['model'], each['date'], state, each['path'])))}"
        )
    if not facts["settings"]:
        return {"profiles": profiles}
    rows = []
    for key, origin in facts["origins"].items():
        phase, _, setting = key.rpartition(".")
        rows.append(
            f"{key:20} {_shown(facts['settings'].get(phase, facts['settings'])[setting]):10} {origin}"
        )
    return {"profiles": profiles, "settings": [f"for {facts['model']}", *rows]}


def _shown(value: Any) -> str:
    return show_cpus(value) if isinstance(value, list) else "-" if value is None else str(value).lower()
