"""Saves a reply to its conversation: by appending, or by a rewrite when the file has to shrink."""

from typing import Any, NamedTuple

import msgspec

from edge.errors import ConflictError
from edge.generation.conversations.file_format import Entry
from edge.generation.conversations.record import Record, split_system
from edge.generation.conversations.storage import SMALL_FILE, Records, new_revision
from edge.text.chat.messages import Messages

_KEPT_SHARE = 3 / 4  # of a limit on the length. Deleting many turns at once makes the rewrites rare


class Turn(NamedTuple):
    """What one reply adds to a conversation. Saving fails if that has changed meanwhile."""

    name: str
    revision: str | None  # the one that was answered, or None for a new conversation
    start: int  # how many stored messages after the system message stay
    messages: Messages  # the new ones, and the reply
    system: dict[str, Any] | None = None  # a system message that differs from the stored one
    dropped: int = 0
    context: int = 0
    replaces: tuple[dict[str, Any], ...] = ()  # the stored messages that give way to these

    def save(self, limit: int | None = None) -> None:
        """With a `limit`, the oldest turns are deleted once more messages than that follow the system's."""
        records = Records()
        with records.changing():
            last, offset = records.last_entry(self.name)
            too_long = limit is not None and self.start + len(self.messages) > limit
            if last and not too_long and last.replaced <= max(SMALL_FILE, offset // 2):
                self._check(last.revision)
                records.append(self._entry(last, offset), offset)
                return
            before = records.find_whole(self.name)
            self._check(before.revision if before else None)
            system, turns = split_system(before.messages if before else [])
            turns = turns[: self.start] + self.messages
            cut = _first_kept(turns, limit) if limit and too_long else 0
            messages = ([self.system] if self.system else system) + turns[cut:]
            dropped = max(0, self.dropped - cut)
            records.write(Record(name=self.name, messages=messages, dropped=dropped, context=self.context))

    def _check(self, revision: str | None) -> None:
        if revision != self.revision:
            raise ConflictError(
                f"the conversation {self.name!r} was changed during this reply, which is not saved"
            )

    def _entry(self, last: Entry, offset: int) -> Entry:
        return Entry(
            name=self.name,
            revision=new_revision(),
            start=self.start,
            messages=self.messages,
            system=self.system,
            system_at=offset if self.system else last.system_at,
            dropped=self.dropped,
            context=self.context,
            replaced=last.replaced + sum(len(msgspec.json.encode(each)) for each in self.replaces),
        )


def _first_kept(turns: Messages, limit: int) -> int:
    """Where the oldest turn that stays begins. The last turn always stays."""
    starts = [0, *(at for at, message in enumerate(turns) if message["role"] == "user")]
    return next((at for at in starts if len(turns) - at <= limit * _KEPT_SHARE), starts[-1])
