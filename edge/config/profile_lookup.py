"""Finds and checks the profiles that apply to a load: the measured one, the board's and the generic one."""

import logging
import shlex
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from edge.board.detect import Board
from edge.board.sysfs import show_cpus
from edge.config import profile_file, shipped_profiles
from edge.config.schema import PHASE_KEYS, PHASES, RequestedSettings, check, refuse_unknown
from edge.config.staleness import Stamp, drift, other_board, other_gpu
from edge.errors import SettingsError

log = logging.getLogger(__name__)

MEASURED, SHIPPED = "measured profile", "shipped profile"
OFFLOAD_KEYS = {"gpu", "gpu_layers"}
REMEDY = ". Correct the file, delete it, or run edge-tune to replace it."


class Measured(NamedTuple):
    """A measured profile that has been checked."""

    requested: RequestedSettings
    stamp: Stamp  # empty in a file of version 1, or one written by hand
    remarks: list[str]  # warnings about settings that are valid but have no effect


def profiles_for(
    requested: RequestedSettings, weights_hash: str, board: Board
) -> tuple[RequestedSettings, ...]:
    """Highest priority first. A stale profile is logged, and loses the settings that no longer apply."""
    path = profile_file.measured_path(board, weights_hash)
    if not (requested.general.get("profile", True) and path.exists()):
        return shipped_for(board)
    measured = read_measured(path, board)
    for remark in measured.remarks:
        log.warning("profile %s: %s", path, remark)
    usable, reasons = usable_part(measured, board, requested)
    if reasons:
        model = f" on {shlex.quote(measured.stamp.model)}" if measured.stamp.model else ""
        log.warning("the profile %s is stale: %s. Run edge-tune%s again", path, "; ".join(reasons), model)
    return (usable, *shipped_for(board))


def shipped_for(board: Board) -> tuple[RequestedSettings, ...]:
    match = shipped_profiles.match(board)
    found = []
    for path in [match.path, profile_file.GENERIC] if match else [profile_file.GENERIC]:
        with profile_file.naming_file(path):
            keywords = profile_file.read_whole(path)
            keywords.pop("board", None)
            found.append(replace(_check(keywords, board), origin=f"{SHIPPED} ({path.stem})"))
    return tuple(found)


def read_measured(path: Path, board: Board, remedy: str = REMEDY) -> Measured:
    with profile_file.naming_file(path, remedy):
        return check_measured(profile_file.read_whole(path), board)


def check_measured(content: dict[str, Any], board: Board) -> Measured:
    keywords = dict(content)
    section = keywords.pop("measured", None) or {}
    if isinstance(section, dict):
        refuse_unknown(section, Stamp.__struct_fields__, "measured.")
        section = {key: value for key, value in section.items() if value is not None}
    try:
        stamp = msgspec.convert(section, Stamp)
    except msgspec.ValidationError as error:
        raise SettingsError(f"the section `measured` isn't as edge-tune wrote it: {error}") from None
    requested = replace(_check(keywords, board), origin=MEASURED)
    return Measured(requested, stamp, list(_remarks(keywords, requested, board)))


def _remarks(keywords: dict[str, Any], requested: RequestedSettings, board: Board) -> Iterator[str]:
    general = check({key: keywords.get(key) for key in PHASE_KEYS}).phases[PHASES[0]]
    for key, value in general.items():
        hidden = all((keywords.get(name) or {}).get(key) is not None for name in PHASES)
        if hidden and any(phase[key] != value for phase in requested.phases.values()):
            yield f"{key} has no effect, since prefill and decode each have their own; change those instead"
    for key in sorted(
        requested.general.keys() & {"adapter", "drop_download", "gpu_close", "mmproj", "tokenizer"}
    ):
        yield f"{key} has no effect here; give it in a call, a flag or the config"
    phases = requested.phases.values()
    for name, phase in requested.phases.items():
        if phase.get("gpu") == "off" and phase.get("gpu_layers"):
            yield f"{name}.gpu_layers has no effect while its gpu is off; set that to opencl or vulkan"
    if named_gpu(requested) and all(gpu_api(each) == "off" for each in phases):
        yield "gpu has no effect while gpu_layers is 0; raise that, or delete it to take all the layers"
    named = {cpu for phase in requested.phases.values() for cpu in phase.get("cpus", ())}
    if board.cores and (absent := named - board.cores.keys()):
        yield f"cpus has {show_cpus(absent)}, but this board's are {show_cpus(board.cores)}; it is left out"


def usable_part(
    measured: Measured, board: Board, above: RequestedSettings | None = None
) -> tuple[RequestedSettings, list[str]]:
    """The settings of a profile that still apply on this board, and the reasons why it is stale, if any.

    Starting a GPU's driver is slow, so it is skipped if the keywords in `above` override the profile's GPU.
    """
    requested, stamp, _ = measured
    if cause := other_board(stamp, board):
        general = {key: value for key, value in requested.general.items() if key != "isa"}
        left = replace(requested, general=general, phases={name: {} for name in PHASES})
        return left, [f"{cause}, so its threads, CPUs and GPU are not used"]
    reasons = list(drift(stamp, board))
    on_gpu = {
        name: api
        for name in PHASES
        if (api := gpu_api(requested.phases[name])) != "off"
        and not (above and ("gpu" in above.phases[name] or above.phases[name].get("gpu_layers") == 0))
    }
    if on_gpu and board.here and (cause := other_gpu(stamp, next(iter(on_gpu.values())))):
        # The threads go too: they were chosen for use with the GPU, and may be far too few without it.
        phases = {
            name: {key: value for key, value in phase.items() if name not in on_gpu and key != "gpu"}
            for name, phase in requested.phases.items()
        }
        requested = replace(requested, phases=phases)
        reasons.insert(0, f"{cause}, so its settings for {' and '.join(on_gpu)} are not used")
    return requested, reasons


def gpu_api(phase: dict[str, Any]) -> str:
    """The GPU API that a phase uses. It is "off" if the phase has no layers on the GPU."""
    return "off" if phase.get("gpu_layers") == 0 else str(phase.get("gpu", "off"))


def named_gpu(requested: RequestedSettings) -> str | None:
    """The GPU API that either phase names."""
    named = {phase.get("gpu", "off") for phase in requested.phases.values()} - {"off"}
    if len(named) > 1:
        raise SettingsError("a model uses one GPU API, but prefill.gpu and decode.gpu differ")
    return next(iter(named), None)


def _check(keywords: dict[str, Any], board: Board) -> RequestedSettings:
    requested = check(keywords, None if board.here else board.isas)
    if requested.quant is not None:
        raise SettingsError("quant can't be set here, since a profile belongs to one quantisation")
    if "engine" in requested.general:
        raise SettingsError("engine can't be set here, since a profile belongs to one engine")
    if "profile" in requested.general:
        raise SettingsError("profile can't be set here, only in a call, a flag or the config")
    named_gpu(requested)  # refuses two different APIs
    return requested
