"""Builds a request's prompt from a named conversation's stored messages, and saves the reply to them."""

from collections.abc import Callable
from functools import cache

from edge.errors import RequestError
from edge.generation.conversations.storage import Record, Records, Turn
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
        self._before = Records().find(name)
        old_system, old = _split_system(self._before.messages if self._before else [])
        new_system, new = _split_system(check_messages(said))
        self._system, self._turns = new_system or old_system, old + new
        check_totals(self._turns, f"with this turn, the conversation {name!r}")
        if not self._turns or (self._turns[-1]["role"] == "assistant" and not continues):
            raise RequestError(f"the conversation {name!r} has nothing to answer; send a message")
        # Turns that were dropped stay dropped, unless the context's size has changed.
        dropped = self._before.dropped if self._before and self._before.context == context else 0
        self._dropped = dropped if dropped < len(old) else 0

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
        if whole.finish_reason != "cancelled":
            messages = [*self._system, *self._turns]
            messages.append((messages.pop() if self._continues else {}) | message_from(whole))
            record = Record(name=self._name, messages=messages, dropped=self._dropped, context=self._context)
            self._save(Turn(self._before, record))
        return self._dropped


def _split_system(messages: Messages) -> tuple[Messages, Messages]:
    count = int(bool(messages) and messages[0]["role"] == "system")
    return messages[:count], messages[count:]
