"""Runs one rule: it turns messages into prompts, asks for one answer at a time, and publishes it."""

import hashlib
import logging
import math
import queue
from collections.abc import Callable
from typing import NamedTuple

from edge.daemon.config import Limits
from edge.daemon.mqtt.backlog import MAX_BYTES, MAX_TOPICS, Backlog, Reading
from edge.daemon.mqtt.plain import PlainAnswer, check_plain_size, plain_request, text_of
from edge.daemon.mqtt.throttle import Throttle
from edge.daemon.mqtt_config import Rule
from edge.daemon.requests import Event, Job, Progress
from edge.daemon.rule_prompt import RulePrompt
from edge.daemon.service.service import Service
from edge.errors import EdgeError, RequestError
from edge.protocol.errors import BusyError, UnavailableError
from edge.protocol.images import is_image
from edge.protocol.mqtt import filters
from edge.protocol.mqtt.packets import Message

log = logging.getLogger(__name__)

RETRY = 1.0  # seconds before a message that found the queue full is tried again


class _Running(NamedTuple):
    reading: Reading
    job: Job
    address: Message
    answer: PlainAnswer
    events: queue.SimpleQueue[Event]  # from the service's thread


class RuleRunner:
    """Not thread-safe. `wake` is called from the service's thread when `finish` has something to do."""

    def __init__(self, name: str, rule: Rule, service: Service, wake: Callable[[], None]) -> None:
        self.key = rule.key(name)
        self.backlog = Backlog()
        self.rule = rule
        self._prompt = RulePrompt(rule.prompt)
        self._service = service
        self._wake = wake
        self._running: _Running | None = None
        self._retry_at = -math.inf
        self._throttle = Throttle(log)

    @property
    def busy(self) -> bool:
        return self._running is not None

    def change(self, rule: Rule, limits: Limits) -> None:
        """Take other settings for the same topics. What has no answer yet is asked under the new ones."""
        if rule != self.rule:
            self.interrupt()
            waiting = self.backlog.waiting.values()
            self.rule, self._prompt, self.backlog = rule, RulePrompt(rule.prompt), Backlog()
            for each in waiting:
                self.receive(each.topic, each.payload, limits, each.arrived, each.expires)

    def receive(self, topic: str, payload: bytes, limits: Limits, now: float, expires: float) -> None:
        """A message that gives no prompt is skipped, and so doesn't replace the one that waits."""
        try:
            prompt = self._render(topic, payload, limits)
        except RequestError as error:
            self._warn("skipped", f"skipped a message on {topic[:200]!r}: {error}")
            return
        if not prompt:
            return
        digest = hashlib.sha256(prompt.encode())
        digest.update(payload if self._prompt.takes_image else b"")
        if self.backlog.put(Reading(topic, payload, prompt, digest.digest(), now, expires)) and self.busy:
            limit = f"{MAX_TOPICS} topics or {MAX_BYTES >> 20} MiB"
            self._warn("behind", f"is over {limit} behind, so the oldest messages are dropped")

    def start(self, now: float) -> None:
        if self.busy or now < self._retry_at or not (reading := self.backlog.take(now, self.rule.interval)):
            return
        events: queue.SimpleQueue[Event] = queue.SimpleQueue()

        def listen(event: Event) -> None:
            events.put(event)
            self._wake()

        image = reading.payload if self._prompt.takes_image else None
        job = Job(plain_request(self.rule, reading.prompt, image), listen, f"rule/{self.key.name}")
        address = Message(self._reply_topic(reading.topic), b"")
        self._running = _Running(reading, job, address, PlainAnswer(self.rule), events)
        try:
            self._service.submit(job)
        except EdgeError as error:
            listen(error)

    def finish(self, now: float, publish: Callable[[Message], None]) -> Reading | None:
        """Publish the answer if it is ready. Returns its message once that needs no more work."""
        if (running := self._running) is None:
            return None
        try:
            if (payload := _answer(running)) is None:
                return None
            publish(Message(running.address.topic, payload))
        except (BusyError, UnavailableError):
            self.interrupt()
            self._retry_at = now + RETRY
            return None
        except EdgeError as error:  # only logged, since the device would take it for a command
            self._warn("failed", f"has no answer to a message on {running.reading.topic!r}: {error}")
        self._service.cancel(running.job)  # a reply that was cut short is still running
        self._running = None
        self.backlog.answered(running.reading.topic, running.reading.digest, now)
        return running.reading

    def interrupt(self) -> None:
        """Give up the answer under way. Its message waits again, unless a newer one does."""
        if running := self._running:
            self._running = None
            self._service.cancel(running.job)
            self.backlog.put(running.reading)

    def _render(self, topic: str, payload: bytes, limits: Limits) -> str:
        if not payload:  # it only clears a retained message
            return ""
        if not filters.is_filter(topic) or not filters.is_filter(self._reply_topic(topic)):
            raise RequestError("its topic, or its answer's, is too long, is unprintable or starts with $")
        image = is_image(payload)
        check_plain_size(payload, limits)
        if self._prompt.takes_image and not image:
            raise RequestError("it is not an image, and the prompt uses neither `value` nor `value_json`")
        if image and not self._prompt.takes_image:
            raise RequestError("it is an image, so the prompt can't use `value` or `value_json`")
        # Firmware in C often sends a string with its terminator.
        return self._prompt.render(topic, "" if image else text_of(payload.rstrip(b"\0")))

    def _reply_topic(self, topic: str) -> str:
        return filters.filled(self.key.reply_topic, filters.match(self.key.topic, topic) or ())

    def _warn(self, kind: str, what: str) -> None:
        self._throttle.warn(kind, f"the rule {self.key.name} {what}")


def _answer(running: _Running) -> bytes | None:
    while not running.events.empty():
        if isinstance(event := running.events.get(), EdgeError):
            raise event
        if (
            isinstance(event, Progress)
            or (payload := running.answer.add(event, running.address.size)) is None
        ):
            continue
        if not payload.strip():
            raise EdgeError("the model said nothing")
        return payload
    return None
