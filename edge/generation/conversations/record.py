"""A stored conversation, as it is held in memory."""

from typing import Annotated, Any

import msgspec

from edge.text.chat.messages import Messages


class Record(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    messages: list[dict[str, Any]] = []
    # How many messages after the system message are left out of the prompt, to make it fit `context` tokens.
    dropped: Annotated[int, msgspec.Meta(ge=0)] = 0
    context: int = 0
    skipped: int = 0  # how many of those were not read, and so are missing from `messages`
    revision: str = ""  # differs after every change


def split_system(messages: Messages) -> tuple[Messages, Messages]:
    count = int(bool(messages) and messages[0]["role"] == "system")
    return messages[:count], messages[count:]
