"""`edge doctor`'s part on settings: what a load would use, and where each value comes from.

Nothing is downloaded, packed or loaded.
"""

import shlex
from collections.abc import Mapping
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
from edge.config.profile_lookup import read_measured, shipped_for, usable_part
from edge.config.schema import PHASES, RequestedSettings, check
from edge.daemon.config import Config
from edge.daemon.config_file import read
from edge.errors import EdgeError, SettingsError
from edge.formats.model_info import ModelInfo
from edge.store.estimate import cached_estimate
from edge.store.hub import downloaded
from edge.store.locate import ModelFiles, hub_name, local_adapter, local_draft, locate
from edge.store.packed_cache import find_packed
from edge.store.verdict import check_fit

_ANY_SIZE = 1 << 30  # stands in for the context and layer count of a model that has not been read


@dataclass
class Findings:
    facts: dict[str, Any]
    errors: list[str] = field(default_factory=list)  # problems that would stop a load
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
    shipped = {
        "name": match.name if match else "generic",
        "path": str(match.path if match else profile_file.GENERIC),
        "matched_by": match.by if match else None,
    }
    unknown = dict.fromkeys(("model", "settings", "origins"))
    found = Findings({"shipped_profile": shipped, "measured_profiles": [], **unknown})
    sets = None if board.here else board.isas
    asked = check(flags, sets)
    try:
        name, load = _configured(read(config_file) if config_file else Config(), model)
        requested = check(overlaid(load, flags), sets)
        found.facts["model"] = name
        if board.allowed and not board.unsupported:
            _resolve(found, board, name, requested, asked)
    except EdgeError as error:
        found.errors.append(str(error))
    if board.here:
        _check_profiles(found, board)
    return found


def _configured(daemon: Config, model: str | None) -> tuple[str, dict[str, Any]]:
    """The model and its keywords, as `edge serve --model` would have them."""
    named = (msgspec.structs.replace(daemon, model=model) if model else daemon).default_model()
    return named.model, named.load


def _resolve(
    found: Findings, board: Board, name: str, requested: RequestedSettings, flags: RequestedSettings
) -> None:
    hub, asked, files = hub_name(name), requested.general.get, None
    adapter, draft = local_adapter(requested), local_draft(requested)
    if not hub or downloaded(hub, requested.quant):
        located = locate(name, requested.quant, asked("tokenizer"), asked("engine"))
        files = None if located.to_download else replace(located, adapter=adapter, draft=draft, trusted=True)
    info, engine, endless = _model_info(name, files, requested)
    profiles = shipped_for(board)
    path = profile_file.measured_path(board, info.weights_hash)
    if info.weights_hash and path.exists():
        if requested.general.get("profile", True):
            profiles = (usable_part(read_measured(path, board), board, requested)[0], *profiles)
    elif board.here:
        state = "has no measured profile here" if info.weights_hash else "has not been run here yet"
        quant = f" --quant {shlex.quote(requested.quant)}" if requested.quant else ""
        quant += " --engine llamacpp" if requested.general.get("engine") == "llamacpp" else ""
        found.advice.append(
            f"{info.name} {state}; `edge-tune {shlex.quote(name)}{quant}` finds its best settings"
        )

    filled = replace(requested.with_general(engine=engine), profiles=profiles)
    resolved = resolver.resolve(filled, info, endless=endless, board=board)
    if files and board.here:
        try:
            verdict = check_fit(files, filled.with_general(context=resolved.context, kv=resolved.kv))
            resolved = resolver.resolve(filled, info, verdict.spare, endless, board, verdict.experts_mb)
        except SettingsError as error:
            found.errors.append(str(error))
    found.facts |= _explain(resolved, filled, info, flags)
    if "engine" not in requested.general:
        found.facts["origins"]["engine"] = resolver.DEFAULT


def _explain(
    resolved: resolver.Settings, requested: RequestedSettings, info: ModelInfo, flags: RequestedSettings
) -> dict[str, Any]:
    """The settings and their origins, where the origin "keywords" becomes "flags" or "config"."""
    values, origins = resolved.as_dict(), resolved.origins
    for phase in PHASES:
        if values[phase]["gpu_layers"] == _ANY_SIZE:
            values[phase]["gpu_layers"] = "all"
    if resolved.engine == "llamacpp":  # its GPU layers are chosen only at load, so show the request
        gpu, layers = resolver.gpu_request(requested, info)
        off = gpu == "off" or layers == 0 or (gpu, layers) == (None, None)
        values["gpu"], count = ("off", 0) if off else (gpu or ANY_GPU, layers or "all")
        for phase in PHASES:
            values[phase] |= {"gpu": values["gpu"], "gpu_layers": count}
            for key in ("gpu", "gpu_layers"):
                origins[f"{phase}.{key}"] = origins[f"{phase}.{key}"].partition(",")[0]
    for key, origin in origins.items():
        phase, _, setting = key.rpartition(".")
        given = flags.phases[phase] if phase else flags.general
        implied = setting not in requested.phases.get(phase, (setting,)) and given.keys() & {
            "gpu",
            "gpu_layers",
        }
        origins[key] = origin.replace(requested.origin, "flags" if setting in given or implied else "config")
    return {"settings": values, "origins": origins}


def _model_info(
    name: str, files: ModelFiles | None, requested: RequestedSettings
) -> tuple[ModelInfo, str, bool]:
    """The model, its engine, and whether it has no KV cache. `files` is None if it is not downloaded."""
    engine = requested.general.get("engine")
    sizes = {"context": _ANY_SIZE, "layers": _ANY_SIZE}
    if files is None:
        return _Unpacked(name, requested.quant, sizes), engine or "native", False
    source = files.source
    packed = None if engine == "llamacpp" else find_packed(source, requested.general.get("tokenizer"))
    estimate = cached_estimate(files, "f16", "native" if packed else engine)
    if estimate.engine == "native":
        info = packed or _Unpacked(source.name, estimate.quant, sizes | {"context": estimate.trained})
        return info, "native", estimate.endless
    if not find_spec("llama_cpp"):
        raise SettingsError(f"{source.name} needs Edge's extra `llamacpp`, which is not installed")
    from edge.engines.llamacpp.trial import trial_run

    return trial_run(source, Offload()), "llamacpp", False


def _check_profiles(found: Findings, board: Board) -> None:
    """Check every stored profile, whichever model it is for."""
    for path in sorted(profile_file.measured_path(board, "").parent.glob("*.yaml")):
        entry: dict[str, Any] = {"path": str(path), "model": None, "date": None, "stale": [], "error": None}
        if not path.name.startswith(board.key):
            entry["stale"] = ["it was measured with other cores online, so it is not used"]
        else:
            try:
                measured = read_measured(path, board)
                entry |= {"model": measured.stamp.model or None, "date": measured.stamp.date or None}
                entry["stale"] = usable_part(measured, board)[1]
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
    """The lines of the text report, by their label."""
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
