"""The messages that wait for a rule: the newest of each topic, in bounded memory. It does no I/O."""

import math
from typing import NamedTuple

MAX_TOPICS = 256
MAX_BYTES = 8 << 20  # of payloads and prompts; one larger message may wait alone
MAX_ANSWERED = 4096  # topics whose last answer is remembered
# Seconds. A device that obeys an answer often publishes its readings again, which would ask the same again.
ECHO = 3.0


class Reading(NamedTuple):
    topic: str
    payload: bytes
    prompt: str
    digest: bytes  # of what the model would be asked
    arrived: float
    expires: float = math.inf

    @property
    def size(self) -> int:
        return len(self.payload) + len(self.prompt)


class Backlog:
    """Topics take turns: a newer message keeps the place of the one that it replaces."""

    def __init__(self) -> None:
        self.waiting: dict[str, Reading] = {}
        self._size = 0
        self._answered: dict[str, tuple[bytes, float]] = {}  # by topic: a digest and a time, oldest first

    def put(self, reading: Reading) -> int:
        """Returns how many other topics' messages were dropped to make room, the oldest first."""
        replaced = self.waiting.get(reading.topic)
        if replaced and replaced.arrived > reading.arrived:
            return 0
        self.waiting[reading.topic] = reading
        self._size += reading.size - (replaced.size if replaced else 0)
        count = len(self.waiting)
        while len(self.waiting) > (1 if self._size > MAX_BYTES else MAX_TOPICS):
            self._remove(min(self.waiting.values(), key=lambda each: each.arrived))
        return count - len(self.waiting)

    def take(self, now: float, interval: float) -> Reading | None:
        """The next message whose topic has had no answer for `interval` seconds."""
        for reading in list(self.waiting.values()):
            digest, then = self._answered.get(reading.topic, (b"", -math.inf))
            if now >= reading.expires or (digest == reading.digest and reading.arrived < then + ECHO):
                self._remove(reading)
            elif now >= then + interval:
                self._remove(reading)
                return reading
        return None

    def answered(self, topic: str, digest: bytes, now: float) -> None:
        """Note an answer, of this board or of another."""
        self._answered.pop(topic, None)
        self._answered[topic] = digest, now
        if len(self._answered) > MAX_ANSWERED:
            del self._answered[next(iter(self._answered))]
        if (reading := self.waiting.get(topic)) and reading.digest == digest:
            self._remove(reading)

    def drop_before(self, time: float) -> None:
        for reading in [each for each in self.waiting.values() if each.arrived < time]:
            self._remove(reading)

    def _remove(self, reading: Reading) -> None:
        self._size -= self.waiting.pop(reading.topic).size
