"""What the service and its worker send each other. Both are of one release, so these are pickled."""

from typing import Any, NamedTuple

from edge.daemon.requests import Event
from edge.errors import EdgeError
from edge.generation.conversations.storage import Turn
from edge.protocol.status import ModelStatus


class Size(NamedTuple):
    """A model's memory for one reply, without its prefix cache."""

    fixed: int  # bytes
    per_token: int  # bytes for each token of the context
    context: int  # the one that it gets when none is asked for
    trained: int
    parameters: int

    def at(self, context: int) -> int:
        return self.fixed + self.per_token * context


class Measure(NamedTuple):
    model_id: int
    source: str
    keywords: dict[str, Any]


class Load(NamedTuple):
    model_id: int
    source: str
    keywords: dict[str, Any]
    step_down: bool


class Check(NamedTuple):
    """Would the model take these options? Each is named by its place in the config."""

    model_id: int
    options: dict[str, dict[str, Any]]


class Unload(NamedTuple):
    model_id: int


class Open(NamedTuple):
    """Check and tokenize a request. Its number is never used again, so late messages mislead nobody."""

    number: int
    model_id: int
    request: bytes  # its prompt and options, pickled once
    options: dict[str, Any]  # those that the service pins
    progress: bool
    interval: float  # seconds for which pieces are gathered


class Start(NamedTuple):
    number: int


class Cancel(NamedTuple):
    """A started request ends after its step. Any other is just forgotten."""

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
    turn: Turn | None = None  # the service saves it, so that no crash can come between saving and telling


class Heartbeat(NamedTuple):
    """The engine has finished a step, or changed its settings."""

    models: dict[int, ModelStatus]
    step_down: int


ModelCommand = Measure | Load | Check  # one at a time, and each is answered
Command = ModelCommand | Unload | Open | Start | Cancel
Report = Measured | Loaded | Checked | Failed | Opened | Output | Heartbeat
