"""What requests and cancellations mean. It has no connection of its own."""

import itertools
import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from edge.daemon.config import Config
from edge.daemon.mqtt.asks import Envelope, is_json
from edge.daemon.mqtt.claims import Claim, Claims
from edge.daemon.mqtt.exchanges import Exchange, ExpiredError, JsonExchange, PlainExchange
from edge.daemon.mqtt.fleet import VERSION, Fleet
from edge.daemon.mqtt.repeats import Repeats, Transcript
from edge.daemon.mqtt.steering import Holdings, Steering
from edge.daemon.requests import Event, Job, Progress, Request
from edge.daemon.service.service import Service
from edge.errors import ConflictError, EdgeError
from edge.protocol.errors import TooLargeError, UnavailableError
from edge.protocol.mqtt.packets import Message
from edge.protocol.mqtt.topics import MAX_NAME, Topics
from edge.protocol.reply import Piece

log = logging.getLogger(__name__)

MAX_CORRELATION = 1024  # bytes

_EXPIRED = "the request expired before its turn came"


class _Passed(msgspec.Struct):
    """A request on its way to another board, in MessagePack. Either board may speak only MQTT 3.1.1."""

    version: int
    message: Message


@dataclass(eq=False)
class _Open:
    """A request, from its arrival to its last message."""

    client: str
    exchange: Exchange
    conversation: str | None = None  # its full name
    deadline: float = math.inf  # until it has begun
    forget: Callable[[], None] = lambda: None  # so that the same request would be computed again
    lock: threading.RLock = field(default_factory=threading.RLock)


class MqttProtocol:
    """For one thread, but it calls `publish` and `congested` from the service's too."""

    def __init__(
        self,
        service: Service,
        config: Config,
        fleet: Fleet,
        publish: Callable[[Message], None],
        congested: Callable[[], bool],
    ) -> None:
        self.config = config
        self.holdings = Holdings()
        self.claims = Claims()
        self._service = service
        self._topics = Topics(config.mqtt.prefix)
        self._fleet = fleet
        self._steering = Steering(fleet, self.holdings)
        self._publish = publish
        self._congested = congested
        # By whether they change a conversation, so that a flood of others can't push those out.
        self._repeats = {True: Repeats(), False: Repeats()}
        self._open: dict[Job, _Open] = {}
        self._numbers = itertools.count(1)

    @property
    def conversations(self) -> list[str]:
        """Those with a turn under way."""
        return [each.conversation for each in self._open.copy().values() if each.conversation]

    def receive(self, message: Message) -> None:
        topics, topic = self._topics, message.topic
        client = topic.rpartition("/")[2]
        if message.retained:
            log.warning(
                "dropped a retained message on %r, which would come back at every reconnection", topic
            )
        elif len(client) > MAX_NAME:
            log.warning("dropped a message from a client with a name of over %d characters", MAX_NAME)
        elif topic == topics.cancel(client):
            self._cancel(client, message.payload.decode("utf-8-sig", errors="replace").strip())
        elif self._congested():
            return  # even a refusal would add to what the broker is not taking
        elif topic != topics.passed(client, self._fleet.node):
            self._ask(client, message, shared=topic == topics.ask(client), passed=False)
        else:
            try:
                inner = msgspec.msgpack.decode(message.payload, type=_Passed).message
            except (msgspec.DecodeError, ValueError, RecursionError):
                log.warning("dropped a message on %r that is not from a board", topic)
            else:
                self._ask(client, inner, shared=False, passed=True)

    def expire(self) -> None:
        now = time.monotonic()
        for job, each in self._open.copy().items():
            if now >= each.deadline:
                self._hear(job, each, ExpiredError(_EXPIRED))

    def _cancel(self, client: str, identifier: str) -> None:
        for job, each in self._open.copy().items():
            own = "" if each.exchange.id is None else str(each.exchange.id).strip()
            if each.client == client and (
                own == identifier or (identifier and own.startswith(f"{identifier}/"))
            ):
                self._service.cancel(job)

    def _ask(self, client: str, message: Message, *, shared: bool, passed: bool) -> None:
        config, payload = self.config, message.payload
        transcript = Transcript(Message(self._topics.reply(client), b""), self._publish)
        exchange = (
            JsonExchange(payload, transcript, config, client, self._service.status().default.engine)
            if is_json(payload)
            else PlainExchange(payload, transcript, config, client)
        )
        asked = _Open(client, exchange)
        try:
            self._address(client, message, transcript)
            if len(payload) > config.limits.request_bytes:
                raise TooLargeError.over(config.limits.request_bytes)
            envelope = exchange.open()
            repeats, key = self._repeats[envelope.changes], Repeats.key(client, payload)
            if self._replayed(repeats.find(key), transcript, envelope):
                return
            asked.deadline = _deadline(message, envelope)
            if envelope.conversation is not None:
                # A broker that keeps a client to its topics then keeps it to its conversations.
                asked.conversation = f"{client}/{envelope.conversation}"
            request = None if envelope.action is not None else exchange.parse()

            holder = self.claims.holder(key, self._fleet.peers) if shared else None
            if node := holder or self._route(asked, request, payload, shared=shared, passed=passed):
                passing = msgspec.msgpack.encode(_Passed(VERSION, message))
                self._publish(Message(self._topics.passed(client, node), passing))
                return
            if exchange.id is not None and (request or envelope.changes):
                self._remember(asked, repeats, key)
            if request:
                self._submit(asked, request)
            elif isinstance(exchange, JsonExchange):
                exchange.acted(self._perform(client, envelope, exchange.action()))
        except EdgeError as error:
            asked.forget()
            exchange.tell(error)

    def _address(self, client: str, message: Message, transcript: Transcript) -> None:
        """A refusal goes to the usual reply topic."""
        if len(message.correlation or b"") > MAX_CORRELATION:
            raise TooLargeError(f"the correlation data is larger than the limit of {MAX_CORRELATION} bytes")
        transcript.address = replace(transcript.address, correlation=message.correlation)
        if (topic := message.response_topic) is not None:
            self._topics.check_response(topic, client, self.config.mqtt.response_prefixes)
            transcript.address = replace(transcript.address, topic=topic)

    def _replayed(self, earlier: Transcript | None, transcript: Transcript, envelope: Envelope) -> bool:
        if earlier is None:
            return False
        if earlier.replay(transcript.address):
            return True
        if envelope.changes:
            raise ConflictError("this request has been taken once already, and its reply is no longer kept")
        return False

    def _remember(self, asked: _Open, repeats: Repeats, key: bytes) -> None:
        """The other boards hear of it before the client hears the reply, and so before any repeat."""
        fleet, transcript = self._fleet, asked.exchange.transcript

        def claim(held: bool) -> None:
            if fleet.peers:
                payload = msgspec.json.encode(Claim(started=fleet.started, key=key, held=held))
                self._publish(Message(self._topics.claims(fleet.node), payload))

        def forget() -> None:
            repeats.forget(key, transcript)
            claim(held=False)

        repeats.remember(key, transcript)
        claim(held=True)
        asked.forget = forget

    def _route(
        self, asked: _Open, request: Request | None, payload: bytes, *, shared: bool, passed: bool
    ) -> str | None:
        status = self._service.status()
        if asked.conversation is None:
            return self._steering.for_request(request, payload, status) if request and shared else None
        model = request.model if request else None
        node = self._steering.for_conversation(asked.conversation, model, status, shared=shared)
        if node and passed:
            raise UnavailableError(f"the conversation has moved to the board {node}; ask again")
        return node

    def _perform(self, client: str, envelope: Envelope, fields: dict[str, Any]) -> dict[str, Any]:
        if envelope.action == "fork" and (nodes := self.holdings.others_with(f"{client}/{envelope.to}")):
            raise ConflictError(f"there already is a conversation {envelope.to!r}, on the board {nodes[0]}")
        result = self._service.perform(fields, f"mqtt/{client}", f"{client}/")
        self.holdings.touch()
        return result

    def _submit(self, asked: _Open, request: Request) -> None:
        if asked.conversation is not None:
            request.options["conversation"] = asked.conversation
        if asked.deadline < math.inf:  # the first report tells that it has begun
            request = replace(request, progress=True)
        taker = {"node": self._fleet.node, "started": self._fleet.started, "job": next(self._numbers)}

        def accept() -> None:
            with asked.lock:
                asked.exchange.accepted(taker)

        def listen(event: Event) -> None:
            accept()  # an event may come before `submit` returns
            self._hear(job, asked, event)

        job = Job(request, listen, f"mqtt/{asked.client}")
        self._open[job] = asked
        try:
            self._service.submit(job)
        except EdgeError:
            del self._open[job]
            raise
        accept()

    def _hear(self, job: Job, asked: _Open, event: Event) -> None:
        exchange = asked.exchange
        with asked.lock:
            if exchange.done or (isinstance(event, ExpiredError) and asked.deadline == math.inf):
                return
            if isinstance(event, Progress) and time.monotonic() >= asked.deadline:
                event = ExpiredError(_EXPIRED)
            asked.deadline = math.inf
            ending = event.finish_reason if isinstance(event, Piece) else None
            if isinstance(event, EdgeError) or ending == "cancelled":
                asked.forget()  # it changed nothing, and may be sent again
            elif not ending and (job.request.stream or job.request.progress) and self._congested():
                event = UnavailableError("the broker did not take the reply as fast as it was made")
                if not asked.conversation:  # a turn may yet be saved before it stops
                    asked.forget()
            exchange.tell(event, job.pinned)
            if not exchange.done:
                return
            if asked.conversation:
                self.holdings.touch()
            del self._open[job]
        self._service.cancel(job)  # a reply that was cut short is still running


def _deadline(message: Message, envelope: Envelope) -> float:
    until = None if envelope.expires_at is None else envelope.expires_at - time.time()
    given = [each for each in (message.expires_in, envelope.expires_in, until) if each is not None]
    if (seconds := min(given, default=math.inf)) <= 0:
        raise ExpiredError(_EXPIRED)
    return time.monotonic() + seconds
