"""The kernels that operations need, the ways in which a device could run each, and their code."""

import hashlib
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from edge._core import ffi, lib
from edge.board.gpus import DOTS, Gpu
from edge.config.phase import Phase
from edge.models.ops import Op
from edge.util.paths import cache_dir

KERNELS = Path(sys.modules["edge._core"].__file__ or "").with_name("kernels")
VERSION = 2  # of the launches, the probes and the files that remember verdicts and compiled kernels

# The family in which each kernel of the operations' table is checked.
_FAMILIES: dict[str | None, str] = {
    "columns": "columns",
    "move": "columns",
    "product": "product",
    "prepare": "attention",
    "recur": "recur",
}
_FORMATS = {"product": "edge_layout", "attention": "edge_kv_format", "recur": "edge_recurrence"}
_COUNTS = ("EDGE_LAYOUTS", "EDGE_KV_FORMATS", "EDGE_RECURRENCES")  # they end their enumerations


class KernelSpec(NamedTuple):
    """A family of kernels that are checked together, and their constants."""

    family: str  # "columns", "product", "attention" or "recur"
    group: int
    format: int = 0
    size: int = 0
    tile: int = 1

    @property
    def format_name(self) -> str:
        if self.family not in _FORMATS:
            return ""
        name: str = ffi.typeof(_FORMATS[self.family]).elements[self.format]
        return name.removeprefix("EDGE_").removeprefix("KV_")

    @property
    def counts_in_int8(self) -> bool:
        if self.family == "product":
            return bool(self.format > lib.EDGE_BF16)
        return self.family == "attention" and self.format == lib.EDGE_KV_Q8

    def __str__(self) -> str:
        details = {"product": f"tile {self.tile}", "attention": f"head {self.size}"}.get(self.family)
        return ", ".join(
            filter(None, [f"{self.family} {self.format_name}".strip(), details, f"group {self.group}"])
        )


class Variant(NamedTuple):
    spec: KernelSpec
    dot: str = "plain"
    fma: str = "native"  # or "wide": through float64, where the device's own rounds twice

    def __str__(self) -> str:
        dot = f"{self.dot} dot and " if self.spec.counts_in_int8 else ""
        return f"{self.spec}, with {dot}{self.fma} fma"

    @staticmethod
    def spec_in(name: str) -> str:
        return name.partition(", with ")[0]


def spec_of(op: Op, group: int, tile: int) -> KernelSpec:
    family = _FAMILIES[op.gpu_kernel]
    if family == "columns":
        return KernelSpec(family, group)
    return KernelSpec(
        family, group, op.format, op.width if family == "attention" else 0, tile if family == "product" else 1
    )


def specs_of(ops: Iterable[Op], phase: Phase) -> set[KernelSpec]:
    """Products are needed at two tiles, since a step of one row always runs with a tile of 1."""
    kinds = {spec_of(op, phase.gpu_group, 1) for op in ops} | {KernelSpec("columns", phase.gpu_group)}
    return kinds | {spec._replace(tile=phase.gpu_tile) for spec in kinds if spec.family == "product"}


def every_spec(group: int = Phase.gpu_group, tile: int = Phase.gpu_tile, head: int = 64) -> list[KernelSpec]:
    """Each family in each of its formats."""
    shapes = {"product": (0, tile), "attention": (head, 1), "recur": (0, 1)}
    return [KernelSpec("columns", group)] + [
        KernelSpec(family, group, number, *shapes[family])
        for family, enumeration in _FORMATS.items()
        for number, name in sorted(ffi.typeof(enumeration).elements.items())
        if name not in _COUNTS
    ]


def candidates(gpu: Gpu, spec: KernelSpec) -> list[Variant]:
    """The fastest first."""
    dots = gpu.dots[::-1] if spec.counts_in_int8 else ("plain",)
    fmas = ("native", "wide") if gpu.api == "vulkan" and gpu.float64 else ("native",)
    return [Variant(spec, dot, fma) for fma in fmas for dot in dots]


def code_of(api: str, kernel: str, variant: Variant) -> bytes:
    if api == "vulkan":
        return (KERNELS / f"{kernel}.{variant.dot}.{variant.fma}.spv").read_bytes()
    return f"#define DOT {DOTS.index(variant.dot)}\n".encode() + (KERNELS / f"{kernel}.cl").read_bytes()


@cache
def folder_name(gpu: Gpu) -> str:
    """Another device, driver or set of kernels gets another folder, and so a new check."""
    facts = (VERSION, gpu.api, gpu.name, gpu.driver, (KERNELS / "hash").read_text(encoding="ascii"))
    return f"{gpu.api}-{hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]}"


def folder_of(gpu: Gpu) -> Path:
    return cache_dir() / "gpu" / folder_name(gpu)
