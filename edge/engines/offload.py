"""Puts layers on a GPU if it passes the self-check, and logs why if they stay on the CPU."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from edge.board.gpu_advice import advice
from edge.board.gpus import APIS, Gpu, discover
from edge.board.memory import show_size
from edge.config.phase import ANY_GPU, Phase
from edge.engines.gpu.check import Check, Subject
from edge.engines.gpu.copies import copies_for
from edge.engines.gpu.layers import layers_before_experts, numbered, offloaded
from edge.engines.gpu.split import Placement
from edge.engines.gpu.variants import folder_name, specs_of
from edge.engines.gpu.verdicts import Finding, worse
from edge.engines.native import NativeEngine
from edge.errors import DeviceError

log = logging.getLogger(__name__)

_WAYS = {
    "close": "set gpu_close to use it anyway",
    "unfinished": "a later load tries again, and EDGE_GPU_TIMEOUT can allow it more time",
    "wrong": "`edge doctor` has the details",
}


def offload(
    engine: NativeEngine,
    phases: Sequence[Phase],
    allow_close: bool = False,
    what: str = "the model",
    room: int | None = None,
) -> dict[str, Any]:
    """Place the layers that any of `phases` wants, as far as a GPU can run them.

    `room` is the spare bytes of memory, if there is a limit.

    Returns what must change in each phase to match the outcome, besides a smaller number of layers.
    """
    asked, most = max(phase.gpu_layers for phase in phases), layers_before_experts(engine.graph)
    if not most:
        return _stay(engine, what, "its first layer has experts, which only the CPU runs")
    phases = [replace(phase, gpu_layers=min(phase.gpu_layers, most)) for phase in phases]
    changes = _place(engine, phases, allow_close, what, room)
    if engine.placement and asked > most:
        log.warning(
            "gpu_layers is %d in place of %d, since the next layer has experts, which only the CPU runs",
            most,
            asked,
        )
    return changes


def _place(
    engine: NativeEngine, phases: Sequence[Phase], allow_close: bool, what: str, room: int | None
) -> dict[str, Any]:
    api = phases[0].gpu
    gpu = find_gpu(api)
    if gpu is None:
        return _stay(
            engine,
            what,
            "; ".join(dict.fromkeys(_absence(each, api) for each in APIS if api in (each, ANY_GPU))),
        )
    try:
        changes: dict[str, Any] = {"gpu": gpu.api}
        used = [replace(phase, gpu=gpu.api) for phase in phases if phase.gpu_layers]
        placement, finding = checked(engine, gpu, used)
        if finding.failed and any(phase.gpu_tile > 1 for phase in used):
            # A compiler that runs out of registers on a tile may well manage a single row.
            cause, used = finding.cause, [replace(phase, gpu_tile=1) for phase in used]
            changes["gpu_tile"] = 1
            placement, finding = checked(engine, gpu, used)
            if not finding.failed:
                log.warning("%s: gpu_tile is 1, since %s", gpu, cause)
        if finding.verdict == "close" and allow_close:
            return changes | _place_close(engine, gpu, max(used, key=lambda phase: phase.gpu_layers), room)
        if finding.verdict != "exact":
            way = _WAYS[finding.verdict]
            return _stay(
                engine, what, f"the self-check of {gpu} is {finding.verdict}: {finding.cause}; {way}"
            )
        _place_within(engine, placement, [replace(phase, **changes) for phase in phases], room)
    except DeviceError as error:
        return _stay(engine, what, f"{gpu} can't be used: {error}")
    return changes


def find_gpu(api: str) -> Gpu | None:
    """A device that runs on the CPU counts only if its API is named."""
    if api != ANY_GPU:
        return next(iter(discover(api).gpus), None)
    return next((gpu for each in APIS for gpu in discover(each).gpus if not gpu.software), None)


def checked(engine: NativeEngine, gpu: Gpu, phases: Sequence[Phase]) -> tuple[Placement, Finding]:
    layers, ops = max(phase.gpu_layers for phase in phases), numbered(engine.graph)
    if (group := max(phase.gpu_group for phase in phases)) > gpu.max_group:
        raise DeviceError(f"gpu_group is {group}, and its work-groups hold at most {gpu.max_group} items")
    specs = {spec for phase in phases for spec in specs_of(offloaded(ops, phase.gpu_layers), phase)}
    with Check(gpu) as check:
        variants, finding = check.choose(specs)
        placement = Placement(gpu, layers, variants, check.mapping())
        if not finding.failed:
            subject = Subject(
                engine.packed.name, engine.exact_fingerprint, engine.graph, engine.packed.path, engine.isa
            )
            distinct = {(each.gpu_layers, each.gpu_tile, each.gpu_group): each for each in phases}
            finding = worse(finding, check.layers(subject, placement, list(distinct.values())))
    return placement, finding


def _place_within(
    engine: NativeEngine, placement: Placement, phases: Sequence[Phase], room: int | None
) -> None:
    copies = copies_for(engine.graph, engine.packed.path, engine.snapshot_bytes, placement, phases)
    if room is not None and copies.total > max(0, room):
        raise DeviceError(
            f"the CPU can't share its buffers, so what both use would take {show_size(copies.total)} more,"
            f" and {show_size(max(0, room))} of memory is spare. Give prefill and decode the same gpu_layers,"
            " or use fewer layers, a smaller context or a smaller cache_mb"
        )
    engine.place(placement, [phase for phase in phases if phase.gpu_layers])
    engine.copies = copies


def _place_close(engine: NativeEngine, gpu: Gpu, phase: Phase, room: int | None) -> dict[str, Any]:
    """For a GPU that rounds differently: every row takes the same kernels, so that answers still repeat."""
    placement, finding = checked(engine, gpu, [phase])
    if finding.failed:
        raise DeviceError(finding.cause)
    chosen = placement.variants
    variants = {spec: chosen.get(spec._replace(tile=phase.gpu_tile), chosen[spec]) for spec in chosen}
    _place_within(engine, placement._replace(variants=variants), [phase], room)
    facts = (
        engine.exact_fingerprint,
        folder_name(gpu),
        phase.gpu_layers,
        sorted(map(str, variants.values())),
    )
    engine.fingerprint = hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
    log.warning("%s is only close to the CPU, so its answers differ, and so does the fingerprint", gpu)
    return {name: getattr(phase, name) for name in ("gpu_layers", "gpu_tile", "gpu_group")}


def _absence(api: str, asked: str) -> str:
    found = discover(api)
    if found.gpus and asked == ANY_GPU:
        return f"{found.gpus[0]} is software, which is used only if gpu is {api}"
    return advice(api, found)


def _stay(engine: NativeEngine, what: str, cause: str) -> dict[str, Any]:
    log.warning("%s runs on the CPU: %s", what, cause)
    engine.place(None)
    return {"gpu": "off", "gpu_layers": 0}
