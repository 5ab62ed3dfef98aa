"""The profiles that stand below `edge.load`'s keywords: the measured one, the board's and the generic one."""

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
    wanted: RequestedSettings
    stamp: Stamp  # empty in a file of version 1, or one written by hand
    remarks: list[str]  # on settings that are valid, but do nothing


def profiles_for(wanted: RequestedSettings, weights_hash: str, board: Board) -> tuple[RequestedSettings, ...]:
    """In their order. A stale profile is logged, and loses whatever no longer holds."""
    path = profile_file.measured_path(board, weights_hash)
    if not (wanted.general.get("profile", True) and path.exists()):
        return shipped_for(board)
    measured = read_measured(path, board)
    for remark in measured.remarks:
        log.warning("profile %s: %s", path, remark)
    usable, reasons = still_true(measured, board, wanted)
    if reasons:
        model = f" on {shlex.quote(measured.stamp.model)}" if measured.stamp.model else ""
        log.warning("the profile %s is stale: %s. Run edge-tune%s again", path, "; ".join(reasons), model)
    return (usable, *shipped_for(board))


def shipped_for(board: Board) -> tuple[RequestedSettings, ...]:
    match = shipped_profiles.match(board)
    found = []
    for path in [match.path, profile_file.GENERIC] if match else [profile_file.GENERIC]:
        with profile_file.blaming(path):
            keywords = profile_file.read_whole(path)
            keywords.pop("board", None)
            found.append(replace(_check(keywords, board), origin=f"{SHIPPED} ({path.stem})"))
    return tuple(found)


def read_measured(path: Path, board: Board, remedy: str = REMEDY) -> Measured:
    with profile_file.blaming(path, remedy):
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
    wanted = replace(_check(keywords, board), origin=MEASURED)
    return Measured(wanted, stamp, list(_remarks(keywords, wanted, board)))


def _remarks(keywords: dict[str, Any], wanted: RequestedSettings, board: Board) -> Iterator[str]:
    general = check({key: keywords.get(key) for key in PHASE_KEYS}).phases[PHASES[0]]
    for key, value in general.items():
        hidden = all((keywords.get(name) or {}).get(key) is not None for name in PHASES)
        if hidden and any(phase[key] != value for phase in wanted.phases.values()):
            yield f"{key} has no effect, since prefill and decode each have their own; change those instead"
    for key in sorted(wanted.general.keys() & {"gpu_close", "tokenizer"}):
        yield f"{key} has no effect here; give it in a call, a flag or the config"
    phases = wanted.phases.values()
    for name, phase in wanted.phases.items():
        if phase.get("gpu") == "off" and phase.get("gpu_layers"):
            yield f"{name}.gpu_layers has no effect while its gpu is off; set that to opencl or vulkan"
    if all(gpu_api(each) == "off" for each in phases) and any(
        each.get("gpu", "off") != "off" for each in phases
    ):
        yield "gpu has no effect while gpu_layers is 0; raise that, or delete it to take all the layers"
    named = {cpu for phase in wanted.phases.values() for cpu in phase.get("cpus", ())}
    if board.cores and (absent := named - board.cores.keys()):
        yield f"cpus has {show_cpus(absent)}, but this board's are {show_cpus(board.cores)}; it is left out"


def still_true(
    measured: Measured, board: Board, above: RequestedSettings | None = None
) -> tuple[RequestedSettings, list[str]]:
    """What is left of a profile here, and why it is stale, if it is.

    A GPU's driver is asked only if the profile is about to use it, so not if `above` names or declines one.
    """
    wanted, stamp, _ = measured
    if cause := other_board(stamp, board):
        general = {key: value for key, value in wanted.general.items() if key != "isa"}
        left = replace(wanted, general=general, phases={name: {} for name in PHASES})
        return left, [f"{cause}, so its threads, CPUs and GPU are not used"]
    reasons = list(drift(stamp, board))
    on_gpu = {
        name: api
        for name in PHASES
        if (api := gpu_api(wanted.phases[name])) != "off"
        and not (above and ("gpu" in above.phases[name] or above.phases[name].get("gpu_layers") == 0))
    }
    if on_gpu and board.here and (cause := other_gpu(stamp, next(iter(on_gpu.values())))):
        # Threads were chosen together with the layers, and may be far too few without them.
        phases = {
            name: {key: value for key, value in phase.items() if name not in on_gpu and key != "gpu"}
            for name, phase in wanted.phases.items()
        }
        wanted = replace(wanted, phases=phases)
        reasons.insert(0, f"{cause}, so its settings for {' and '.join(on_gpu)} are not used")
    return wanted, reasons


def gpu_api(phase: dict[str, Any]) -> str:
    """The API that a phase names and has layers on, or "off"."""
    return "off" if phase.get("gpu_layers") == 0 else str(phase.get("gpu", "off"))


def _check(keywords: dict[str, Any], board: Board) -> RequestedSettings:
    wanted = check(keywords, None if board.here else board.isas)
    if wanted.quant is not None:
        raise SettingsError("quant can't be set here, since a profile belongs to one quantisation")
    if "engine" in wanted.general:
        raise SettingsError("engine can't be set here, since a profile belongs to one engine")
    if "profile" in wanted.general:
        raise SettingsError("profile can't be set here, only in a call, a flag or the config")
    if len({phase.get("gpu", "off") for phase in wanted.phases.values()} - {"off"}) > 1:
        raise SettingsError("a model uses one GPU API, but prefill.gpu and decode.gpu differ")
    return wanted
