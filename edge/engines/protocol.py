"""What generation needs from an engine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

if TYPE_CHECKING:  # the daemon's front needs the limits, and does without NumPy
    import numpy as np
    from numpy.typing import NDArray

MAX_BATCH = 512  # rows in one step
MAX_THREADS = 64
MAX_SEQUENCES = 16
MAX_GPU_CHUNK = 128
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


class Run(NamedTuple):
    """Tokens to append to one sequence."""

    sequence: int
    tokens: Sequence[int]
    logits: int  # how many of the last tokens want logits


class ModelInfo(Protocol):
    """What is known of a model, whichever engine runs it."""

    @property
    def name(self) -> str: ...

    @property
    def quant(self) -> str | None: ...

    @property
    def config(self) -> Mapping[str, Any]:
        """Has at least "context", the length that it was trained on, and "vocabulary"."""

    @property
    def weights_hash(self) -> str:
        """Differs between engines, and so keeps their profiles apart."""

    @property
    def source_bytes(self) -> int:
        """Of its tensors, as a GGUF file holds them."""


class Engine(Protocol):
    """Holds weights and the state of sequences. One thread at a time may call it."""

    name: str
    isa: str
    kv: str
    context: int  # the most tokens in one sequence
    vocabulary: int
    fingerprint: str
    recurrent: bool  # its sequences can't be cut back
    endless: bool  # it has no cache, so a longer sequence costs no memory
    losses: int  # how often every sequence has been emptied, because a GPU was lost

    def open(self) -> int:
        """Start an empty sequence. Raises `RequestError` if none is free."""

    def room(self) -> int:
        """How many more sequences can be opened and filled to the context."""

    def fork(self, sequence: int) -> int:
        """Start a sequence that shares this one's state so far."""

    def truncate(self, sequence: int, length: int) -> None:
        """Forget all but the first `length` tokens. A recurrent model may refuse to keep only some."""

    def release(self, sequence: int) -> None: ...

    def step(self, runs: Sequence[Run], phase: Phase) -> "NDArray[np.float32]":
        """Run at most MAX_BATCH tokens, from distinct sequences.

        Returns the wanted logits in order, [rows, vocabulary], in memory that the next step reuses.
        After a `DeviceError`, every sequence is empty, and the engine runs on the CPU.
        """

    def close(self) -> None: ...
