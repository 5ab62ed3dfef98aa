"""Checks `edge.load`'s keywords, and fills in what they leave out from profiles and detection."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Any, TypedDict

from edge.board import profile
from edge.board.detect import Board, detect
from edge.engines.isa import isas
from edge.engines.protocol import ANY_GPU, MAX_BATCH, MAX_THREADS, ModelInfo, Offload, Phase
from edge.errors import SettingsError

PHASES = ("prefill", "decode")
MOST_CACHE_MB = 1024  # unless more is asked for
DISK_CACHE_MB = 1024
LLAMACPP_KV = "f16"  # its own default, and the only one that all its models take
GPU_SHAPES = {"gpu_tile": (1, 2, 4, 8), "gpu_group": (16, 32, 64, 128, 256), "gpu_chunk": (16, 32, 64, 128)}
_OFFLOAD_KEYS = {"gpu", "gpu_layers"}

Check = Callable[[str, Any], Any]  # takes a setting's name and value, and returns the value's usual form


class PhaseKeywords(TypedDict, total=False):
    threads: int | None
    cpus: Sequence[int] | None
    batch: int | None
    gpu: str | None
    gpu_layers: int | None
    gpu_tile: int | None
    gpu_group: int | None
    gpu_chunk: int | None


class RunKeywords(PhaseKeywords, total=False):
    """What may change between calls. None of it changes a result of the native engine."""

    prefill: PhaseKeywords | None
    decode: PhaseKeywords | None


@dataclass(frozen=True)
class Wanted:
    """What one source of settings asks for, checked. Whatever it leaves out is absent."""

    quant: str | None
    general: dict[str, Any]
    phases: dict[str, dict[str, Any]]  # with the general threads, cpus and so on filled in
    offload: Offload | None = None  # once llama.cpp has placed the layers


@dataclass(frozen=True)
class Settings:
    """What is really in use."""

    context: int
    quant: str | None
    kv: str
    isa: str | None  # None with llama.cpp, whose instruction set is fixed when it is compiled
    prefill: Phase
    decode: Phase
    engine: str = "native"
    cache_mb: int = 0  # the prefix cache's budget; 0 when it is off
    disk_cache_mb: int = 0
    speculate: bool = False
    sequences: int = 1  # how many may run together, with memory for all and no change to an answer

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
        }


def check(keywords: Mapping[str, Any]) -> Wanted:
    """Check what can be checked without the model. A value of None counts as left out."""
    values = _checked(keywords, _CHECKS)
    shared = {key: values.pop(key) for key in _PHASE_CHECKS if key in values}
    phases = {name: shared | values.pop(name, {}) for name in PHASES}
    return Wanted(values.pop("quant", None), values, phases)


def resolve(wanted: Wanted, model: ModelInfo, spare: int | None = None, endless: bool = False) -> Settings:
    """Take each setting from the keywords, the measured profile, the shipped one or detection.

    `spare` is the bytes of the board's memory that the model leaves, if that is known. An `endless` model
    has no cache, so its context costs nothing.
    """
    board = detect()
    engine = wanted.general.get("engine", "native")
    profiles = _profiles(board, model)

    trained = model.config["context"]
    if wanted.general.get("context", 0) > trained:
        raise SettingsError(
            f"context is {wanted.general['context']}, but {model.name} was trained on {trained} tokens"
        )
    sources = [wanted, *profiles]
    if endless:
        sources.insert(-1, check({"context": trained}))
    if engine == "llamacpp":
        sources.insert(-1, check({"kv": LLAMACPP_KV}))  # before the shipped profile

    general = _merged(source.general for source in sources)
    prefill, decode = (
        _resolve_phase(wanted, name, _merged(source.phases[name] for source in profiles), board)
        for name in PHASES
    )
    if engine == "native":
        requests = _gpu_requests([wanted, *profiles], model.config["layers"])
        prefill, decode = (
            replace(phase, **asked) for phase, asked in zip((prefill, decode), requests, strict=True)
        )
    exact = engine == "native"  # elsewhere, reusing or batching tokens could change an answer
    usual_mb = MOST_CACHE_MB if spare is None else min(MOST_CACHE_MB, spare // 4 >> 20)
    cache_mb = general.get("cache_mb", usual_mb) if exact and general.get("cache", True) else 0
    return Settings(
        context=min(general["context"], trained),
        quant=model.quant,
        kv=general["kv"],
        isa=general.get("isa", isas()[-1]) if engine == "native" else None,
        prefill=prefill,
        decode=decode,
        engine=engine,
        cache_mb=cache_mb,
        disk_cache_mb=general.get("disk_cache_mb", DISK_CACHE_MB) if cache_mb else 0,
        speculate=exact and general.get("speculate", True),
    )


def gpu_request(wanted: Wanted, model: ModelInfo) -> tuple[str | None, int | None]:
    """`gpu` and `gpu_layers` for llama.cpp, from the first source that has either."""
    for source in (wanted, *_profiles(detect(), model)):
        asked = {(phase.get("gpu"), phase.get("gpu_layers")) for phase in source.phases.values()}
        if len(asked) > 1:
            raise SettingsError(
                "the llamacpp engine takes one gpu and gpu_layers for both prefill and decode"
            )
        if asked != {(None, None)}:
            return asked.pop()
    return None, None


def _gpu_requests(sources: Sequence[Wanted], model_layers: int) -> list[dict[str, Any]]:
    """For each native phase. Its layers come from the first source that has `gpu` or `gpu_layers`."""
    layers = []
    for name in PHASES:
        asked = next(
            (each for source in sources if (each := source.phases[name]).keys() & _OFFLOAD_KEYS),
            {"gpu": "off"},
        )
        layers.append(
            0 if asked.get("gpu") == "off" else min(asked.get("gpu_layers", model_layers), model_layers)
        )
    api = ANY_GPU
    for source in reversed(sources):
        named = {phase.get("gpu", "off") for phase in source.phases.values()} - {"off"}
        if len(named) > 1:
            raise SettingsError("a model uses one GPU API, but prefill.gpu and decode.gpu differ")
        api = next(iter(named), api)
    return [
        {
            key: value
            for key, value in _merged(each.phases[name] for each in sources).items()
            if key in GPU_SHAPES
        }
        | {"gpu": api if any(layers) else "off", "gpu_layers": count}
        for name, count in zip(PHASES, layers, strict=True)
    ]


def placed(wanted: Wanted, offload: Offload) -> Wanted:
    """With the GPU's keywords replaced by what came of them."""
    actual = {"gpu": offload.gpu, "gpu_layers": offload.layers}
    return replace(
        wanted, phases={name: asked | actual for name, asked in wanted.phases.items()}, offload=offload
    )


def _profiles(board: Board, model: ModelInfo) -> list[Wanted]:
    measured = profile.measured_path(board, model.weights_hash)
    return [_load_profile(path) for path in ([measured] if measured.exists() else []) + [profile.GENERIC]]


def _resolve_phase(wanted: Wanted, name: str, profiled: dict[str, Any], board: Board) -> Phase:
    """Keywords are obeyed or refused. A profile is only advice, and is fitted to the CPUs at hand."""
    asked, offload = wanted.phases[name], wanted.offload or Offload()
    if wanted.offload is not None and (asked["gpu"], asked["gpu_layers"]) != offload:
        raise SettingsError(
            "with the llamacpp engine, gpu and gpu_layers can be set only when a model is loaded"
        )
    if "cpus" in asked:
        cpus = asked["cpus"]
        if not set(cpus) <= set(board.allowed):
            raise SettingsError(f"cpus is {list(cpus)}, but this process may only use {list(board.allowed)}")
    else:
        advised = tuple(cpu for cpu in profiled.get("cpus", ()) if cpu in board.allowed)
        # More threads than these CPUs can hold spread to the fast cores, and then to all.
        needed = asked.get("threads", 1 if advised else profiled.get("threads", 1))
        cpus = next((group for group in (advised, board.fast) if len(group) >= needed), board.allowed)
    threads = asked.get("threads", min(profiled.get("threads", MAX_THREADS), board.threads_on(cpus)))
    return Phase(threads, cpus, asked.get("batch", profiled["batch"]), offload.layers, offload.gpu)


def _load_profile(path: Path) -> Wanted:
    try:
        wanted = check(profile.read(path))
        if wanted.quant is not None:
            raise SettingsError("quant can't be set here, since a profile belongs to one quantisation")
        if "engine" in wanted.general:
            raise SettingsError("engine can't be set here, since a profile belongs to one engine")
    except SettingsError as error:
        raise SettingsError(f"profile {path}: {error}. Correct the file or delete it.") from None
    return wanted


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


def _checked(values: Mapping[str, Any], checks: dict[str, Check], prefix: str = "") -> dict[str, Any]:
    for key in values:
        if key not in checks:
            raise SettingsError(f"unknown setting '{prefix}{key}'; the settings are {', '.join(checks)}")
    return {key: checks[key](prefix + key, value) for key, value in values.items() if value is not None}


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _whole(low: int, high: int | None = None) -> Check:
    def check_whole(name: str, value: Any) -> int:
        if not _is_whole(value) or value < low or (high is not None and value > high):
            limits = f"of at least {low}" if high is None else f"from {low} to {high}"
            raise SettingsError(f"{name} must be a whole number {limits}, not {value!r}")
        return int(value)

    return check_whole


def _among(allowed: Sequence[int]) -> Check:
    def check_among(name: str, value: Any) -> int:
        if not _is_whole(value) or value not in allowed:
            raise SettingsError(f"{name} must be one of {', '.join(map(str, allowed))}, not {value!r}")
        return int(value)

    return check_among


def _one_of(name: str, value: Any, allowed: Sequence[str]) -> str:
    if not isinstance(value, str) or value.lower() not in allowed:
        raise SettingsError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")
    return value.lower()


def _gpu(name: str, value: Any) -> str:
    # YAML reads a bare `off` as false.
    return _one_of(name, "off" if value is False else value, ("off", "opencl", "vulkan"))


def _cpus(name: str, value: Any) -> tuple[int, ...]:
    if not (isinstance(value, Collection) and len(value) and all(_is_whole(n) and n >= 0 for n in value)):
        raise SettingsError(f"{name} must be a list of CPU numbers, such as [0, 1], not {value!r}")
    return tuple(dict.fromkeys(map(int, value)))


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise SettingsError(f"{name} must be true or false, not {value!r}")
    return value


def _quant(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise SettingsError(f"{name} must be a name such as Q4_0, not {value!r}")
    return value


def _tokenizer(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not isinstance(text := os.fspath(value), str) or not text:
        raise SettingsError(f"{name} must be a name or the path of a file, not {value!r}")
    return text


def _phase(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise SettingsError(f"{name} must be a mapping such as {{'threads': 4}}, not {value!r}")
    return _checked(value, _PHASE_CHECKS, prefix=f"{name}.")


_PHASE_CHECKS: dict[str, Check] = {
    "threads": _whole(1, MAX_THREADS),
    "cpus": _cpus,
    "batch": _whole(1, MAX_BATCH),
    "gpu": _gpu,
    "gpu_layers": _whole(0),
    **{key: _among(allowed) for key, allowed in GPU_SHAPES.items()},
}

_CHECKS: dict[str, Check] = {
    "context": _whole(1),
    "quant": _quant,
    "kv": lambda name, value: _one_of(name, value, ("f16", "q8")),
    "engine": lambda name, value: _one_of(name, value, ("native", "llamacpp")),
    "tokenizer": _tokenizer,
    "isa": lambda name, value: _one_of(name, value, isas()),
    "gpu_close": _flag,
    "speculate": _flag,
    "cache": _flag,
    "cache_mb": _whole(0, 65_536),
    "disk_cache_mb": _whole(0, 1 << 20),
    **_PHASE_CHECKS,
    "prefill": _phase,
    "decode": _phase,
}
