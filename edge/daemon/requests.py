"""What a transport submits to the service, and the events that it gets back."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from edge.errors import EdgeError, RequestError
from edge.protocol.reply import Piece
from edge.text.chat.messages import is_chat

Prompt = str | list[int] | list[dict[str, Any]] | list[str]


@dataclass(frozen=True)
class Request:
    prompt: Prompt
    options: dict[str, Any] = field(default_factory=dict)  # keywords for `model.stream`
    stream: bool = False
    include_usage: bool = False
    return_tokens: bool = False
    progress: bool = False
    model: str | None = None  # an unknown name means the default model, unless `strict_models`
    context: int | None = None  # clamped to what the model was trained on, and to the memory
    truncate: bool = False  # if too long, drop a chat's oldest turns or a text's start
    fingerprint: str | None = None  # refuse unless the model has it
    sent: list[int] = field(default_factory=list)  # when resuming, the tokens that the client already has
    encodes: bool = False  # the prompt is texts to embed, or to rerank if `options` has a "query"
    warnings: list[str] = field(default_factory=list)  # what its parser ignored, for the reply and the log
    variant: int = 0  # added to the seed, so that several replies to one request differ
    unload: bool = False  # the model is unloaded afterwards, unless a later request wants it

    @property
    def image_bytes(self) -> int:
        """The length of its images, in base64."""
        messages = self.prompt if is_chat(self.prompt) and not self.encodes else ()
        images = [image for message in messages for image in message.get("images") or ()]
        for message in messages:
            if isinstance(parts := message.get("content"), list):
                images += [part.get("image_url") or "" for part in parts]
        return sum(len(each.get("url", "") if isinstance(each, dict) else each) for each in images)


class Progress(NamedTuple):
    """How many of the prompt's tokens have been prefilled."""

    read: int
    total: int


Event = Piece | Progress | EdgeError


class Pinned(NamedTuple):
    """What the service fixes for a job, so that any board can reproduce or resume its reply."""

    model: str
    engine: str
    fingerprint: str
    context: int
    seed: int
    date: str  # the chat template's current time: local, in ISO 8601
    reasoning: bool | None  # the request's, or else this board's default
    focus: bool = False  # likewise


@dataclass(eq=False)
class Job:
    """A request, and the callback that receives its events.

    `listener` gets any progress that was asked for, the pieces, and exactly one last event: a piece with a
    finish reason, or an error. It runs on the service's thread, so it must not block on a client.
    """

    request: Request
    listener: Callable[[Event], None]
    client: str = ""  # the sender, for fairness and the rate limit
    on_checked: Callable[[], None] | None = None  # called like `listener`, once the model has accepted it
    model: str = ""  # the name of the model that answers it; set when it is submitted
    pinned: Pinned | None = None  # set before the first progress or token
    cancelled: threading.Event = field(default_factory=threading.Event)


@dataclass
class Served:
    """What an HTTP reply says about its job, so far. The times are from `time.monotonic_ns`."""

    request: Request
    submitted: int
    model: str = ""
    engine: str | None = None  # None until the model has been loaded
    first_piece: int = 0
    count: int = 1  # how many replies were asked for


def conversation(text: str, system: str | None = None) -> list[dict[str, Any]]:
    """Chat messages: the system prompt if there is one, and one user message."""
    opening = [{"role": "system", "content": system}] if system else []
    return [*opening, {"role": "user", "content": text}]


def with_system(messages: list[dict[str, Any]], system: str | None) -> list[dict[str, Any]]:
    """The messages, with a request's top-level `system` in front of any system text that they open with."""
    if not system:
        return messages
    if not (messages and messages[0]["role"] == "system"):
        return [{"role": "system", "content": system}, *messages]
    own = messages[0]["content"] or ""
    parts = [{"type": "text", "text": own}] if isinstance(own, str) else own
    return [messages[0] | {"content": [{"type": "text", "text": f"{system}\n\n"}, *parts]}, *messages[1:]]


def with_images(messages: list[dict[str, Any]], images: list[str] | None) -> list[dict[str, Any]]:
    """The messages, with a request's top-level `images` in the last one from the user."""
    if not images:
        return messages
    if all(message["role"] == "system" for message in messages):
        return [*messages, {"role": "user", "content": "", "images": images}]
    users = [at for at, message in enumerate(messages) if message["role"] == "user"]
    if not users:
        raise RequestError("`images` go with the last message from the user, but there is none")
    last = messages[at := users[-1]]
    return [*messages[:at], last | {"images": [*last.get("images", ()), *images]}, *messages[at + 1 :]]
