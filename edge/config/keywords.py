"""Checks `edge.load`'s keywords, wherever they come from: a call, flags, the config or a profile."""

import difflib
import os
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypedDict

from edge.board.isa import isas
from edge.config.phase import Offload
from edge.errors import SettingsError
from edge.protocol.limits import MAX_BATCH, MAX_THREADS

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
MOST_CACHE_MB = 1024  # unless more is asked for
PHASES = ("prefill", "decode")
GPU_SHAPES = {"gpu_tile": (1, 2, 4, 8), "gpu_group": (16, 32, 64, 128, 256), "gpu_chunk": (16, 32, 64, 128)}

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
class RequestedSettings:
    """What one source of settings asks for, checked. Whatever it leaves out is absent."""

    quant: str | None
    general: dict[str, Any]
    phases: dict[str, dict[str, Any]]  # with the general threads, cpus and so on filled in
    offload: Offload | None = None  # once llama.cpp has placed the layers
    origin: str = "keywords"
    profiles: "tuple[RequestedSettings, ...] | None" = (
        None  # the sources below this one, once they have been read
    )


def check(keywords: Mapping[str, Any], sets: Sequence[str] | None = None) -> RequestedSettings:
    """Check what can be checked without the model. A value of None counts as left out.

    `sets` are the instruction sets that `isa` may name, if not this CPU's.
    """
    values = _checked(keywords, _CHECKS | {"isa": _one_of(sets or isas())})
    shared = {key: values.pop(key) for key in PHASE_CHECKS if key in values}
    phases = {name: shared | values.pop(name, {}) for name in PHASES}
    return RequestedSettings(values.pop("quant", None), values, phases)


def overlaid(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """One source's keywords over another's, as flags go over the config. Both must have passed `check`.

    A keyword of `over` for both phases also replaces a phase's own in `under`.
    """
    general = _without_phases(over)
    merged = replaced(_without_phases(under), general)
    for name in PHASES:
        own = _without_phases(over.get(name) or {})
        phase = replaced(_without_phases(under.get(name) or {}), general | own)
        if phase := {key: value for key, value in phase.items() if key in own or key not in general}:
            merged[name] = phase
    return merged


def _without_phases(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keywords.items() if value is not None and key not in PHASES}


def replaced(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Either of `gpu` and `gpu_layers` turns the GPU on, so the other mustn't keep it off from below."""
    under = dict(under)
    if _gpu("gpu", over.get("gpu", "off")) != "off" and under.get("gpu_layers") == 0:
        del under["gpu_layers"]
    if over.get("gpu_layers") and _gpu("gpu", under.get("gpu", "off")) == "off":
        under.pop("gpu", None)
    return under | over


def refuse_unknown(keys: Collection[Any], known: Collection[str], prefix: str = "") -> None:
    for key in keys:
        if key not in known:
            near = difflib.get_close_matches(str(key).lower(), known, 1)
            guess = f" (did you mean '{prefix}{near[0]}'?)" if near else ""
            raise SettingsError(
                f"unknown setting '{prefix}{key}'{guess}; the settings are {', '.join(known)}"
            )


def _checked(values: Mapping[str, Any], checks: dict[str, Check], prefix: str = "") -> dict[str, Any]:
    refuse_unknown(values, checks, prefix)
    return {key: checks[key](prefix + key, value) for key, value in values.items() if value is not None}


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _whole(low: int, high: int | None = None) -> Check:
    def check_whole(name: str, value: Any) -> int:
        if not _is_whole(value) or value < low or (high is not None and value > high):
            limits = f"of at least {low}" if high is None else f"from {low} to {high}"
            quotes = "; remove the quotes" if isinstance(value, str) and value.isdecimal() else ""
            raise SettingsError(f"{name} must be a whole number {limits}, not {reprlib.repr(value)}{quotes}")
        return int(value)

    return check_whole


def _among(allowed: Sequence[int]) -> Check:
    def check_among(name: str, value: Any) -> int:
        if not _is_whole(value) or value not in allowed:
            raise SettingsError(
                f"{name} must be one of {', '.join(map(str, allowed))}, not {reprlib.repr(value)}"
            )
        return int(value)

    return check_among


def _one_of(allowed: Sequence[str]) -> Check:
    def check_one_of(name: str, value: Any) -> str:
        if not isinstance(value, str) or value.lower() not in allowed:
            raise SettingsError(f"{name} must be one of {', '.join(allowed)}, not {reprlib.repr(value)}")
        return value.lower()

    return check_one_of


def _gpu(name: str, value: Any) -> Any:
    # YAML reads a bare `off` as false.
    return _one_of(("off", "opencl", "vulkan"))(name, "off" if value is False else value)


def _cpus(name: str, value: Any) -> tuple[int, ...]:
    if not (isinstance(value, Collection) and len(value) and all(_is_whole(n) and n >= 0 for n in value)):
        raise SettingsError(
            f"{name} must be a list of CPU numbers, such as [0, 1], not {reprlib.repr(value)}"
        )
    return tuple(dict.fromkeys(map(int, value)))


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise SettingsError(f"{name} must be true or false, not {reprlib.repr(value)}")
    return value


def _quant(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise SettingsError(f"{name} must be a name such as Q4_0, not {reprlib.repr(value)}")
    return value


def _tokenizer(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not isinstance(text := os.fspath(value), str) or not text:
        raise SettingsError(f"{name} must be a name or the path of a file, not {reprlib.repr(value)}")
    return text


def _phase(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise SettingsError(f"{name} must be a mapping such as {{'threads': 4}}, not {reprlib.repr(value)}")
    return _checked(value, PHASE_CHECKS, prefix=f"{name}.")


PHASE_CHECKS: dict[str, Check] = {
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
    "kv": _one_of(("f16", "q8")),
    "engine": _one_of(("native", "llamacpp")),
    "tokenizer": _tokenizer,
    "profile": _flag,
    "gpu_close": _flag,
    "speculate": _flag,
    "cache": _flag,
    "cache_mb": _whole(0, 65_536),
    "disk_cache_mb": _whole(0, 1 << 20),
    **PHASE_CHECKS,
    "prefill": _phase,
    "decode": _phase,
}
