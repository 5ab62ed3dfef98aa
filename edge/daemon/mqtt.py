"""The daemon's connection to a broker, kept up by paho's thread."""

import hashlib
import logging
import threading
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

from edge.daemon.broker import KEEPALIVE, QOS, Broker
from edge.daemon.config import Config
from edge.daemon.mqtt_protocol import MqttProtocol
from edge.daemon.service import Service
from edge.daemon.topics import Topics

log = logging.getLogger(__name__)

_MAX_UNSENT = 4096  # messages kept while the broker is slow or away
_PATIENCE = 5.0  # seconds to wait for the broker when starting and stopping
_MAX_RECONNECT_DELAY = 30


class MqttLink:
    def __init__(self, service: Service, whole: Config, socket: Path) -> None:
        config, request_bytes = whole.mqtt, whole.limits.request_bytes
        assert config.url is not None
        self._broker = Broker.parse(config.url)
        self._topics = Topics(config.prefix)
        self._node = config.node
        self._protocol = MqttProtocol(service, config, request_bytes, self._publish)
        self._settled = threading.Event()  # the first attempt to connect has had its outcome
        self._trouble = ""  # the last one logged, so that retries don't repeat it

        # The same id after a restart, so that the broker drops the dead session at once. That would
        # otherwise swallow shared requests, and its will would later mark the new daemon offline.
        identity = repr((uuid.getnode(), socket.absolute(), config.prefix, config.node))
        client = self._client = self._broker.client(
            "edge" + hashlib.sha256(identity.encode()).hexdigest()[:19]
        )
        client.will_set(self._topics.status(self._node), self._protocol.status("offline"), QOS, retain=True)
        client.max_queued_messages_set(_MAX_UNSENT)
        client.reconnect_delay_set(1, _MAX_RECONNECT_DELAY)
        client.on_connect = self._on_connect
        client.on_connect_fail = lambda *_: self._report("can't be reached")
        client.on_disconnect = self._on_disconnect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message

    def start(self) -> None:
        """Return once subscribed, or once the first attempt has failed. Attempts go on either way."""
        self._client.connect_async(self._broker.host, self._broker.port, KEEPALIVE)
        self._client.loop_start()
        self._settled.wait(_PATIENCE)

    def reload(self, config: Config) -> None:
        """The link keeps the settings that it started with."""

    def drain(self) -> None:
        """The service refuses new requests itself."""

    def close(self) -> None:
        # A clean disconnection discards the will, so the status is set here. It follows the last replies.
        if self._client.is_connected():
            with suppress(RuntimeError, ValueError):  # the link has just broken, so the will does it
                self._announce("offline").wait_for_publish(_PATIENCE)
        self._client.disconnect()
        self._client.loop_stop()

    def _announce(self, state: str) -> Any:
        return self._client.publish(
            self._topics.status(self._node), self._protocol.status(state), QOS, retain=True
        )

    def _publish(self, topic: str, payload: bytes) -> None:
        if self._client.publish(topic, payload, QOS).rc == MQTTErrorCode.MQTT_ERR_QUEUE_SIZE:
            self._report(f"has not taken the last {_MAX_UNSENT} messages, so replies are being dropped")

    def _report(self, trouble: str) -> None:
        if trouble != self._trouble:
            log.warning("the broker at %s %s", self._broker, trouble)
        self._trouble = trouble
        self._settled.set()

    def _on_connect(self, client: Client, userdata: Any, flags: Any, reason: ReasonCode, _: Any) -> None:
        if reason.is_failure:
            self._report(f"refused the connection: {reason}")
        else:
            client.subscribe([(topic, QOS) for topic in self._topics.subscriptions(self._node)])

    def _on_disconnect(self, client: Client, userdata: Any, flags: Any, reason: ReasonCode, _: Any) -> None:
        if reason.is_failure and not self._trouble:
            self._report("was lost; reconnecting")

    def _on_subscribe(
        self, client: Client, userdata: Any, mid: int, reasons: list[ReasonCode], _: Any
    ) -> None:
        for topic, reason in zip(self._topics.subscriptions(self._node), reasons, strict=False):
            if reason.is_failure:
                log.error("the broker at %s refused the subscription to %s", self._broker, topic)
        self._announce("ready")
        log.info(
            "connected to %s as node %s; ask on %s", self._broker, self._node, self._topics.ask("<client>")
        )
        self._trouble = ""
        self._settled.set()

    def _on_message(self, client: Client, userdata: Any, message: MQTTMessage) -> None:
        try:
            self._protocol.receive(message.topic, bytes(message.payload), retained=message.retain)
        except Exception:  # anything that left this callback would end paho's thread
            log.exception("an MQTT message could not be handled")
