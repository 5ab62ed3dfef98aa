"""Measures a model on this board, and saves the winners as its profile."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import edge
from edge.board.detect import detect
from edge.board.gpus import APIS, patience
from edge.board.memory import board_memory
from edge.board.power import find_meter
from edge.board.thermal import Thermometer
from edge.config import profile_saving
from edge.config.profile_file import ProfileError
from edge.config.resolver import phase_dict
from edge.formats.packed import Packed
from edge.runtime.model import Model
from edge.store.fit import check_fit
from edge.tune import discovery
from edge.tune.local_runner import LocalRunner
from edge.tune.result import MemoryUse, TuneResult
from edge.tune.search import Search
from edge.tune.soak import soak
from edge.tune.trials import Metric, Trial, Trials
from edge.tune.worker import ModelSpec

log = logging.getLogger(__name__)

LOAD_SHARE = 0.05  # of the budget: the most that the first load counts for, since it may download and pack
DISCOVERY_SHARE = 0.1


@dataclass(frozen=True)
class Plan:
    budget: float = 60.0  # seconds
    soak: float = 0.0  # seconds, after those
    goal: str = "speed"  # or "efficiency"
    most_cores: int | None = None
    gpu: str | None = None  # an API, "off", or None for every real GPU
    overtime: float = 240.0  # seconds that may be added, if a GPU can't be measured within the budget
    root: Path = Path("/")  # of the sensors


def tune(
    source: str,
    keywords: Mapping[str, Any],
    plan: Plan,
    watch: Callable[[Trial | str], None] = lambda news: None,
) -> TuneResult:
    """`keywords` are `edge.load`'s. The profile is written last, so a run that ends early changes nothing."""
    profile_saving.check_writable()
    return save(explore(source, keywords, plan, watch))


def explore(
    source: str, keywords: Mapping[str, Any], plan: Plan, watch: Callable[[Trial | str], None]
) -> TuneResult:
    start, board = time.monotonic(), detect()
    patience()  # a bad value is refused here, not in a thread
    meter = find_meter(plan.root) if plan.goal == "efficiency" else None
    measure: Metric = "seconds" if plan.goal == "speed" else "joules" if meter else "cpu_seconds"
    blind = measure == "cpu_seconds" and plan.gpu is None
    gpu = "off" if blind else plan.gpu
    drivers = discovery.GpuDiscovery("off" if keywords.get("engine") == "llamacpp" else gpu)
    model, keywords = open_model(source, keywords)
    with model:
        start = max(start, time.monotonic() - LOAD_SHARE * plan.budget)
        packed = model.packed if isinstance(model.packed, Packed) else None
        wait = math.inf if plan.gpu or plan.overtime else DISCOVERY_SHARE * plan.budget
        gpus, notes = drivers.gpus(wait) if packed else ({}, [])
        apis = tuple(gpus) if packed else discovery.llamacpp_gpus(gpu)
        space = discovery.build_space(model, keywords, board, apis, plan.most_cores, plan.budget)
        before, used = discovery.current_settings(model, keywords, space), model.settings
        context = discovery.trial_context(model)
    if blind:
        notes.append("CPU time doesn't show what a GPU costs, so one is tried only if --gpu names it")

    fixed: dict[str, Any] = {key: keywords.get(key) for key in ("quant", "tokenizer")}
    fixed["engine"] = used["engine"]
    spare = check_fit(source, context=used["context"], kv=used["kv"], measured=False, **fixed)
    subject = ModelSpec(source, fixed, packed, used["kv"], context, space.layers, bool(meter), plan.root)
    roomy = spare is None or spare > 1.5 * model.packed.source_bytes
    with LocalRunner(subject, gpus, space.depths, roomy) as rig:
        trials = Trials(rig, space, start, plan.budget, watch, plan.overtime)
        for note in notes:
            trials.note(note)
        search = Search(trials, measure, before)
        winners = search.run()
        winners, soaked = soak(search, winners, plan.soak) if plan.soak else (winners, {})

    memory, heat = board_memory(), Thermometer(plan.root).read()
    needed = None if memory.limit is None or spare is None else memory.limit - spare
    return TuneResult(
        model=model.packed,
        board=", ".join(filter(None, [board.name, board.summary])),
        gpus={api: str(gpu) for api, gpu in gpus.items()},
        search=search,
        winners=winners,
        soaked=soaked,
        decode_batch=used["decode"]["batch"],
        meter=meter.name if meter else "",
        hot=heat.limit if heat else None,
        memory=MemoryUse(memory.limit, memory.cause, used["context"], needed, rig.peak_memory),
    )


def save(outcome: TuneResult) -> TuneResult:
    keywords: dict[str, Any] = {}
    for name, setting in outcome.winners.items():
        keywords[name] = phase_dict(setting.phase, outcome.space.native)
        if setting.gpu not in ("off", *APIS):  # as llama.cpp's CUDA, which `gpu_layers` alone reaches
            keywords[name]["gpu"] = None
        elif setting.gpu == "off":  # so that one edit turns it on
            keywords[name]["gpu_layers"] = None
    del keywords["decode"]["batch"]  # it was not measured
    isa = outcome.winners["prefill"].isa
    keywords["isa"] = None if isa == outcome.space.isas[0] else isa
    return replace(
        outcome, profile=profile_saving.save(outcome.model, keywords, outcome.engine, outcome.goal)
    )


def open_model(source: str, keywords: Mapping[str, Any]) -> tuple[Model, dict[str, Any]]:
    """On the CPU, and without a profile that is damaged. Returns the keywords that it took."""
    light: dict[str, Any] = {"gpu": "off", "cache": False}
    try:
        return edge.load(source, **keywords, **light), dict(keywords)
    except ProfileError as error:
        log.warning("%s", error)
    plain = {**keywords, "profile": False}
    return edge.load(source, **plain, **light), plain
