"""Asks a daemon through a broker."""

import queue
import socket
import time
import uuid
from collections.abc import Generator
from contextlib import closing, suppress
from typing import Any

import msgspec
from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from edge.client.wire import (
    REACH,
    Report,
    WireError,
    WireLogprob,
    WireProgress,
    WireUsage,
    decode,
    encode,
    result_of,
    silence,
)
from edge.daemon.broker import KEEPALIVE, QOS, Broker
from edge.daemon.errors import UnavailableError, rebuild
from edge.daemon.topics import Topics, check_name
from edge.generation.reply import Piece, ToolCall


class _Status(msgspec.Struct):
    state: str


class _Addressed(msgspec.Struct):
    id: Any = None


class _Reply(msgspec.Struct):
    seq: int
    text: str
    done: bool
    reasoning: str = ""
    tokens: list[int] = []
    engine: str | None = None
    finish_reason: str | None = None
    usage: WireUsage | None = None
    logprobs: list[WireLogprob] = []
    tool_calls: list[ToolCall] = []
    dropped_messages: int = 0
    progress: WireProgress | None = None
    error: WireError | None = None

    def piece(self) -> Piece:
        usage = self.usage.usage() if self.usage else None
        logprobs = [each.logprob() for each in self.logprobs]
        return Piece(
            *(self.text, self.tokens, self.finish_reason, usage, self.reasoning, self.engine),
            *(logprobs, self.tool_calls, self.dropped_messages),
        )


class MqttTransport:
    def __init__(self, url: str, prefix: str, node: str | None, name: str | None, timeout: float) -> None:
        self._broker = Broker.parse(url)
        self._topics = Topics(prefix)
        self._node = None if node is None else check_name("the node's name", node)
        self._name = None if name is None else check_name("the client's name", name)
        self._timeout = timeout

    def stream(self, body: dict[str, Any], report: Report) -> Generator[Piece, None, None]:
        with closing(self._exchange(lasting=body.get("conversation") is not None)) as exchange:
            exchange.ask(body)
            yield from exchange.pieces(self._timeout, report)

    def perform(self, body: dict[str, Any]) -> dict[str, Any]:
        with closing(self._exchange(lasting=True)) as exchange:
            exchange.ask(body)
            return result_of(exchange.last_message(self._timeout))

    def _exchange(self, lasting: bool) -> "_Exchange":
        """Conversations belong to a client's name, so it must be the same each time."""
        name = self._name or (check_name("the host's name", socket.gethostname()) if lasting else None)
        return _Exchange(self._broker, self._topics, self._node, name)


class _Exchange:
    """One request, on a connection of its own. Its random id also serves a client that has no name."""

    def __init__(self, broker: Broker, topics: Topics, node: str | None, name: str | None) -> None:
        self._broker = broker
        self._topics = topics
        self._node = node
        self._id = "edge" + uuid.uuid4().hex[:19]
        self._name = name or self._id
        self._inbox: queue.SimpleQueue[MQTTMessage | UnavailableError] = queue.SimpleQueue()
        self._online: set[str] = set()  # the status topics of the daemons that could answer
        self._unanswered = False
        self._client = broker.client(self._id)
        self._client.connect_timeout = REACH
        self._client.will_set(topics.cancel(self._name), self._id, QOS)  # a killed client cancels too
        self._client.on_connect = self._on_connect
        self._client.on_message = lambda client, userdata, message: self._inbox.put(message)
        self._client.on_disconnect = lambda *_: self._inbox.put(
            UnavailableError(f"lost the broker at {broker}")
        )

    def ask(self, body: dict[str, Any]) -> None:
        payload = encode(body | {"id": self._id})
        try:
            self._client.connect(self._broker.host, self._broker.port, KEEPALIVE)
        except OSError as error:
            raise UnavailableError(
                f"no broker answers at {self._broker} ({error.strerror or error})"
            ) from None
        self._client.loop_start()
        self._await_daemon()
        self._unanswered = True
        self._client.publish(self._topics.ask(self._name, self._node), payload, QOS)

    def pieces(self, timeout: float, report: Report) -> Generator[Piece, None, None]:
        seq = 0
        while self._unanswered:
            reply = decode(self._next_message(timeout), _Reply)
            if reply.seq < seq:  # QoS 1 may deliver twice
                continue
            if reply.seq > seq:
                raise UnavailableError("a part of the reply was lost on its way through the broker")
            seq += 1
            self._unanswered = not reply.done
            if reply.error is not None:
                raise rebuild(reply.error.code, reply.error.message)
            if reply.progress is not None:
                report(reply.progress.read, reply.progress.total)
            else:
                yield reply.piece()

    def last_message(self, timeout: float) -> bytes:
        payload = self._next_message(timeout)
        self._unanswered = False
        return payload

    def close(self) -> None:
        if self._unanswered:
            with suppress(RuntimeError):  # the connection is gone, so the will does it
                self._client.publish(self._topics.cancel(self._name), self._id, QOS).wait_for_publish(REACH)
        self._client.disconnect()
        self._client.loop_stop()

    def _await_daemon(self) -> None:
        """A broker silently discards a request that nobody subscribes to, so look at the statuses first."""
        deadline = time.monotonic() + REACH
        while not self._online:
            if (message := self._receive(deadline)) is not None:
                self._note_status(message)
            elif not self._client.is_connected():
                raise UnavailableError(f"no broker answers at {self._broker} (timed out)")
            else:
                raise UnavailableError(
                    f"no daemon is ready on {self._topics.status(self._node or '+')} at {self._broker}; "
                    f"start one with `edge serve --mqtt {self._broker}`"
                )

    def _next_message(self, timeout: float) -> bytes:
        deadline = time.monotonic() + timeout
        while (message := self._receive(deadline)) is not None:
            if message.topic == self._topics.reply(self._name):
                if self._is_ours(payload := bytes(message.payload)):
                    return payload
                continue
            self._note_status(message)
            if not self._online:
                raise UnavailableError("the daemon went offline before the reply was complete")
        raise silence(timeout)

    def _is_ours(self, payload: bytes) -> bool:
        """Others may ask under the same name, in plain text too."""
        if self._name == self._id:
            return True
        with suppress(UnavailableError):
            return bool(decode(payload, _Addressed).id == self._id)
        return False

    def _receive(self, deadline: float) -> MQTTMessage | None:
        try:
            message = self._inbox.get(timeout=max(0.0, deadline - time.monotonic()))
        except queue.Empty:
            return None
        if isinstance(message, UnavailableError):
            raise message
        return message

    def _note_status(self, message: MQTTMessage) -> None:
        self._online.discard(message.topic)
        with suppress(UnavailableError):  # a status that was cleared, or isn't ours
            if decode(bytes(message.payload), _Status).state != "offline":
                self._online.add(message.topic)

    def _on_connect(self, client: Client, userdata: Any, flags: Any, reason: ReasonCode, _: Any) -> None:
        if reason.is_failure:
            self._inbox.put(
                UnavailableError(f"the broker at {self._broker} refused the connection: {reason}")
            )
        else:
            # The reply's topic comes first, so a status also shows that it is in place.
            filters = (self._topics.reply(self._name), self._topics.status(self._node or "+"))
            client.subscribe([(topic, QOS) for topic in filters])
