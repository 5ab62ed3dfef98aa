"""What the messages on each MQTT topic mean. It has no connection of its own."""

import codecs
import logging
from collections.abc import Callable
from typing import Any

import msgspec

from edge.daemon.bodies import decode
from edge.daemon.errors import TooLargeError
from edge.daemon.exchanges import Exchange, JsonExchange, PlainExchange
from edge.daemon.mqtt_config import Mqtt
from edge.daemon.repeats import Repeats
from edge.daemon.requests import Event, Job, Request
from edge.daemon.service import Service
from edge.daemon.topics import MAX_NAME, Topics
from edge.errors import EdgeError
from edge.generation.reply import Piece

log = logging.getLogger(__name__)


class MqttProtocol:
    """Takes the messages of a daemon's subscriptions, and calls `publish(topic, payload)` from any thread."""

    def __init__(
        self, service: Service, config: Mqtt, request_bytes: int, publish: Callable[[str, bytes], None]
    ) -> None:
        self._service = service
        self._config = config
        self._topics = Topics(config.prefix)
        self._request_bytes = request_bytes
        self._publish = publish
        self._repeats = Repeats()
        self._open: dict[Job, tuple[str, str]] = {}  # the client, and the id as a cancel message spells it

    def status(self, state: str) -> bytes:
        model = self._service.status().default
        about = {"model": model.name, "fingerprint": model.fingerprint, "context": model.context}
        return msgspec.json.encode(
            {"state": state, "node": self._config.node, "engine": model.engine} | about
        )

    def receive(self, topic: str, payload: bytes, *, retained: bool) -> None:
        client = topic.rpartition("/")[2]
        if retained:
            log.warning(
                "dropped a retained message on %r, which would come back at every reconnection", topic
            )
        elif len(client) > MAX_NAME:
            log.warning("dropped a message from a client with a name of over %d characters", MAX_NAME)
        elif topic == self._topics.cancel(client):
            self._cancel(client, payload.decode("utf-8-sig", errors="replace").strip())
        else:
            self._ask(client, payload)

    def _cancel(self, client: str, identifier: str) -> None:
        for job, key in self._open.copy().items():
            if key == (client, identifier):
                self._service.cancel(job)

    def _ask(self, client: str, payload: bytes) -> None:
        topic = self._topics.reply(client)
        if (earlier := self._repeats.replies(client, payload)) is not None:
            for message in earlier:
                self._publish(topic, message)
            return
        sent: list[bytes] = []

        def send(message: bytes) -> None:
            sent.append(message)
            self._publish(topic, message)

        is_json = payload.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
        exchange = (
            JsonExchange(send, self._config.node, self._service.status().default.engine or "")
            if is_json
            else PlainExchange(send, self._config, client)
        )

        def tell(event: Event) -> None:
            if isinstance(event, EdgeError) or (
                isinstance(event, Piece) and event.finish_reason == "cancelled"
            ):
                self._repeats.forget(client, payload)  # it changed nothing, and may be sent again
            exchange.tell(event)

        scope = f"{client}/"  # a broker that keeps a client to its topics then keeps it to its conversations
        try:
            exchange.identify(payload)
            if len(payload) > self._request_bytes:
                raise TooLargeError.over(self._request_bytes)
            if isinstance(exchange, JsonExchange):
                if exchange.changes and exchange.id is not None:
                    self._repeats.remember(client, payload, sent)
                if exchange.is_action:
                    exchange.acted(self._service.perform(decode(payload, dict[str, Any]), scope))
                    return
            request = exchange.parse(payload)
            if "conversation" in request.options:
                request.options["conversation"] = scope + request.options["conversation"]
            self._submit(client, exchange, request, tell)
        except EdgeError as error:
            tell(error)

    def _submit(
        self, client: str, exchange: Exchange, request: Request, tell: Callable[[Event], None]
    ) -> None:
        def listen(event: Event) -> None:
            if exchange.done:
                return
            tell(event)
            if exchange.done:
                del self._open[job]
                self._service.cancel(job)  # a reply that met its byte limit is still running

        job = Job(request, listen, f"mqtt/{client}")
        self._open[job] = (client, "" if exchange.id is None else str(exchange.id).strip())
        try:
            self._service.submit(job)
        except EdgeError:
            del self._open[job]
            raise
