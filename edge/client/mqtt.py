"""Asks the daemons behind a broker."""

import socket
from collections.abc import Generator
from contextlib import closing
from typing import Any

from edge.client.broker_session import BrokerSession
from edge.client.failover import FailoverRequest, Timeouts
from edge.client.wire import Notice, OnProgress, decode, encode, piece_of
from edge.protocol.cancellation import Cancellation
from edge.protocol.mqtt.broker import Broker
from edge.protocol.mqtt.packets import join_reply
from edge.protocol.mqtt.status import BoardStatus
from edge.protocol.mqtt.topics import Topics, check_name
from edge.protocol.reply import Piece


class MqttTransport:
    def __init__(
        self, broker: Broker, prefix: str, node: str | None, name: str | None, timeouts: Timeouts
    ) -> None:
        self._broker = broker
        self._topics = Topics(prefix)
        self._node = None if node is None else check_name("the node's name", node)
        self._name = None if name is None else check_name("the client's name", name)
        self._timeouts = timeouts
        self._answered = False  # after a first answer, a missing broker is an outage and not a wrong address
        broker.check_files()

    def stream(
        self, body: dict[str, Any], on_progress: OnProgress, cancel: Cancellation
    ) -> Generator[Piece, None, None]:
        with closing(self._messages(body, self._node, cancel)) as messages:
            for message in messages:
                if progress := decode(message, Notice).progress:
                    on_progress(progress.read, progress.total)
                else:
                    yield piece_of(decode(message, dict[str, Any]))

    def perform(self, body: dict[str, Any]) -> dict[str, Any]:
        if body["action"] != "list" or self._node is not None:
            return self._act(body, self._node)
        nodes: list[str | None] = [board.node for board in self.boards() if board.state == "ready"]
        lists = [self._act(body, node)["conversations"] for node in nodes or [None]]
        return {"conversations": sorted(set().union(*lists))}

    def encode(self, body: dict[str, Any]) -> dict[str, Any]:
        """The `vectors`, and the indices of the texts that were `truncated`."""
        return self._act(body, self._node)

    def boards(self) -> list[BoardStatus]:
        with closing(BrokerSession(self._broker, self._topics, self._name)) as session:
            return [board for board in session.list_boards() if self._node in (None, board.node)]

    def _act(self, body: dict[str, Any], node: str | None) -> dict[str, Any]:
        return join_reply(decode(message, dict[str, Any]) for message in self._messages(body, node))

    def _messages(
        self, body: dict[str, Any], node: str | None, cancel: Cancellation | None = None
    ) -> Generator[bytes, None, None]:
        """Conversations belong to a client's name, so for them an unnamed client uses its host's name."""
        encode(body)  # refuse what can't be sent before waiting for a broker
        lasting = "action" in body or body.get("conversation") is not None
        name = self._name or (check_name("the host's name", socket.gethostname()) if lasting else None)
        session = BrokerSession(self._broker, self._topics, name)
        if cancel:
            cancel.on_set(session.interrupt)
        with closing(FailoverRequest(session, self._topics, node, body, self._timeouts)) as request:
            for message in request.messages(patient=self._answered):
                self._answered = True
                yield message
