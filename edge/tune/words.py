"""Settings, as people read them."""

from collections.abc import Sequence
from itertools import groupby

from edge.board.gpus import API_NAMES
from edge.tune.rig import Setting
from edge.tune.space import GPU_VARIANTS, Space


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def gpu_name(api: str) -> str:
    """llama.cpp has other back ends too."""
    return API_NAMES.get(api, api)


def cpu_ranges(cpus: Sequence[int]) -> str:
    """As `taskset -c` writes them."""
    runs = [[cpu for _, cpu in run] for _, run in groupby(enumerate(sorted(cpus)), lambda at: at[1] - at[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def placed(setting: Setting) -> str:
    cpus = f"CPU{'s' * (len(setting.cpus) > 1)} {cpu_ranges(setting.cpus)}"
    return f"{counted(setting.threads, 'thread')} on {cpus}"


def brief(setting: Setting) -> str:
    layers = f", {counted(setting.gpu_layers, 'layer')} on {gpu_name(setting.gpu)}"
    return placed(setting) + layers * bool(setting.gpu_layers)


def described(setting: Setting, space: Space, phase: str) -> str:
    """With only what differs from an untuned board, after the threads."""
    parts = [brief(setting)]
    for key in ("batch", *GPU_VARIANTS[phase], "isa"):
        if (value := getattr(setting, key)) != getattr(space.default, key):
            parts.append(f"{key.removeprefix('gpu_')} {value}")
    return ", ".join(parts)
