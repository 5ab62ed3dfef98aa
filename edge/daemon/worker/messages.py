"""The service's commands to its worker, and the worker's reports.

Both run one release, so they are pickled.
"""

from typing import Any, NamedTuple

from edge.daemon.requests import Event
from edge.errors import EdgeError
from edge.generation.conversations.turn import Turn
from edge.protocol.status import ModelStatus


class Size(NamedTuple):
    """A model's memory for one reply, without its prefix cache."""

    fixed: int  # bytes
    per_token: int  # bytes for each token of the context
    context: int  # the default context
    trained: int
    parameters: int
    experts_mb: int = 0  # the cache of experts that `fixed` counts, if they are read from disk
    per_window_token: int = 0  # more bytes for each of the first `window_tokens`, in sliding-window layers
    window_tokens: int = 0
    tower: int = 0  # bytes for reading an image, beside the rest; known once the model is loaded
    copies: int = 0  # bytes that its GPU layers hold twice; likewise

    def at(self, context: int) -> int:
        return (
            self.fixed + self.per_token * context + self.per_window_token * min(context, self.window_tokens)
        )


class Measure(NamedTuple):
    """Estimate a model's memory without loading it."""

    model_id: int
    source: str
    keywords: dict[str, Any]
    budget: int | None = None  # bytes; a model with experts streams them to stay within it


class Load(NamedTuple):
    model_id: int
    source: str
    keywords: dict[str, Any]
    step_down: bool
    budget: int | None = None  # bytes; an image that would take the model past it is refused


class Check(NamedTuple):
    """Ask whether the model accepts these options. They are keyed by the config section that sets them."""

    model_id: int
    options: dict[str, dict[str, Any]]


class Unload(NamedTuple):
    model_id: int


class Open(NamedTuple):
    """Check and tokenize a request. Numbers are never reused, so a late message can't match another job."""

    number: int
    model_id: int
    request: bytes  # its prompt and options, pickled once
    options: dict[str, Any]  # those that the service fixes, such as the seed and the date
    progress: bool
    interval: float  # seconds for which to buffer pieces
    encodes: bool = False
    slow: bool = False  # it has images to decode, or much text to tokenize


class Start(NamedTuple):
    number: int


class Cancel(NamedTuple):
    """A started request ends after its current step. One that is only open is dropped."""

    number: int


class Measured(NamedTuple):
    model_id: int
    size: Size


class Loaded(NamedTuple):
    model_id: int
    about: ModelStatus
    size: Size
    sequences: int


class Checked(NamedTuple):
    model_id: int


class Failed(NamedTuple):
    """Answers `Measure`, `Load` or `Check`."""

    model_id: int
    error: EdgeError


class Opened(NamedTuple):
    number: int


class Output(NamedTuple):
    number: int
    event: Event
    turn: Turn | None = None  # saved by the service, so a worker's crash can't leave it saved but unsent


class Heartbeat(NamedTuple):
    """Sent after steps and when settings change. It tells the supervisor that the worker has not hung."""

    models: dict[int, ModelStatus]
    step_down: int


ModelCommand = Measure | Load | Check  # one is in flight at a time, and each gets a report
Command = ModelCommand | Unload | Open | Start | Cancel
Report = Measured | Loaded | Checked | Failed | Opened | Output | Heartbeat
