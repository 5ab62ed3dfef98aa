"""Measures a model on this board, and saves the winners as its profile."""

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import edge
from edge.board import cpu_usage
from edge.board.detect import detect
from edge.board.gpus import APIS, patience
from edge.board.memory import board_memory
from edge.board.power import find_meter
from edge.board.thermal import Thermometer
from edge.config import profile_saving
from edge.config.profile_file import ProfileError
from edge.config.resolver import phase_dict
from edge.errors import EdgeError, SettingsError
from edge.formats.packed import Packed
from edge.generation.speculation.step_costs import decode_phases
from edge.runtime.model import Model
from edge.tune import discovery
from edge.tune.local_runner import LocalRunner
from edge.tune.result import MemoryUse, TuneResult
from edge.tune.search import Search
from edge.tune.soak import soak
from edge.tune.speculation import NONE, best_draft, measure_drafts, measure_row_costs
from edge.tune.trials import Metric, Trial, Trials
from edge.tune.worker import ModelSpec

log = logging.getLogger(__name__)

LOAD_SHARE = 0.05  # the most of the budget that the first load is charged, since it may download and pack
ROWS_SHARE = 0.05  # the costs of rows are measured after the budget, for this share of it
DISCOVERY_SHARE = 0.1  # the most of the budget to wait for GPU drivers, if there is no overtime
BUSY_CPUS = 0.3  # other programs that use more than this, on average, get a warning


@dataclass(frozen=True)
class Plan:
    budget: float = 60.0  # seconds
    soak: float = 0.0  # seconds of sustained load, after the budget
    goal: str = "speed"  # or "efficiency"
    most_cores: int | None = None
    gpu: str | None = None  # an API, "off", or None for every real GPU
    overtime: float = 240.0  # seconds that may be added, if a GPU can't be measured within the budget
    root: Path = Path("/")  # the folder that holds proc/ and sys/, for the load and the sensors
    drafts: tuple[str, ...] = ()  # draft models to choose among, after the budget


def tune(
    source: str,
    keywords: Mapping[str, Any],
    plan: Plan,
    watch: Callable[[Trial | str], None] = lambda news: None,
) -> TuneResult:
    """`keywords` are `edge.load`'s. The profile is written last, so a run that ends early changes nothing."""
    profile_saving.check_writable()
    for draft in plan.drafts:  # fail now, and not after a minute of measuring
        with edge.load(source, **keywords, draft=draft, profile=False, gpu="off", cache=False) as model:
            if model.encodes:
                raise SettingsError(f"--draft is for a model that generates, and {model.name} is an encoder")
    result = explore(source, keywords, plan, watch)
    try:
        result = with_speculation(result, source, keywords, plan)
    except EdgeError as error:  # the search's result still holds
        result.search.trials.note(f"Speculation was not measured: {error}")
    return save(result)


def explore(
    source: str, keywords: Mapping[str, Any], plan: Plan, watch: Callable[[Trial | str], None]
) -> TuneResult:
    start, board = time.monotonic(), detect()
    patience()  # reads its environment variable now, so that a bad value fails here and not in a thread
    meter = find_meter(plan.root) if plan.goal == "efficiency" else None
    metric: Metric = "seconds" if plan.goal == "speed" else "joules" if meter else "cpu_seconds"
    cpu_time_only = metric == "cpu_seconds" and plan.gpu is None
    gpu = "off" if cpu_time_only else plan.gpu
    drivers = discovery.GpuDiscovery("off" if keywords.get("engine") == "llamacpp" else gpu)
    model, keywords = open_model(source, keywords)
    with model:
        start = max(start, time.monotonic() - LOAD_SHARE * plan.budget)
        packed = model.packed if isinstance(model.packed, Packed) else None
        wait = math.inf if plan.gpu or plan.overtime else DISCOVERY_SHARE * plan.budget
        gpus, notes = drivers.gpus(wait) if packed else ({}, [])
        if gpus and not discovery.most_gpu_layers(model):
            gpus, notes = {}, ["No GPU is tried, since the first layer has experts, which only the CPU runs"]
        apis = tuple(gpus) if packed else discovery.llamacpp_gpus(gpu)
        space = discovery.build_space(model, keywords, board, apis, plan.most_cores, plan.budget)
        before, used = discovery.current_settings(model, keywords, space), model.settings
        context = discovery.trial_context(model)
    if cpu_time_only:
        notes.append("CPU time doesn't show what a GPU costs, so one is tried only if --gpu names it")

    fixed: dict[str, Any] = {key: keywords.get(key) for key in ("quant", "tokenizer")}
    fixed |= {"engine": used["engine"], "experts_mb": used.get("experts_mb")}
    spare = model.spare_memory
    spec = ModelSpec(
        source, fixed, packed, used["kv"], context, space.most_gpu_layers, bool(meter), plan.root
    )
    roomy = spare is None or spare > 1.5 * model.packed.source_bytes
    usage = cpu_usage.usage(board.allowed, plan.root)
    with LocalRunner(spec, gpus, space.depths, roomy) as runner:
        trials = Trials(runner, space, start, plan.budget, watch, plan.overtime)
        for note in notes:
            trials.note(note)
        search = Search(trials, metric, before)
        winners = search.run()
        winners, soaked = soak(search, winners, plan.soak) if plan.soak else (winners, {})
    # The trials' processes have ended, so their time now counts as this one's.
    if (busy := cpu_usage.others(usage, cpu_usage.usage(board.allowed, plan.root)) or 0) > BUSY_CPUS:
        trials.note(
            f"The board was busy: other programs used {busy:.1f} of its {len(board.allowed)} CPUs, so the"
            " profile may not suit it when idle. Stop them and tune again, unless they always run"
        )

    memory, heat = board_memory(), Thermometer(plan.root).read()
    needed = None if memory.limit is None or spare is None else memory.limit - spare
    return TuneResult(
        model=model.packed,
        board=", ".join(filter(None, [board.name, board.summary])),
        gpus={api: str(gpu) for api, gpu in gpus.items()},
        search=search,
        winners=winners,
        soaked=soaked,
        loaded_with={key: used.get(key) for key in ("context", "kv", "experts_mb")},
        decode_batch=used["decode"]["batch"],
        meter=meter.name if meter else "",
        hot=heat.limit if heat else None,
        memory=MemoryUse(memory.limit, memory.cause, used["context"], needed, runner.peak_memory),
    )


def with_speculation(result: TuneResult, source: str, keywords: Mapping[str, Any], plan: Plan) -> TuneResult:
    """Adds the costs of rows and the speeds of the drafts, both with the winners' settings."""
    if not result.space.native or "decode" not in result.winners:
        return result
    prefill, decode = (result.winners[name].phase for name in ("prefill", "decode"))
    tuned = {**keywords, "profile": False, "isa": result.winners["prefill"].isa}
    tuned |= result.loaded_with
    if not decode.gpu_layers:
        with edge.load(source, **tuned, speculate=False, cache=False) as model:
            if model.context >= 32:
                # With decode's curve alone, no step takes prefill's threads, which would use more energy.
                phases = decode_phases(prefill, decode) if result.goal == "speed" else (decode,)
                costs = measure_row_costs(model.engine, phases, ROWS_SHARE * plan.budget)
                result = replace(result, row_costs=costs)
    if plan.drafts:
        tuned |= _phase_keywords(result) | {"row_costs": result.row_costs}
        result = replace(result, drafts=measure_drafts(source, tuned, plan.drafts))
    return result


def save(result: TuneResult) -> TuneResult:
    keywords, isa = _phase_keywords(result), result.winners["prefill"].isa
    keywords["isa"] = None if isa == result.space.isas[0] else isa
    keywords["row_costs"] = result.row_costs or None
    if result.drafts:
        keywords["draft"] = None if (best := best_draft(result.drafts)) == NONE else best
    return replace(result, profile=profile_saving.save(result.model, keywords, result.engine, result.goal))


def _phase_keywords(result: TuneResult) -> dict[str, Any]:
    keywords: dict[str, Any] = {}
    for name, setting in result.winners.items():
        keywords[name] = phase_dict(setting.phase, result.space.native)
        if setting.gpu not in ("off", *APIS):  # such as CUDA, which only `gpu_layers` can select
            keywords[name]["gpu"] = None
        elif setting.gpu == "off":  # so that the user need only edit `gpu` to turn it on
            keywords[name]["gpu_layers"] = None
    keywords.get("decode", {}).pop("batch", None)  # it was not measured
    return keywords


def open_model(source: str, keywords: Mapping[str, Any]) -> tuple[Model, dict[str, Any]]:
    """Load the model on the CPU, skipping its profile if that is damaged. Also returns the keywords used."""
    light: dict[str, Any] = {"gpu": "off", "cache": False, "speculate": False}
    try:
        return edge.load(source, **keywords, **light), dict(keywords)
    except ProfileError as error:
        log.warning("%s", error)
    plain = {**keywords, "profile": False}
    return edge.load(source, **plain, **light), plain
