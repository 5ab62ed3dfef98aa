"""How the steps of one phase, prefill or decode, are run, and the limits on that."""

from dataclasses import dataclass
from typing import NamedTuple

ANY_GPU = "any"  # in a phase that is only asked for: whichever API has a real GPU


@dataclass(frozen=True)
class Phase:
    """How steps run. It may differ from one step to the next, and never changes a native result."""

    threads: int
    cpus: tuple[int, ...]  # the threads stay on these
    batch: int  # the most rows that the scheduler puts in a step
    gpu_layers: int = 0
    gpu: str = "off"
    gpu_tile: int = 4  # rows that one item of a matrix product takes
    gpu_group: int = 64  # items in a work-group
    gpu_chunk: int = 64  # rows that pass from the GPU to the CPU together


class Offload(NamedTuple):
    """What llama.cpp keeps on a GPU, from load to close."""

    gpu: str = "off"
    layers: int = 0
