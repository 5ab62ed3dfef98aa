"""Connects the service to a broker: the daemon's subscriptions, and its retained messages."""

import hashlib
import logging
import threading
import uuid
from dataclasses import replace
from pathlib import Path

import msgspec

from edge.daemon.config import Config
from edge.daemon.mqtt.conversation_index import Update
from edge.daemon.mqtt.home_assistant import sensors
from edge.daemon.mqtt.membership import Membership
from edge.daemon.mqtt.request_handler import RequestHandler
from edge.daemon.mqtt.rules import Rules
from edge.daemon.mqtt.throttle import Throttle
from edge.daemon.service.service import Service
from edge.protocol.mqtt.connection import CONNECT_TIMEOUT, Connection, Failure
from edge.protocol.mqtt.packets import Message
from edge.protocol.mqtt.status import BoardStatus
from edge.protocol.mqtt.topics import Topics

log = logging.getLogger(__name__)

MAX_UNSENT = 8 << 20  # bytes of replies that are kept while the broker is stalled or away
STALLED_AFTER = 5.0  # seconds without an acknowledgement
_BURST = 8  # times as much may wait while the broker keeps up: embeddings, or images for another board
_FIXED = ("url", "protocol", "prefix", "node")  # a change to these keys needs a restart


class MqttFrontend:
    """The methods from `will` on are the connection's `Handler`, and run on its thread."""

    def __init__(self, service: Service, config: Config, socket: Path) -> None:
        mqtt = self._first = config.mqtt
        mqtt.check_files()
        self._service = service
        self._topics = Topics(mqtt.prefix)
        self._node = mqtt.node
        self._membership = Membership(mqtt.node)
        self._settled = threading.Event()  # set once the first attempt to connect has succeeded or failed
        self._failure = ""  # the last one logged, so that retries don't repeat it
        self._throttle = Throttle(log)
        self._rule_topics: set[str] = set()  # the rules' filters that this connection has subscribed to
        self._closing = False
        self._announcing = threading.Lock()

        # Use the same client id after a restart, so that the broker drops the dead session at once. That
        # session would otherwise swallow shared requests, and its will would later mark the new daemon
        # offline.
        identity = repr((uuid.getnode(), socket.absolute(), mqtt.prefix, mqtt.node))
        identifier = "edge" + hashlib.sha256(identity.encode()).hexdigest()[:19]
        self._connection = Connection(mqtt.broker(), identifier, self, mqtt.version, resend=True)
        self._handler = RequestHandler(
            service, config, self._membership, self._connection.publish, self._congested
        )
        self._connection.known_limit = mqtt.max_packet
        self._rules = Rules(
            service, config, self._membership, self._connection.publish, self._connection.wake
        )
        service.watch(self._connection.wake)

    def start(self) -> None:
        """Return once subscribed, or once the first attempt has failed. Attempts go on either way."""
        self._connection.start()
        self._settled.wait(CONNECT_TIMEOUT)

    def reload(self, config: Config) -> None:
        """A new password or certificate takes effect at the next connection."""
        old, new = self._first, config.mqtt
        new.check_files()
        if changed := [key for key in _FIXED if getattr(old, key) != getattr(new, key)]:
            log.warning("a change of mqtt.%s needs a restart", " or mqtt.".join(changed))
        else:
            self._connection.broker = new.broker()
        new = msgspec.structs.replace(new, prefix=old.prefix, node=old.node)
        before = self._sensors()
        self._handler.config = msgspec.structs.replace(config, mqtt=new)
        self._connection.known_limit = new.max_packet
        self._rules.reload(self._handler.config)
        self._connection.wake()
        if before != (after := self._sensors()):
            for message in [replace(each, payload=b"") for each in before] + after:
                self._connection.publish(message)

    def drain(self) -> None:
        """Announce the service's `draining` state now. The board then leaves the group as a full one does."""
        self._connection.wake()

    def close(self) -> None:
        # A clean disconnection discards the will, so publish `offline` here, after the last replies.
        self._rules.close()
        self._connection.flush()
        with self._announcing:
            self._closing = True
            self._connection.publish(self.will())
        self._connection.close()

    def will(self) -> Message:
        return self._status(self._membership.offline(self._service.status()))

    def connected(self) -> None:
        topics, node, connection = self._topics, self._node, self._connection
        self._membership.reset()
        self._rules.connected()
        self._rule_topics = set()
        connection.subscribe(topics.subscriptions(node))
        self._handler.index.refresh(self._handler.conversations)
        for message in (self._conversations(self._handler.index.listed()), *self._sensors()):
            connection.publish(message)
        how = f"as node {node}, with MQTT {connection.version}"
        log.info("connected to %s %s; ask on %s", connection.broker, how, topics.ask("<client>"))
        self._failure = ""

    def disconnected(self, failure: Failure) -> None:
        if failure.text != self._failure:
            log.warning("the broker at %s %s; trying again", self._connection.broker, failure.text)
        self._failure = failure.text
        self._settled.set()

    def received(self, message: Message) -> None:
        if not self._topics.reserved(message.topic):
            self._rules.receive(message)
            return
        node = self._topics.node_of(message.topic)
        if message.topic == self._topics.status(node):
            board = BoardStatus.read(node, message.payload)
            self._membership.receive(board, retained=message.retained)
            if node != self._node:
                self._handler.index.receive_status(board)
        elif message.topic in (self._topics.conversations(node), self._topics.changes(node)):
            if node != self._node:
                whole = message.topic == self._topics.conversations(node)
                self._handler.index.receive(node, Update(whole, message.payload))
        elif message.topic == self._topics.claims(node):
            if node in self._membership.peers:
                self._handler.claims.receive(node, message.payload)
        elif message.topic == self._topics.answered(node):
            if node in self._membership.peers:
                self._rules.receive_answered(message.payload)
        else:
            self._handler.broker_limit = self._connection.max_packet
            self._handler.receive(message)
            self._advertise_conversations()  # now, since the next message may be for the same conversation

    def refused(self, topic: str, what: str) -> None:
        self._membership.barred |= topic == self._topics.shared()
        if subscription := what.startswith("refused the subscription"):
            self._rules.refused(topic)
        self._warn("subscription" if subscription else "message", what)

    def tick(self) -> None:
        self._handler.expire()
        self._advertise_conversations()
        with self._announcing:
            if self._closing:
                return
            status = self._service.status()
            self._subscribe_rules()
            self._rules.step(ready=status.state == "ready", congested=self._congested())
            join, announcement, leave = self._membership.step(status)
            if join:
                self._connection.subscribe([self._topics.shared()], then=self._settled.set)
            if announcement:
                self._connection.publish(self._status(announcement))
            if leave:
                self._connection.unsubscribe(self._topics.shared())

    def _subscribe_rules(self) -> None:
        before, self._rule_topics = self._rule_topics, self._rules.subscriptions()
        if new := self._rule_topics - before:
            # At QoS 1 a broker sends only a few messages at a time, and drops the newest if its queue fills.
            self._connection.subscribe(sorted(new), qos=0)
        for topic in before - self._rule_topics:
            self._connection.unsubscribe(topic)

    def _advertise_conversations(self) -> None:
        self._handler.index.refresh(self._handler.conversations)
        if update := self._handler.index.update():
            self._connection.publish(self._conversations(update))

    def _conversations(self, update: Update) -> Message:
        topic = self._topics.conversations if update.whole else self._topics.changes
        return Message(topic(self._node), update.payload, retained=True)

    def _status(self, board: BoardStatus) -> Message:
        return Message(self._topics.status(self._node), msgspec.json.encode(board), retained=True)

    def _sensors(self) -> list[Message]:
        mqtt = self._handler.config.mqtt
        return sensors(mqtt.discovery_prefix, self._topics, self._node) if mqtt.discovery else []

    def _congested(self) -> bool:
        outbox = self._connection.outbox
        if congested := outbox.size > MAX_UNSENT * (1 if outbox.stalled_for > STALLED_AFTER else _BURST):
            self._warn(
                "backlog", f"is {MAX_UNSENT >> 20} MiB behind, so requests are dropped and streams ended"
            )
        return congested

    def _warn(self, kind: str, what: str) -> None:
        self._throttle.warn(kind, f"the broker at {self._connection.broker} {what}")
