"""How the steps of one phase, prefill or decode, are run."""

from dataclasses import dataclass
from typing import NamedTuple

ANY_GPU = "any"  # a request for whichever API has a real GPU; it is replaced when the layers are placed


@dataclass(frozen=True)
class Phase:
    """How steps run. It may differ from one step to the next, and never changes a native result."""

    threads: int
    cpus: tuple[int, ...]  # the threads stay on these
    batch: int  # the most rows that the scheduler puts in a step
    gpu_layers: int = 0
    gpu: str = "off"
    gpu_tile: int = 4  # rows that one work-item of a matrix product computes
    gpu_group: int = 64  # work-items in a work-group
    gpu_chunk: int = 64  # rows that pass from the GPU to the CPU together


class Offload(NamedTuple):
    """The layers that llama.cpp puts on a GPU. They can't change while the model is loaded."""

    gpu: str = "off"
    layers: int = 0
