"""Finds the GPUs, and builds the search space for a model on this board."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from edge.bench.timing import append, open_sequence, phase_of
from edge.bench.workload import DEEP, dummy_tokens
from edge.board.detect import Board
from edge.board.gpu_advice import advice
from edge.board.gpus import API_NAMES, APIS, Found, Gpu, discover
from edge.board.isa import isas
from edge.config import resolver
from edge.config.phase import ANY_GPU
from edge.config.schema import PHASES, check
from edge.engines.gpu.layers import layers_before_experts
from edge.engines.llamacpp.offload import choose_offload
from edge.engines.native import NativeEngine
from edge.errors import SettingsError
from edge.models.cache_group import PAGE
from edge.runtime.model import Model
from edge.tune.runner import PROMPT_TOKENS, PhaseSettings, Setting
from edge.tune.search_space import Cores, SearchSpace

SHALLOW, TRIAL_DEEP = 256, 2048  # tokens
PREFILL_SHARE = 0.06  # of the budget, for llama.cpp to prefill to a trial's depth


class GpuDiscovery:
    """Asks the drivers in the background, so that one which hangs can't take the budget."""

    def __init__(self, gpu: str | None) -> None:
        """`gpu` is an API, "off", or None for every real GPU."""
        self._named = gpu is not None
        self._found: dict[str, Found] = {}
        self._threads = {
            api: threading.Thread(target=self._ask, args=[api], daemon=True)
            for api in APIS
            if gpu in (api, None)
        }
        for thread in self._threads.values():
            thread.start()

    def gpus(self, seconds: float) -> tuple[dict[str, Gpu], list[str]]:
        """The GPUs by API, and notes on those left out. With no limit, a driver gets EDGE_GPU_TIMEOUT."""
        gpus, notes, end = {}, [], time.monotonic() + seconds
        for api, thread in self._threads.items():
            thread.join(max(0, end - time.monotonic()) if seconds < math.inf else None)
            if (found := self._found.get(api)) is None:
                notes.append(f"{API_NAMES[api]} is left out, since it didn't list its devices in time")
            elif found.gpus and (self._named or not found.gpus[0].software):
                gpus[api] = found.gpus[0]
            elif found.gpus:
                notes.append(f"{found.gpus[0]} runs on the CPU, and is tried only with --gpu {api}")
            elif self._named:
                raise SettingsError(f"--gpu is {api}, but there is no such GPU: {advice(api, found)}")
        if self._threads and not gpus:
            notes.append("Only the CPU is measured; `edge doctor` says why no GPU was found")
        return gpus, notes

    def _ask(self, api: str) -> None:
        self._found[api] = discover(api)


def llamacpp_gpus(gpu: str | None) -> tuple[str, ...]:
    from edge.engines.llamacpp import library

    found = tuple(library.gpus())
    if gpu not in (None, "off", *found):
        raise SettingsError(f"--gpu is {gpu}, but this build of llama.cpp finds no such GPU")
    # A profile can name only OpenCL and Vulkan. Another back end is usable only if it is llama.cpp's first,
    # which `gpu_layers` alone selects.
    return tuple(each for each in found if gpu in (None, each) and each in (*APIS, found[0]))


def most_gpu_layers(model: Model) -> int:
    if isinstance(model.engine, NativeEngine):
        return layers_before_experts(model.engine.graph)
    return _layers(model)


def build_space(
    model: Model,
    keywords: Mapping[str, Any],
    board: Board,
    gpus: Sequence[str],
    most_cores: int | None,
    budget: float,
) -> SearchSpace:
    native = model.engine.name == "native"
    untuned = _resolved(model, {**keywords, "profile": False, "gpu": "off"})
    farthest = (trial_context(model) - PROMPT_TOKENS - 1) // PAGE * PAGE
    if model.encodes:  # every text starts a sequence
        farthest = 0
    if not native:
        farthest = min(farthest, int(_prefill_speed(model) * PREFILL_SHARE * budget) // PAGE * PAGE)
    shallow, deep = min(SHALLOW if native else PAGE, farthest), min(TRIAL_DEEP, farthest)
    depths = (shallow,) if model.engine.endless or deep < 2 * shallow or not deep else (shallow, deep)
    extra_depths = [min(DEEP, farthest), TRIAL_DEEP // 2] if native and len(depths) > 1 else []
    return SearchSpace(
        clusters=[Cores(each.core, each.cpus, each.speed) for each in board.usable],
        most_threads=board.threads_on(board.allowed),
        untuned=Setting.of(untuned.prefill, untuned.isa).on_cpu(),
        layers=_layers(model),
        depths=depths,
        extra_depths=tuple(
            depth for depth in dict.fromkeys(extra_depths) if depth <= farthest and depth not in depths
        ),
        gpus=tuple(gpus),
        # Fastest first, and scalar only if there is no other.
        isas=tuple(isas()[:0:-1] or isas()) if native else (None,),
        most_cores=most_cores,
        native=native,
        cpu_layers=_layers(model) - most_gpu_layers(model),
        phases=PHASES[:1] if model.encodes else PHASES,
    )


def current_settings(model: Model, keywords: Mapping[str, Any], space: SearchSpace) -> PhaseSettings:
    """What a load would choose now, found without starting a GPU."""
    now = _resolved(model, keywords if space.native else {**keywords, "gpu": "off"})
    pair = {}
    for name in space.phases:
        phase = getattr(now, name)
        if not space.native:
            asked = resolver.gpu_request(check({**keywords, "engine": "llamacpp"}), model.packed)
            gpu, layers = choose_offload(*asked, space.layers - 1, space.gpus)
            phase = replace(phase, gpu=gpu, gpu_layers=layers)
        setting = Setting.of(replace(phase, gpu_layers=min(phase.gpu_layers, space.most_gpu_layers)), now.isa)
        if setting.gpu == ANY_GPU or not space.most_gpu_layers:
            setting = setting._replace(gpu=space.gpus[0]) if space.gpus else setting.on_cpu()
        pair[name] = setting if setting.gpu_layers else setting.on_cpu(setting.gpu)
    if "decode" in pair:  # its trials have one row, so the batch size has no effect on them
        pair["decode"] = pair["decode"]._replace(batch=space.default.batch)
    return pair


def trial_context(model: Model) -> int:
    return min(max(model.context, PAGE), DEEP + SHALLOW)


def _layers(model: Model) -> int:
    """llama.cpp counts the output as a layer."""
    return int(model.packed.config["layers"]) + (model.engine.name != "native")


def _resolved(model: Model, keywords: Mapping[str, Any]) -> resolver.Settings:
    wanted = check({**keywords, "engine": model.engine.name})
    return resolver.resolve(wanted, model.packed, endless=model.engine.endless)


def _prefill_speed(model: Model) -> float:
    engine, phase = model.engine, phase_of(model, "prefill")
    tokens = dummy_tokens(min(PROMPT_TOKENS // 2, model.context), engine.vocabulary)
    with open_sequence(engine) as sequence:
        append(engine, sequence, tokens[:1], phase)  # pages the weights in
        start = time.perf_counter()
        append(engine, sequence, tokens[1:] or tokens, phase)
        return len(tokens) / (time.perf_counter() - start)
