"""The interface through which the search runs a setting, on a real board or a simulated one."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from edge.bench.workload import Workload
from edge.config.phase import Phase

# A prefill trial is one step of several copies of this prompt, so one set of reference logits serves every
# batch size. The core's attention takes at most 32 rows in a task, so the copies cost what one long prompt
# would.
PROMPT_TOKENS = 32
DECODE_TOKENS = 2
MIN_TRIAL_SECONDS = 0.08  # a runner repeats shorter work until this has passed
# A GPU that has idled this long first gets this long a warm-up, since its clock takes time to rise.
WARM_SECONDS = 0.1

Logits = str | Sequence[float]  # a hash of all the logits, or a sample of them if the engine is not bit-exact


class Setting(NamedTuple):
    """A `Phase`, and the instruction set. `gpu` is the API that holds the model, even with no layers."""

    threads: int
    cpus: tuple[int, ...]
    batch: int
    gpu_layers: int = 0
    gpu: str = "off"
    gpu_tile: int = Phase.gpu_tile
    gpu_group: int = Phase.gpu_group
    gpu_chunk: int = Phase.gpu_chunk
    isa: str | None = None

    @classmethod
    def of(cls, phase: Phase, isa: str | None) -> "Setting":
        return cls(*(getattr(phase, name) for name in cls._fields[:-1]), isa)  # type: ignore[call-arg]

    @property
    def phase(self) -> Phase:
        fields: dict[str, Any] = self._asdict()
        del fields["isa"]
        return Phase(**fields)

    @property
    def kernels(self) -> tuple[str, int, int]:
        """What a GPU must check and compile before its first step."""
        return self.gpu, self.gpu_tile, self.gpu_group

    @property
    def variant(self) -> tuple[int, int, int]:
        return self.gpu_tile, self.gpu_group, self.gpu_chunk

    def on_cpu(self, gpu: str = "off") -> "Setting":
        return Setting(self.threads, self.cpus, self.batch, gpu=gpu, isa=self.isa)


PhaseSettings = dict[str, Setting]  # by phase


class Measurement(NamedTuple):
    """The cost of one token in a workload, and the logits that it gave."""

    seconds: float
    cpu_seconds: float
    joules: float | None
    logits: Logits


class Sensors(NamedTuple):
    """None where the board has no such sensor."""

    celsius: float | None = None
    clock: float | None = None  # the clock limit of the CPUs in use, as a share of their top clock


class TrialError(Exception):
    """A setting crashed, was refused, or ran out of time."""


class Runner(Protocol):
    def clock(self) -> float:
        """In seconds."""

    def ready(self, setting: Setting) -> bool:
        """Whether `prepare` has nothing to do."""

    def prepare(self, setting: Setting, limit: float) -> None:
        """Load, check and compile. This and `measure` raise `TrialError` after `limit` seconds at most."""

    def measure(self, setting: Setting, work: Workload, limit: float) -> Measurement: ...

    def sensors(self) -> Sensors: ...
