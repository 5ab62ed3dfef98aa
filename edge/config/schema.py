"""The settings that exist, and the check that they pass whether a call, flag, config or profile gives them.

To add a setting, add a line to `LoadKeywords`, or to `PhaseKeywords` if prefill and decode may differ in it.
"""

import difflib
import os
import reprlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Annotated, Any, Literal, NamedTuple, Self, TypedDict, get_args

import msgspec

from edge.board.isa import isas
from edge.config.phase import Offload
from edge.errors import SettingsError
from edge.protocol.limits import MAX_BATCH, MAX_THREADS

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
MOST_CACHE_MB = 1024  # the prefix cache's largest default budget; `cache_mb` can ask for more
OFF = "off"  # as an adapter, a draft model or an mmproj file
PHASES = ("prefill", "decode")
GPU_SHAPES = {"gpu_tile": (1, 2, 4, 8), "gpu_group": (16, 32, 64, 128, 256), "gpu_chunk": (16, 32, 64, 128)}


class Allowed(NamedTuple):
    """The values that a setting takes."""

    type: Any  # msgspec converts the value to this
    words: str  # completes the error "threads must be ..."


def _whole(low: int, high: int | None = None) -> Allowed:
    limits = f"of at least {low}" if high is None else f"from {low} to {high}"
    return Allowed(Annotated[int, msgspec.Meta(ge=low, le=high)], f"a whole number {limits}")


def _one_of(*choices: str | int) -> Allowed:
    return Allowed(Literal[choices], f"one of {', '.join(map(str, choices))}")


_FILLED = msgspec.Meta(min_length=1)
_Cpu = Annotated[int, msgspec.Meta(ge=0)]
_CPUS = Allowed(Annotated[list[_Cpu], _FILLED], "a list of CPU numbers, such as [0, 1]")
_NAME_OR_PATH = Allowed(Annotated[str, _FILLED], "a name or the path of a file")
_ADAPTER = Allowed(Annotated[str, _FILLED], "the path or hub name of a LoRA adapter, or off")
_DRAFT = Allowed(Annotated[str, _FILLED], "the path or hub name of a smaller model, or off")
_MMPROJ = Allowed(Annotated[str, _FILLED], "the path or hub name of an mmproj GGUF file, or off")
_Curve = Annotated[
    list[Annotated[float, msgspec.Meta(ge=0.1, le=100)]], msgspec.Meta(min_length=8, max_length=8)
]
_ROW_COSTS = Allowed(
    Annotated[list[_Curve], msgspec.Meta(max_length=2)], "up to two lists of eight numbers from 0.1 to 100"
)
_PHASE = Allowed(dict, "a mapping such as {'threads': 4}")
_Switch = Annotated[bool | None, Allowed(bool, "true or false")]


class PhaseKeywords(TypedDict, total=False):
    """Settings that prefill and decode each have. Outside `prefill` and `decode`, they apply to both."""

    threads: Annotated[int | None, _whole(1, MAX_THREADS)]
    cpus: Annotated[Sequence[int] | None, _CPUS]
    batch: Annotated[int | None, _whole(1, MAX_BATCH)]
    gpu: Annotated[str | None, _one_of("off", "opencl", "vulkan")]
    gpu_layers: Annotated[int | None, _whole(0)]
    gpu_tile: Annotated[int | None, _one_of(*GPU_SHAPES["gpu_tile"])]
    gpu_group: Annotated[int | None, _one_of(*GPU_SHAPES["gpu_group"])]
    gpu_chunk: Annotated[int | None, _one_of(*GPU_SHAPES["gpu_chunk"])]


class RunKeywords(PhaseKeywords, total=False):
    """Settings that `Model.configure` can change. None of them changes a result of the native engine."""

    prefill: Annotated[PhaseKeywords | None, _PHASE]
    decode: Annotated[PhaseKeywords | None, _PHASE]


class LoadKeywords(RunKeywords, total=False):
    """All of `edge.load`'s keywords. Those listed here are fixed once the model is loaded."""

    context: Annotated[int | None, _whole(1)]
    quant: Annotated[str | None, Allowed(str, "a name such as Q4_0")]
    kv: Annotated[str | None, _one_of("f16", "q8")]
    engine: Annotated[str | None, _one_of("native", "llamacpp")]
    tokenizer: Annotated[str | os.PathLike[str] | None, _NAME_OR_PATH]
    adapter: Annotated[str | os.PathLike[str] | Literal[False] | None, _ADAPTER]
    mmproj: Annotated[str | os.PathLike[str] | Literal[False] | None, _MMPROJ]
    drop_download: _Switch
    profile: _Switch
    isa: Annotated[str | None, "the choices depend on the CPU, so `check` supplies them"]
    gpu_close: _Switch
    speculate: _Switch
    draft: Annotated[str | os.PathLike[str] | Literal[False] | None, _DRAFT]
    row_costs: Annotated[Sequence[Sequence[float]] | None, _ROW_COSTS]
    cache: _Switch
    cache_mb: Annotated[int | None, _whole(0, 65_536)]
    disk_cache_mb: Annotated[int | None, _whole(0, 1 << 20)]
    experts_mb: Annotated[int | None, _whole(0, 1 << 20)]


_ALLOWED = {key: get_args(hint)[1] for key, hint in LoadKeywords.__annotations__.items()}
PHASE_KEYS = tuple(PhaseKeywords.__annotations__)


def _yaml_kind(key: str) -> Any:
    if key in PHASES:
        return {each: _yaml_kind(each) for each in PHASE_KEYS}
    kind = str if key == "isa" else _ALLOWED[key].type
    return kind | bool if key in ("gpu", "adapter", "draft", "mmproj") else kind  # false means off


YAML_KINDS = {key: _yaml_kind(key) for key in _ALLOWED}  # what `yaml_types.typed` reads each setting as


@dataclass(frozen=True)
class RequestedSettings:
    """The checked settings of one source, such as a call or a profile. Keys that it left out are absent."""

    quant: str | None
    general: dict[str, Any]  # the settings that don't belong to a phase
    phases: dict[str, dict[str, Any]]  # by phase, including the settings that were given for both
    offload: Offload | None = None  # set once llama.cpp's GPU layers have been chosen
    origin: str = "keywords"  # the source's name, as `edge doctor` shows it
    profiles: "tuple[RequestedSettings, ...] | None" = None  # lower-priority sources, once they are read

    def with_general(self, **changes: Any) -> Self:
        return replace(self, general=self.general | changes)


def check(keywords: Mapping[str, Any], sets: Sequence[str] | None = None) -> RequestedSettings:
    """Check what can be checked without the model. A value of None counts as left out.

    `sets` are the instruction sets that `isa` may name. They default to this CPU's.
    """
    values = _checked(keywords, _ALLOWED | {"isa": _one_of(*sets or isas())})
    shared = {key: values.pop(key) for key in PHASE_KEYS if key in values}
    phases = {name: shared | values.pop(name, {}) for name in PHASES}
    return RequestedSettings(values.pop("quant", None), values, phases)


def refuse_unknown(keys: Collection[Any], known: Collection[str], prefix: str = "") -> None:
    for key in keys:
        if key not in known:
            near = difflib.get_close_matches(str(key).lower(), known, 1)
            guess = f" (did you mean '{prefix}{near[0]}'?)" if near else ""
            raise SettingsError(
                f"unknown setting '{prefix}{key}'{guess}; the settings are {', '.join(known)}"
            )


def _checked(values: Mapping[str, Any], schema: dict[str, Allowed], prefix: str = "") -> dict[str, Any]:
    refuse_unknown(values, schema, prefix)
    return {
        key: _value(prefix + key, value, schema[key]) for key, value in values.items() if value is not None
    }


def _value(name: str, value: Any, allowed: Allowed) -> Any:
    if allowed is _PHASE and isinstance(value, Mapping):
        return _checked(value, {key: _ALLOWED[key] for key in PHASE_KEYS}, f"{name}.")
    try:
        result = msgspec.convert(_builtin(value, allowed), allowed.type)
    except msgspec.ValidationError:
        quoted = isinstance(value, str) and value.isdecimal()
        quotes = "; remove the quotes" if quoted and allowed.words.startswith("a whole number") else ""
        raise SettingsError(f"{name} must be {allowed.words}, not {reprlib.repr(value)}{quotes}") from None
    return tuple(dict.fromkeys(result)) if allowed is _CPUS else result


def _builtin(value: Any, allowed: Allowed | None = None) -> Any:
    """Turns the other spellings that Edge accepts into the built-in types that msgspec takes."""
    if isinstance(value, Integral) and not isinstance(value, bool):  # such as NumPy's
        return int(value)
    if allowed is _CPUS and isinstance(value, Collection):  # such as a range, a set or an array
        return [_builtin(each) for each in value]
    if allowed in (_NAME_OR_PATH, _ADAPTER, _DRAFT, _MMPROJ) and isinstance(value, os.PathLike):
        return os.fspath(value)
    choices = (OFF,) if allowed in (_ADAPTER, _DRAFT, _MMPROJ) else get_args(allowed.type) if allowed else ()
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    return "off" if value is False and "off" in choices else value
