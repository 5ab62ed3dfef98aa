"""A chat's last turn: where the user's message is, and the calls that have been made since."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

from edge.protocol.reply import Focus
from edge.text.chat.messages import Messages
from edge.text.chat.tools import Tools


class Focused(NamedTuple):
    """A request as `focus` leaves it."""

    messages: Messages
    tools: Tools
    report: Focus | None  # None if nothing was narrowed
    speech: str | None = None  # the whole answer, where it is known


class PastCall(NamedTuple):
    name: str
    arguments: dict[str, Any]
    result: str

    @property
    def failed(self) -> bool:
        """Clients report an error under that key, or with that word first."""
        with suppress(ValueError, RecursionError):
            if isinstance(result := json.loads(self.result), dict):
                return bool(result.get("error") or result.get("isError")) or result.get("success") is False
        return self.result.lstrip().lower().startswith("error")


class Turn(NamedTuple):
    start: int  # the index of the user's message
    calls: list[PastCall]


def last_turn(messages: Messages) -> Turn:
    """The chat must have a user's message, and parsed calls. Results come in the order of their calls."""
    start = max(at for at, message in enumerate(messages) if message["role"] == "user")
    made = [call["function"] for message in messages[start:] for call in message.get("tool_calls", ())]
    results = [message["content"] for message in messages[start:] if message["role"] == "tool"]
    return Turn(
        start,
        [
            PastCall(each["name"], each["arguments"], result)
            for each, result in zip(made, results, strict=False)
        ],
    )
