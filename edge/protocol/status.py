"""The service's status, as /status returns it."""

from typing import Any, Literal

from msgspec import Struct

State = Literal["loading", "ready", "draining"]


def model_key(name: str) -> str:
    """The form in which models' names are compared: in any letter case, with or without `:latest`."""
    return name.casefold().removesuffix(":latest")


class ModelStatus(Struct, frozen=True, kw_only=True):
    """The fields from `engine` on are None until the model has been loaded once."""

    name: str
    default: bool = False
    loaded: bool = False
    engine: str | None = None
    fingerprint: str | None = None
    context: int | None = None  # the default, for a request that doesn't ask for one
    trained_context: int | None = None
    quant: str | None = None
    architecture: str | None = None
    reasons: bool | None = None
    encodes: bool | None = None
    sees: bool | None = None
    parameters: int | None = None
    bytes: int | None = None  # the size of its weights
    memory: int | None = None  # bytes that it takes of the memory budget
    settings: dict[str, Any] | None = None  # as `Model.settings`


class Counters(Struct, frozen=True, kw_only=True):
    """Since the daemon started."""

    requests: dict[str, int] = {}  # by finish reason, or by error code
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    drafted_tokens: int = 0
    accepted_tokens: int = 0
    worker_restarts: int = 0


class WriteBudget(Struct, frozen=True, kw_only=True):
    """What the prefix cache may write to the disk, in bytes."""

    daily: int  # by which `left` grows each day
    left: int  # now


class Status(Struct, frozen=True, kw_only=True):
    state: State
    room: bool  # a request would be accepted now
    running: int
    waiting: int
    models: list[ModelStatus]  # the default first
    prefill_speed: float | None = None  # tokens a second, in the latest request that was timed
    decode_speed: float | None = None
    temperature: float | None = None  # °C
    step_down: int = 0  # how many levels below its settings the engine runs, for heat or contention
    gpu_disabled: bool = False  # after repeated crashes
    write_budget: WriteBudget | None = None  # None without a disk cache
    worker: int | None = None  # its process id
    counters: Counters = Counters()

    @property
    def default(self) -> ModelStatus:
        return self.models[0]
