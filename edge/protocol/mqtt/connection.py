"""A connection to a broker that reconnects by itself. The daemon and the client both use it."""

import logging
import os
import random
import select
import ssl
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from edge.errors import SettingsError
from edge.protocol.mqtt.broker import KEEPALIVE, QOS, Broker, Version
from edge.protocol.mqtt.outbox import Outbox
from edge.protocol.mqtt.packets import Message

log = logging.getLogger(__name__)

CONNECT_TIMEOUT = 5.0  # seconds to wait for a connection, and for the last messages at the end
FIRST_DELAY, LONGEST_DELAY = 0.25, 15.0  # seconds of back-off between attempts
_WINDOW = 20  # unacknowledged messages at a time, unless the broker allows fewer
_READ_FOR = 0.01  # seconds
_UNSUPPORTED_VERSION = 0x84


class Failure(NamedTuple):
    """Why there is no connection."""

    text: str  # follows "the broker at ..."
    refusal: bool = False  # retrying won't help until a setting or a credential changes


class Handler(Protocol):
    """A connection's callbacks. They are called only on its thread."""

    def will(self) -> Message: ...

    def connected(self) -> None:
        """The session is new, so it has no subscriptions."""

    def disconnected(self, failure: Failure) -> None:
        """Called when the connection is lost, and after each failed attempt to connect."""

    def received(self, message: Message) -> None: ...

    def refused(self, topic: str, what: str) -> None:
        """The broker refused a subscription or a message. `what` follows "the broker at ..."."""

    def tick(self) -> None:
        """Called while connected: after each event, after `wake`, and at least once a second."""


class Connection:
    """Only one thread calls paho, so paho's own locks, queue and socket pair are not needed."""

    def __init__(
        self, broker: Broker, identifier: str, handler: Handler, version: Version | None, *, resend: bool
    ) -> None:
        """With no `version`, try MQTT 5 and then 3.1.1. With `resend`, messages survive a reconnection."""
        self.broker = broker
        self.outbox = Outbox()
        self.version: Version | None = None  # None while disconnected
        self.known_limit: int | None = None  # of a packet's bytes, for a broker that doesn't announce its own
        self._announced_limit: int | None = None
        self._identifier = identifier
        self._handler = handler
        self._versions: list[Version] = [5, "3.1.1"] if version is None else [version]
        self._resend = resend
        self._closed = threading.Event()
        self._wake_fd: int | None = None
        self._wake_lock = threading.Lock()
        self._thread = threading.Thread(target=self._reconnect_loop, name="mqtt", daemon=True)

    @property
    def max_packet(self) -> int | None:
        return min(filter(None, (self.known_limit, self._announced_limit)), default=None)

    def start(self) -> None:
        self._wake_fd = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        self._thread.start()

    def publish(self, message: Message) -> None:
        """Queue a message, from any thread. This never blocks, so the caller must watch `outbox.size`."""
        self.outbox.put(message)
        self.wake()

    def wake(self) -> None:
        with self._wake_lock:
            if self._wake_fd is not None:
                os.eventfd_write(self._wake_fd, 1)

    def flush(self) -> None:
        if self.version is not None:
            self.outbox.wait_until_empty(CONNECT_TIMEOUT)

    def close(self) -> None:
        """Send what is queued and disconnect cleanly, so that the broker discards the will."""
        self.flush()
        self._closed.set()
        self.wake()
        if self.version is not None:  # otherwise the thread may be stuck connecting, and will end by itself
            self._thread.join(CONNECT_TIMEOUT)

    def subscribe(
        self, topics: Sequence[str], then: Callable[[], None] = lambda: None, qos: int = QOS
    ) -> None:
        """Call only from the handler. `then` is called once the broker has answered."""
        _, number = self._client.subscribe([(topic, qos) for topic in topics])
        self._subscribing[number] = (topics, then)

    def unsubscribe(self, topic: str) -> None:
        """Call only from the handler."""
        self._client.unsubscribe(topic)

    def _reconnect_loop(self) -> None:
        delay = FIRST_DELAY
        while not self._closed.is_set():
            for version in self._versions:
                self._failure: Failure | None = None
                self._wrong_version = False
                failure = self._session(version)
                if not self._wrong_version or self._closed.is_set():
                    break
            if self.version is not None:
                self.version, delay = None, FIRST_DELAY
                self.outbox.lost(keep=self._resend)
            if not self._closed.is_set():
                self._call(self._handler.disconnected, failure)
            self._closed.wait(delay * random.uniform(0.5, 1))  # jitter, so boards don't all reconnect at once
            delay = min(2 * delay, LONGEST_DELAY)
        with self._wake_lock:
            assert self._wake_fd is not None
            os.close(self._wake_fd)
            self._wake_fd = None

    def _session(self, version: Version) -> Failure:
        try:
            client = self._client = self._new_client(version)
            client.connect(self.broker.host, self.broker.port, KEEPALIVE)
        except SettingsError as error:
            return Failure(f"can't be used: {error}", refusal=True)
        except ssl.SSLCertVerificationError as error:
            advice = "ca_file must hold its authority, and the URL one of its names"
            return Failure(f"has a certificate that is not trusted ({error.verify_message}); {advice}", True)
        except ssl.SSLError as error:
            return Failure(f"failed at TLS ({error.reason})")
        except OSError as error:
            return Failure(f"can't be reached ({error.strerror or error})")
        try:
            self._poll_loop(client)
        except Exception:  # paho raises on some packets that a broker passes on unchecked
            log.exception("the connection to the broker failed")
        finally:
            if connection := client.socket():
                connection.close()
        if self._failure or self.version is not None:
            return self._failure or Failure("was lost")
        self._wrong_version = True  # some brokers hang up on an MQTT version that they don't know
        cause = "a client certificate, or another one" if self.broker.tls else "TLS (mqtts://)"
        return Failure(f"did not answer in MQTT; it may need {cause}")

    def _new_client(self, version: Version) -> Client:
        client = self.broker.client(self._identifier, version)
        client.connect_timeout = CONNECT_TIMEOUT
        will = self._handler.will()
        client.will_set(will.topic, will.payload, QOS, will.retained)
        client.on_connect = lambda _, __, ___, reason, limits: self._on_connect(version, reason, limits)
        client.on_subscribe = lambda _, __, number, reasons, ___: self._on_subscribe(number, reasons)
        client.on_publish = lambda _, __, number, reason, ___: self._on_publish(number, reason)
        client.on_message = lambda _, __, message: self._on_message(message)
        self._subscribing: dict[int | None, tuple[Sequence[str], Callable[[], None]]] = {}
        self._publishing: dict[int, int] = {}  # maps paho's message ids to the outbox's numbers
        return client

    def _poll_loop(self, client: Client) -> None:
        assert self._wake_fd is not None
        while not self._closed.is_set():
            if self.version is not None:
                self._call(self._handler.tick)
                self._send(client)
            connection: Any = client.socket()
            if connection is None:
                return
            poll = select.poll()
            poll.register(self._wake_fd, select.POLLIN)
            poll.register(connection, select.POLLIN | (select.POLLOUT if client.want_write() else 0))
            decrypted = self.broker.tls and connection.pending()
            ready = dict(poll.poll(0 if decrypted else 1000))
            if ready.pop(self._wake_fd, None):
                os.eventfd_read(self._wake_fd)
            if (ready or decrypted) and (self._read(client, connection) or client.loop_write()):
                return
            client.loop_misc()
        with suppress(OSError):
            client.disconnect()

    def _read(self, client: Client, connection: Any) -> bool:
        """Read a burst with no `tick` for each packet, since a broker drops what a slow client leaves.

        Returns whether the connection has ended.
        """
        end = time.monotonic() + _READ_FOR
        poll = select.poll()
        poll.register(connection, select.POLLIN)
        while not client.loop_read():
            if time.monotonic() >= end or not poll.poll(0):
                return False
        return True

    def _send(self, client: Client) -> None:
        while client.socket() and (taken := self.outbox.take(self._window)):
            number, message = taken
            if self.max_packet is not None and message.size > self.max_packet:
                self.outbox.done(number, refused=True)
                what = f"takes no packet of over {self.max_packet} bytes"
                self._call(self._handler.refused, message.topic, what)
                continue
            properties = None
            if message.correlation is not None and self.version == 5:
                properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
                properties.CorrelationData = message.correlation
            sent = client.publish(message.topic, message.payload, QOS, message.retained, properties)
            self._publishing[sent.mid] = number

    def _on_connect(self, version: Version, reason: ReasonCode, limits: Properties | None) -> None:
        if reason.is_failure:
            self._wrong_version = reason.value == _UNSUPPORTED_VERSION
            passing = str(reason) in ("Server unavailable", "Server busy")
            self._failure = Failure(f"refused the connection: {reason}", refusal=not passing)
            return
        self._window = min(_WINDOW, getattr(limits, "ReceiveMaximum", _WINDOW))
        self._announced_limit = getattr(limits, "MaximumPacketSize", None)
        self.version = version
        self._call(self._handler.connected)

    def _on_subscribe(self, number: int, reasons: list[ReasonCode]) -> None:
        topics, then = self._subscribing.pop(number)
        for topic, reason in zip(topics, reasons, strict=False):
            if reason.is_failure:
                self._call(self._handler.refused, topic, f"refused the subscription to {topic}: {reason}")
        self._call(then)

    def _on_publish(self, number: int, reason: ReasonCode) -> None:
        topic = self.outbox.done(self._publishing.pop(number), reason.is_failure).topic
        if reason.is_failure:
            self._call(self._handler.refused, topic, f"refused a message on {topic}: {reason}")

    def _on_message(self, message: MQTTMessage) -> None:
        names = ("ResponseTopic", "CorrelationData", "MessageExpiryInterval")
        more = (getattr(message.properties, name, None) for name in names)
        response_topic, correlation, expires_in = more
        correlation = None if correlation is None else bytes(correlation)
        self._call(
            self._handler.received,
            Message(
                message.topic, bytes(message.payload), message.retain, response_topic, correlation, expires_in
            ),
        )

    def _call(self, function: Callable[..., None], *arguments: Any) -> None:
        try:
            function(*arguments)
        except Exception:  # a bug in handling one message must not close the connection
            log.exception("an MQTT event could not be handled")
