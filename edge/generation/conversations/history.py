"""Builds a request's prompt from a named conversation's stored messages, and saves the reply to them."""

from collections.abc import Callable
from functools import cache

from edge.errors import RequestError
from edge.generation.conversations.record import Record, split_system
from edge.generation.conversations.storage import Records
from edge.generation.conversations.turn import Turn
from edge.generation.truncation import first_fitting, prompt_size
from edge.protocol.reply import Piece, message_from
from edge.text.chat.image_parts import check_totals
from edge.text.chat.messages import Messages, check_messages
from edge.text.chat.prompt import Encoded

Save = Callable[[Turn], None]

# When old turns are dropped, those that stay fill this share of the room for them. Each drop makes the prompt
# miss the prefix cache, so a smaller share means fewer full prefills.
KEPT_SHARE = 1 / 3


class History:
    def __init__(self, name: str, said: object, context: int, save: Save, continues: bool) -> None:
        """`said` holds the new messages. A system message at its start replaces the stored one.

        With `continues`, the reply is added to the last message, whether that is new or stored.
        """
        if not isinstance(said, list | tuple):
            raise RequestError(
                "a conversation takes a list of new messages, not a text or tokens to continue"
            )
        self._name, self._context = name, context
        self._save, self._continues = save, continues
        new_system, new = split_system(check_messages(said))
        # The limit on images holds for the dropped messages too, so a turn that brings one reads them all.
        has_images = any(not isinstance(message["content"], str) for message in new)
        stored = Records().find_whole(name) if has_images else Records().find(name, context)
        self._revision = stored.revision if stored else None
        before = stored or Record(name=name)
        self._old_system, self._old = split_system(before.messages)
        self._system, self._turns = new_system or self._old_system, self._old + new
        self._skipped = before.skipped  # `_old`, `_turns` and `_dropped` start after this many messages
        check_totals(self._turns, f"with this turn, the conversation {name!r}")
        if not self._turns or (self._turns[-1]["role"] == "assistant" and not continues):
            raise RequestError(f"the conversation {name!r} has nothing to answer; send a message")
        # Turns that were dropped stay dropped, unless the context's size has changed.
        dropped = before.dropped - before.skipped if before.context == context else 0
        self._dropped = dropped if dropped < len(self._old) else 0

    def prompt(self, encode: Callable[[Messages], Encoded], max_tokens: int | None) -> Messages:
        """The messages to render. Old turns are dropped if the reply would lack room."""
        size = cache(lambda dropped: prompt_size(encode, self._shown(dropped)))
        limit = self._context - min(max_tokens or self._context, self._context // 4)
        cuts = [
            at for at, message in enumerate(self._turns) if message["role"] == "user" and at > self._dropped
        ]
        if cuts and size(self._dropped) > limit:
            least = size(cuts[-1])
            self._dropped = first_fitting(cuts, size, least + (limit - least) * KEPT_SHARE)
        return self._shown(self._dropped)

    def _shown(self, dropped: int) -> Messages:
        """Leaves out empty replies, such as one cut off while reasoning, since some templates refuse them."""
        *turns, last = self._turns[dropped:]
        said = (
            each for each in turns if each["role"] != "assistant" or each["content"] or each.get("tool_calls")
        )
        return [*self._system, *said, last]

    def save_reply(self, whole: Piece) -> int:
        """Save the new messages with their reply. Returns how many messages the prompt left out."""
        dropped = self._skipped + self._dropped
        if whole.finish_reason != "cancelled":
            turns = list(self._turns)
            turns += check_messages([(turns.pop() if self._continues else {}) | message_from(whole)])
            kept = min(len(self._old), len(turns) - 1)
            changed = self._system != self._old_system
            turn = Turn(
                self._name,
                self._revision,
                start=self._skipped + kept,
                messages=turns[kept:],
                system=self._system[0] if changed else None,
                dropped=dropped,
                context=self._context,
                replaces=(*(self._old_system if changed else ()), *self._old[kept:]),
            )
            self._save(turn)
        return dropped
