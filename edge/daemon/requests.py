"""What a transport hands to the service, and what it hears back."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from edge.errors import EdgeError
from edge.protocol.reply import Piece

Prompt = str | list[int] | list[dict[str, Any]]


@dataclass(frozen=True)
class Request:
    prompt: Prompt
    options: dict[str, Any] = field(default_factory=dict)  # keywords for `model.stream`
    stream: bool = False
    include_usage: bool = False
    return_tokens: bool = False
    progress: bool = False
    model: str | None = None  # a name from the config; any other means the default model
    context: int | None = None  # clamped to what the model was trained on, and to the memory
    truncate: bool = False  # a chat that is too long loses its oldest turns, and a text its start
    fingerprint: str | None = None  # refuse unless the model has it
    sent: list[int] = field(default_factory=list)  # the reply's first tokens, which the client has already


class Progress(NamedTuple):
    """Of a prompt, in tokens."""

    read: int
    total: int


Event = Piece | Progress | EdgeError


class Pinned(NamedTuple):
    """With the request, this decides the reply, on any board."""

    model: str
    engine: str
    fingerprint: str
    context: int
    seed: int
    date: str  # what a chat template takes for now: local time, in ISO 8601
    reasoning: bool | None  # the request's, or else this board's default


@dataclass(eq=False)
class Job:
    """A request, and who hears of it.

    `listener` gets the progress that was asked for, the pieces, and exactly one last event: a piece with a
    finish reason, or an error. Other jobs wait while it runs, so it must not wait for a client.
    """

    request: Request
    listener: Callable[[Event], None]
    client: str = ""  # the sender, for fairness and the rate limit
    pinned: Pinned | None = None  # set before the first progress or token
    cancelled: threading.Event = field(default_factory=threading.Event)


@dataclass(frozen=True)
class Served:
    """How a request is answered. The times are `time.monotonic_ns`."""

    request: Request
    model: str
    engine: str
    submitted: int
    first_piece: int


def conversation(text: str, system: str | None = None) -> list[dict[str, Any]]:
    """One user's message, after the system prompt if there is one."""
    opening = [{"role": "system", "content": system}] if system else []
    return [*opening, {"role": "user", "content": text}]
