"""Describes settings in words, for reports and notes."""

from edge.board.gpus import API_NAMES
from edge.board.sysfs import show_cpus
from edge.tune.runner import Setting
from edge.tune.search_space import GPU_VARIANTS, SearchSpace


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def gpu_name(api: str) -> str:
    """A back end that only llama.cpp has keeps its own name."""
    return API_NAMES.get(api, api)


def describe_threads(setting: Setting) -> str:
    cpus = f"CPU{'s' * (len(setting.cpus) > 1)} {show_cpus(setting.cpus)}"
    return f"{plural(setting.threads, 'thread')} on {cpus}"


def describe_briefly(setting: Setting) -> str:
    layers = f", {plural(setting.gpu_layers, 'layer')} on {gpu_name(setting.gpu)}"
    return describe_threads(setting) + layers * bool(setting.gpu_layers)


def describe(setting: Setting, space: SearchSpace, phase: str) -> str:
    """The threads and GPU layers, and then each field that differs from the default."""
    parts = [describe_briefly(setting)]
    for key in ("batch", *GPU_VARIANTS[phase], "isa"):
        if (value := getattr(setting, key)) != getattr(space.default, key):
            parts.append(f"{key.removeprefix('gpu_')} {value}")
    return ", ".join(parts)
