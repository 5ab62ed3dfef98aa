"""The queue of messages that a broker has not yet acknowledged. It does no I/O."""

import threading
import time
from collections import deque

from edge.protocol.mqtt.packets import Message

_OVERHEAD = 300  # bytes that Python spends on a message, besides its packet


class Outbox:
    """Any thread may call `put`. The connection's thread takes the messages out."""

    def __init__(self) -> None:
        self.size = 0  # bytes; retained messages don't count, since only the latest of each topic is kept
        self._retained: dict[str, Message] = {}
        self._waiting: deque[tuple[Message, bool]] = deque()  # the flag is true if it was sent before
        self._sent: dict[int, tuple[Message, bool]] = {}  # awaiting acknowledgement, by number, oldest first
        self._moved = 0.0  # when a message was last acknowledged, or put into an empty queue
        self._changed = threading.Condition()

    @property
    def stalled_for(self) -> float:
        """For how many seconds messages have waited without any being acknowledged."""
        return time.monotonic() - self._moved if self.size else 0.0

    def put(self, message: Message) -> None:
        with self._changed:
            if message.retained:
                self._retained[message.topic] = message
            else:
                self._moved = self._moved if self.size else time.monotonic()
                self._waiting.append((message, False))
                self.size += message.size + _OVERHEAD

    def take(self, window: int) -> tuple[int, Message] | None:
        """The next message to send, retained ones first, with its number for `done`.

        Returns None if there is none, or if `window` messages are already unacknowledged.
        """
        with self._changed:
            if len(self._sent) >= window or not (self._retained or self._waiting):
                return None
            topic = next(iter(self._retained), None)
            entry = self._waiting.popleft() if topic is None else (self._retained.pop(topic), False)
            number = max(self._sent, default=0) + 1
            self._sent[number] = entry
            return number, entry[0]

    def done(self, number: int, refused: bool = False) -> Message:
        with self._changed:
            message, _ = self._sent.pop(number)
            self._moved = time.monotonic()
            self._release(message, refused)
            return message

    def lost(self, keep: bool) -> None:
        """Handle a lost connection. With `keep`, messages that are not retained wait for the next one.

        A broker may hang up on a packet that is too large. So the largest of those that were sent twice is
        taken as refused.
        """
        with self._changed:
            twice = [message for message, again in self._sent.values() if again]
            suspect = max(twice, key=lambda message: message.size, default=None)
            for message, _ in reversed(self._sent.values()):
                if message is suspect or message.retained:
                    self._release(message, refused=True)
                else:
                    self._waiting.appendleft((message, True))
            self._sent.clear()
            self._retained.clear()
            while self._waiting and not keep:
                self._release(self._waiting.pop()[0])
            self._changed.notify_all()

    def wait_until_empty(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not (self._retained or self._waiting or self._sent), seconds)

    def _release(self, message: Message, refused: bool = False) -> None:
        if refused and (substitute := message.substitute):
            self._waiting.appendleft((substitute, False))
            self.size += substitute.size + _OVERHEAD
        if not message.retained:
            self.size -= message.size + _OVERHEAD
        self._changed.notify_all()
