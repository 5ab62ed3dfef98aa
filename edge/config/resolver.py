"""Decides each setting's value: from the keywords first, then from profiles, then by detection."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from edge.board.detect import Board, detect
from edge.board.isa import isas
from edge.config.phase import ANY_GPU, Offload, Phase
from edge.config.profile_lookup import OFFLOAD_KEYS, SHIPPED, gpu_api, named_gpu, profiles_for
from edge.config.schema import GPU_SHAPES, MOST_CACHE_MB, PHASES, RequestedSettings, check
from edge.errors import SettingsError
from edge.formats.model_info import ModelInfo
from edge.protocol.limits import MAX_THREADS

DISK_CACHE_MB = 1024
LLAMACPP_KV = "f16"  # llama.cpp's own default, and the only cache format that all its models support
DETECTION, DEFAULT = "detection", "default"  # the origins of values that no source gave


@dataclass(frozen=True)
class Settings:
    """The settings that a model runs with, once every source has been consulted."""

    context: int
    quant: str | None
    kv: str
    isa: str | None  # None with llama.cpp, whose instruction set is fixed when it is compiled
    prefill: Phase
    decode: Phase
    engine: str = "native"
    cache_mb: int = 0  # the prefix cache's budget; 0 when it is off
    disk_cache_mb: int = 0
    experts_mb: int = 0  # the budget of the cache of experts; 0 unless they are read from disk
    speculate: bool = False
    draft: str | None = None  # the draft model as it was named, or "off"
    row_costs: Sequence[Sequence[float]] = ()  # as edge-tune measured them
    adapter: str | None = None  # the path of the LoRA adapter in use
    sequences: int = 1  # how many replies may run in one batch without exceeding memory or changing an answer
    spare_memory: int | None = None  # bytes that the model leaves of the board's limit, if there is one
    on_cpu: dict[str, Phase] = field(default_factory=dict, compare=False)  # each phase without its GPU
    origins: dict[str, str] = field(default_factory=dict, compare=False)  # each setting's source

    def as_dict(self) -> dict[str, Any]:
        return {
            "engine": self.engine,
            "isa": self.isa,
            "gpu": self.decode.gpu,
            "kv": self.kv,
            "context": self.context,
            "quant": self.quant,
            "cache": self.cache_mb > 0,
            "cache_mb": self.cache_mb,
            "disk_cache_mb": self.disk_cache_mb,
            "speculate": self.speculate,
            "prefill": phase_dict(self.prefill, self.engine == "native"),
            "decode": phase_dict(self.decode, self.engine == "native"),
        } | {key: value for key in ("experts_mb", "adapter", "draft") if (value := getattr(self, key))}


def with_profiles(requested: RequestedSettings, model: ModelInfo) -> RequestedSettings:
    """Attach the model's profiles. They are read once, so a later edit can't change a loaded model."""
    return replace(requested, profiles=_profiles(requested, model, detect()))


def resolve(
    requested: RequestedSettings,
    model: ModelInfo,
    spare: int | None = None,
    endless: bool = False,
    board: Board | None = None,
    experts_mb: int = 0,
) -> Settings:
    """Take each setting from the keywords, the measured profile, the shipped ones or detection.

    `spare` is the bytes of the board's memory that the model leaves, if that is known. An `endless` model
    has no KV cache, so it gets its whole trained context by default. `experts_mb` is the memory check's.
    """
    board = board or detect()
    engine = requested.general.get("engine", "native")
    native = engine == "native"
    trained = model.config["context"]
    if (context := requested.general.get("context", 0)) > trained:
        raise SettingsError(f"context is {context}, but {model.name} was trained on {trained} tokens")
    own = {"context": trained if endless else None, "kv": None if native else LLAMACPP_KV}
    # The order is: keywords, the measured profile, these defaults, the shipped profiles. Those come last
    # because they know neither the model nor its engine.
    sources = [requested, *_profiles(requested, model, board), replace(check(own), origin=DEFAULT)]
    sources.sort(key=lambda source: source.origin.startswith(SHIPPED))

    general = _merged(source.general for source in sources)
    offloaded = {"gpu_layers": (requested.offload or Offload()).layers}
    requests = _gpu_requests(sources, model.config.get("layers", 0)) if native else [offloaded] * len(PHASES)
    idle = [name for name, asked in zip(PHASES, requests, strict=True) if not asked["gpu_layers"]]
    on_cpu = {name: _resolve_phase(_without_gpu(sources, [name]), name, board) for name in PHASES}
    sources = _without_gpu(sources, idle)
    phases = [
        replace(_resolve_phase(sources, name, board), **asked)
        for name, asked in zip(PHASES, requests, strict=True)
    ]
    usual_mb = usual_cache_mb(spare, streamed=experts_mb > 0)
    # Only the native engine gets a prefix cache and speculation. On llama.cpp they could change an answer.
    cache_mb = general.get("cache_mb", usual_mb) if native and general.get("cache", True) else 0
    settings = Settings(
        context=min(general["context"], trained),
        quant=model.quant,
        kv=general["kv"],
        isa=general.get("isa", isas()[-1] if board.here else board.isa) if native else None,
        prefill=phases[0],
        decode=phases[1],
        engine=engine,
        cache_mb=cache_mb,
        disk_cache_mb=general.get("disk_cache_mb", DISK_CACHE_MB) if cache_mb else 0,
        experts_mb=experts_mb,
        speculate=native and general.get("speculate", True),
        draft=general.get("draft") if native else None,
        row_costs=general.get("row_costs", ()),
        spare_memory=spare,
        on_cpu=on_cpu,
    )
    return replace(settings, origins=_origins(settings, sources))


def usual_cache_mb(spare: int | None, streamed: bool) -> int:
    """The prefix cache's default. A cache of experts leaves little spare, so then it gets most of that."""
    return MOST_CACHE_MB if spare is None else min(MOST_CACHE_MB, spare * (3 if streamed else 1) // 4 >> 20)


def gpu_request(requested: RequestedSettings, model: ModelInfo) -> tuple[str | None, int | None]:
    """`gpu` and `gpu_layers` for llama.cpp, from the first source that has either."""
    for source in (requested, *_profiles(requested, model, detect())):
        asked = {(phase.get("gpu"), phase.get("gpu_layers")) for phase in source.phases.values()}
        if len(asked) > 1:
            raise SettingsError(
                "the llamacpp engine takes one gpu and gpu_layers for both prefill and decode"
            )
        if asked != {(None, None)}:
            return asked.pop()
    return None, None


def _gpu_requests(sources: Sequence[RequestedSettings], model_layers: int) -> list[dict[str, Any]]:
    """Each native phase's GPU settings. The first source with `gpu` or `gpu_layers` decides its layers."""
    layers = []
    for name in PHASES:
        given = (source.phases[name] for source in sources)
        asked = next((phase for phase in given if phase.keys() & OFFLOAD_KEYS), {"gpu": "off"})
        count = min(asked.get("gpu_layers", model_layers), model_layers)
        layers.append(0 if asked.get("gpu") == "off" else count)
    api = next(filter(None, [named_gpu(source) for source in sources]), ANY_GPU)
    merged = [_merged(source.phases[name] for source in sources) for name in PHASES]
    return [
        {key: phase[key] for key in GPU_SHAPES if key in phase}
        | {"gpu": api if any(layers) else "off", "gpu_layers": count}
        for phase, count in zip(merged, layers, strict=True)
    ]


def _without_gpu(sources: Sequence[RequestedSettings], names: Sequence[str]) -> list[RequestedSettings]:
    """Drop the threads and CPUs that profiles chose for a GPU, in the named phases, which run without one.

    They may be far too few for the CPU alone.
    """

    def left(phase: dict[str, Any], name: str) -> dict[str, Any]:
        drop = name in names and gpu_api(phase) != "off"
        return {key: value for key, value in phase.items() if not (drop and key in ("threads", "cpus"))}

    requested, *profiles = sources
    return [requested] + [
        replace(each, phases={name: left(phase, name) for name, phase in each.phases.items()})
        for each in profiles
    ]


def with_offload(requested: RequestedSettings, offload: Offload) -> RequestedSettings:
    """Replace the requested `gpu` and `gpu_layers` with what llama.cpp was really given."""
    actual = {"gpu": offload.gpu, "gpu_layers": offload.layers}
    return replace(
        requested, phases={name: asked | actual for name, asked in requested.phases.items()}, offload=offload
    )


def _profiles(requested: RequestedSettings, model: ModelInfo, board: Board) -> tuple[RequestedSettings, ...]:
    return (
        profiles_for(requested, model.weights_hash, board)
        if requested.profiles is None
        else requested.profiles
    )


def _resolve_phase(sources: Sequence[RequestedSettings], name: str, board: Board) -> Phase:
    """Keywords are obeyed or refused. A profile is only advice, and is fitted to the CPUs at hand."""
    requested, profiled = sources[0], _merged(source.phases[name] for source in sources[1:])
    asked, offload = requested.phases[name], requested.offload or Offload()
    if requested.offload is not None and (asked.get("gpu"), asked.get("gpu_layers")) != offload:
        raise SettingsError(
            "with the llamacpp engine, gpu and gpu_layers can be set only when a model is loaded"
        )
    if "cpus" in asked:
        cpus = asked["cpus"]
        if not set(cpus) <= set(board.allowed):
            raise SettingsError(f"cpus is {list(cpus)}, but this process may only use {list(board.allowed)}")
    else:
        advised = tuple(cpu for cpu in profiled.get("cpus", ()) if cpu in board.allowed)
        # Take the first group with a CPU for each thread: the profile's, the fast cores, or else all.
        needed = asked.get("threads", 1 if advised else profiled.get("threads", 1))
        cpus = next((group for group in (advised, board.fast) if len(group) >= needed), board.allowed)
    threads = asked.get("threads", min(profiled.get("threads", MAX_THREADS), board.threads_on(cpus)))
    return Phase(threads, cpus, asked.get("batch", profiled["batch"]), offload.layers, offload.gpu)


def _origins(settings: Settings, sources: Sequence[RequestedSettings]) -> dict[str, str]:
    """Where each setting came from, by keys such as "kv" and "decode.threads"."""

    def origin(key: str, value: Any, given: Iterable[dict[str, Any]]) -> str:
        for source, values in zip(sources, given, strict=True):
            if key in values:
                asked = list(values[key]) if key == "cpus" else values[key]
                return source.origin if asked == value else f"{source.origin}, adjusted from {asked}"
            if key in OFFLOAD_KEYS and values.keys() & OFFLOAD_KEYS:  # either one implies the other
                return source.origin
        return DETECTION if key in ("threads", "cpus", "isa", "cache_mb", "experts_mb") else DEFAULT

    values = settings.as_dict()
    found = {
        key: origin(key, value, (source.general for source in sources))
        for key, value in values.items()
        if key not in (*PHASES, "gpu", "quant")
    }
    for name in PHASES:
        for key, value in values[name].items():
            found[f"{name}.{key}"] = origin(key, value, (source.phases[name] for source in sources))
    return found


def _merged(sources: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """The first source that has a key wins."""
    return {key: value for source in reversed(list(sources)) for key, value in source.items()}


def phase_dict(phase: Phase, native: bool = True) -> dict[str, Any]:
    return {
        "threads": phase.threads,
        "cpus": list(phase.cpus),
        "batch": phase.batch,
        "gpu": phase.gpu,
        "gpu_layers": phase.gpu_layers,
    } | {key: getattr(phase, key) for key in GPU_SHAPES if phase.gpu_layers and native}
