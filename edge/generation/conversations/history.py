"""A named conversation's turn: from its record to a prompt that fits, and from the reply to the record."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import inf
from typing import Any

from edge.errors import ContextError, RequestError
from edge.generation.conversations.storage import Record, Records, Turn
from edge.protocol.reply import Piece, message_from
from edge.text.chat.messages import check_messages
from edge.text.chat.prompt import Encoded

Messages = list[dict[str, Any]]
Save = Callable[[Turn], None]

KEPT_SHARE = 1 / 3  # of the room for old turns, after a cut. The less, the rarer a prompt is read afresh


class Exchange:
    def __init__(self, name: str, said: object, context: int, save: Save) -> None:
        """A system message at the start of `said` takes the place of the conversation's own."""
        if not isinstance(said, list | tuple):
            raise RequestError(
                "a conversation takes a list of new messages, not a text or tokens to continue"
            )
        self._name, self._context = name, context
        self._save = save
        self._before = Records().find(name)
        old_system, old = _split(self._before.messages if self._before else [])
        new_system, new = _split(check_messages(said))
        self._system, self._turns = new_system or old_system, old + new
        if not self._turns or self._turns[-1]["role"] == "assistant":
            raise RequestError(f"the conversation {name!r} has nothing to answer; send a message")
        still_fits = self._before and self._before.context == context and self._before.dropped < len(old)
        self._dropped = self._before.dropped if self._before and still_fits else 0

    def prompt(
        self, encode: Callable[[Messages], Encoded], max_tokens: int | None
    ) -> tuple[Messages, Encoded]:
        """Old turns leave when the reply would be short of room."""
        encoded = cache(lambda dropped: encode(self._shown(dropped)))

        def size(dropped: int) -> float:
            try:
                return len(encoded(dropped).tokens)
            except ContextError:
                return inf

        limit = self._context - min(max_tokens or self._context, self._context // 4)
        cuts = [
            at for at, message in enumerate(self._turns) if message["role"] == "user" and at > self._dropped
        ]
        if cuts and size(self._dropped) > limit:
            least = size(cuts[-1])
            target = least + (limit - least) * KEPT_SHARE
            self._dropped = cuts[bisect_left(cuts, True, hi=len(cuts) - 1, key=lambda at: size(at) <= target)]
        return self._shown(self._dropped), encoded(self._dropped)

    def _shown(self, dropped: int) -> Messages:
        """Some templates refuse a reply that has no answer, as when its reasoning was cut off."""
        turns = self._turns[dropped:]
        return self._system + [
            each for each in turns if each["role"] != "assistant" or each["content"] or each.get("tool_calls")
        ]

    def keep(self, whole: Piece) -> Piece:
        """Save the new messages with their reply, which the caller may then acknowledge."""
        if whole.finish_reason != "cancelled":
            messages = [*self._system, *self._turns, message_from(whole)]
            record = Record(name=self._name, messages=messages, dropped=self._dropped, context=self._context)
            self._save(Turn(self._before, record))
        return replace(whole, dropped_messages=self._dropped)


def _split(messages: Messages) -> tuple[Messages, Messages]:
    count = int(bool(messages) and messages[0]["role"] == "system")
    return messages[:count], messages[count:]
