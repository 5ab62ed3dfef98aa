"""A client's connection to a broker. It gives a series of events, and tracks the boards' statuses."""

import queue
import time
import uuid
from typing import NamedTuple

from edge.errors import EdgeError
from edge.protocol.errors import UnavailableError
from edge.protocol.mqtt.broker import Broker
from edge.protocol.mqtt.connection import CONNECT_TIMEOUT, Connection, Failure
from edge.protocol.mqtt.packets import Message
from edge.protocol.mqtt.status import BoardStatus
from edge.protocol.mqtt.topics import Topics

_SETTLE = 0.3  # seconds to wait for another retained status, before assuming that all have come


class Subscribed:
    """The client has subscribed, so it will receive everything that is published from now on."""


class Refused(NamedTuple):
    topic: str
    what: str


Event = Subscribed | Failure | Refused | BoardStatus | bytes  # bytes are a message on the reply topic


class BrokerSession:
    """Its attributes change only as `next` reads events. A client without a name uses the random `id`."""

    def __init__(self, broker: Broker, topics: Topics, name: str | None) -> None:
        self.id = "edge" + uuid.uuid4().hex[:19]
        self.name = name or self.id
        self.broker = broker
        self.boards: dict[str, BoardStatus] = {}
        self.subscribed = False
        self.failure = Failure("can't be reached (timed out)")  # the latest reason for having no connection
        self._topics = topics
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._connection = Connection(broker, self.id, self, None, resend=False)
        self._connection.start()

    def next(self, deadline: float) -> Event | None:
        """The next event, or None if there is none by the deadline."""
        try:
            event = self._events.get(timeout=max(0.0, deadline - time.monotonic()))
        except queue.Empty:
            return None
        if event is None:
            raise EdgeError("the request was cancelled")
        if isinstance(event, BoardStatus):
            self.boards[event.node] = event
        elif isinstance(event, Subscribed):
            self.subscribed = True
        elif isinstance(event, Failure):
            self.subscribed, self.failure, self.boards = False, event, {}
            if event.refusal:
                raise self.unreachable()
        elif isinstance(event, Refused) and event.topic != self._topics.cancel(self.name):
            advice = "; its ACL must allow this client's `name`" * event.what.endswith("Not authorized")
            raise UnavailableError(f"the broker at {self.broker} {event.what}{advice}")
        return event

    def interrupt(self) -> None:
        """Make `next` raise. Any thread may call it."""
        self._events.put(None)

    def wait_connected(self) -> bool:
        """Wait for the outcome of the first attempt to connect."""
        deadline = time.monotonic() + 2 * CONNECT_TIMEOUT
        while not isinstance(self.next(deadline), Subscribed | Failure | None):
            pass
        return self.subscribed

    def list_boards(self) -> list[BoardStatus]:
        """Every retained status, sorted by name.

        MQTT doesn't mark the last one, so this waits for a pause.
        """
        if not self.wait_connected():
            raise self.unreachable()
        deadline = time.monotonic() + 3 * _SETTLE
        while True:
            count = len(self.boards)
            event = self.next(deadline)
            if isinstance(event, Failure):
                raise self.unreachable()
            if event is None or (len(self.boards) == count and time.monotonic() > deadline + CONNECT_TIMEOUT):
                return [self.boards[node] for node in sorted(self.boards)]
            if len(self.boards) > count:
                deadline = time.monotonic() + _SETTLE

    def unreachable(self) -> UnavailableError:
        if self.failure.refusal:
            return UnavailableError(f"the broker at {self.broker} {self.failure.text}")
        return UnavailableError(f"no broker answers at {self.broker}: it {self.failure.text}")

    def publish(self, topic: str, payload: bytes) -> None:
        self._connection.publish(Message(topic, payload))

    def close(self) -> None:
        self._connection.close()

    # The methods below are the connection's `Handler`, and run on its thread.

    def will(self) -> Message:
        # So a killed client's request is cancelled.
        return Message(self._topics.cancel(self.name), self.id.encode())

    def connected(self) -> None:
        filters = [self._topics.reply(self.name), self._topics.status("+")]
        self._connection.subscribe(filters, then=lambda: self._events.put(Subscribed()))

    def disconnected(self, failure: Failure) -> None:
        self._events.put(failure)

    def received(self, message: Message) -> None:
        if message.topic == self._topics.reply(self.name):
            self._events.put(message.payload)
        else:
            self._events.put(BoardStatus.read(self._topics.node_of(message.topic), message.payload))

    def refused(self, topic: str, what: str) -> None:
        self._events.put(Refused(topic, what))

    def tick(self) -> None:
        """Nothing to do: the caller of `next` handles the timeouts."""
