"""Resident memory with GPU layers. Each function needs a process of its own."""

import gc
import os
from pathlib import Path

import edge
from edge.board.gpus import discover
from edge.board.memory import peak_memory
from edge.config.phase import Phase
from edge.engines.gpu.layers import numbered, offloaded
from edge.engines.gpu.trials import try_variant
from edge.engines.gpu.variants import specs_of
from edge.engines.native import NativeEngine
from tools.stress.gpu.checkers import exact_variants


def resident() -> float:
    """In MiB."""
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024


def of_a_reply(source: str, api: str, decode_layers: int | None = None) -> tuple[float, float]:
    """The peak of a load and a reply, and the copies that the memory check counts. In MiB."""
    with edge.load(source, gpu=api, decode={"gpu_layers": decode_layers}, context=64, cache=False) as model:
        model.generate(list(range(24)), max_tokens=4, ignore_eos=True)
        assert model.settings["gpu"] == api and isinstance(model.engine, NativeEngine)
        return peak_memory(os.getpid()) / 2**20, model.engine.copies.total / 2**20


def of_the_driver(source: str, api: str) -> float:
    """What it takes to open the device and run the model's kernels on the self-check's small inputs."""
    with edge.load(source) as model:
        assert isinstance(model.engine, NativeEngine)
        specs = specs_of(offloaded(numbered(model.engine.graph), 1), Phase(1, (), 1))
    gpu = discover(api).gpus[0]
    variants = {spec: exact_variants(gpu, spec)[0] for spec in specs}
    before = resident()
    for variant in variants.values():
        try_variant(gpu, variant, variants)
    return resident() - before


def over_loads(source: str, api: str, count: int) -> list[float]:
    """After each unload."""
    sizes = []
    for _ in range(count):
        with edge.load(source, gpu=api, gpu_layers=4, cache=False) as model:
            model.generate(list(range(5)), max_tokens=2, ignore_eos=True)
            assert model.settings["gpu"] == api
        del model
        gc.collect()
        sizes.append(resident())
    return sizes
