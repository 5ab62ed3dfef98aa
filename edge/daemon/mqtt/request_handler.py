"""Deduplicates, routes and submits MQTT requests, and handles cancellations. It does no I/O itself."""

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
from edge.daemon.mqtt.conversation_index import ConversationIndex
from edge.daemon.mqtt.dedup import Claim, Claims, ReplyCache, Transcript
from edge.daemon.mqtt.membership import Membership
from edge.daemon.mqtt.parsing import Envelope, is_json
from edge.daemon.mqtt.responders import ExpiredError, JsonResponder, PlainResponder, Responder
from edge.daemon.mqtt.routing import Router
from edge.daemon.requests import Event, Job, Progress, Request
from edge.daemon.service.service import Service
from edge.errors import ConflictError, EdgeError
from edge.protocol.errors import TooLargeError, UnavailableError
from edge.protocol.mqtt.packets import Message
from edge.protocol.mqtt.status import VERSION
from edge.protocol.mqtt.topics import MAX_NAME, Topics
from edge.protocol.reply import Piece

log = logging.getLogger(__name__)

MAX_CORRELATION = 1024  # bytes

_EXPIRED = "the request expired before its turn came"


class _Forwarded(msgspec.Struct):
    """A request forwarded to another board, in MessagePack.

    The MQTT 5 properties travel inside the payload, since either board may speak only MQTT 3.1.1.
    """

    version: int
    message: Message


@dataclass(eq=False)
class _ActiveRequest:
    """A request, from its arrival to its last message."""

    client: str
    responder: Responder
    conversation: str | None = None  # with the client's name in front
    deadline: float = math.inf  # when it expires if it has not started
    forget: Callable[[], None] = lambda: None  # removes it from the reply cache, so that a retry runs again
    lock: threading.RLock = field(default_factory=threading.RLock)


class RequestHandler:
    """Call it from one thread. It calls `publish` and `congested` from the service's thread too."""

    def __init__(
        self,
        service: Service,
        config: Config,
        membership: Membership,
        publish: Callable[[Message], None],
        congested: Callable[[], bool],
    ) -> None:
        self.config = config
        self.index = ConversationIndex()
        self.claims = Claims()
        self.broker_limit: int | None = None  # of a packet's bytes
        self._service = service
        self._topics = Topics(config.mqtt.prefix)
        self._membership = membership
        self._router = Router(membership, self.index)
        self._publish = publish
        self._congested = congested
        # Requests that change a conversation have their own cache, so that others can't evict them.
        self._caches = {True: ReplyCache(), False: ReplyCache()}
        self._active: dict[Job, _ActiveRequest] = {}
        self._numbers = itertools.count(1)

    @property
    def conversations(self) -> list[str]:
        """The conversations that have a turn in progress."""
        return [each.conversation for each in self._active.copy().values() if each.conversation]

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
            return  # drop it: even a refusal would add to the broker's backlog
        elif topic != topics.passed(client, self._membership.node):
            self._handle_request(client, message, shared=topic == topics.ask(client), passed=False)
        else:
            try:
                inner = msgspec.msgpack.decode(message.payload, type=_Forwarded).message
            except (msgspec.DecodeError, ValueError, RecursionError):
                log.warning("dropped a message on %r that is not from a board", topic)
            else:
                self._handle_request(client, inner, shared=False, passed=True)

    def expire(self) -> None:
        now = time.monotonic()
        for job, each in self._active.copy().items():
            if now >= each.deadline:
                self._on_event(job, each, ExpiredError(_EXPIRED))

    def _cancel(self, client: str, identifier: str) -> None:
        for job, each in self._active.copy().items():
            own = "" if each.responder.id is None else str(each.responder.id).strip()
            if each.client == client and (
                own == identifier or (identifier and own.startswith(f"{identifier}/"))
            ):
                self._service.cancel(job)

    def _handle_request(self, client: str, message: Message, *, shared: bool, passed: bool) -> None:
        config, payload = self.config, message.payload
        transcript = Transcript(Message(self._topics.reply(client), b""), self._publish)
        responder: Responder
        if is_json(payload) and config.mqtt.plain_text_for(client).payload != "text":
            engine = self._service.status().default.engine
            responder = JsonResponder(payload, transcript, config, client, engine, self.broker_limit)
        else:
            responder = PlainResponder(payload, transcript, config, client)
        active = _ActiveRequest(client, responder)
        try:
            self._address(client, message, transcript)
            envelope = responder.open()
            cache, key = self._caches[envelope.changes], ReplyCache.key(client, payload)
            if self._replayed(cache.find(key), transcript, envelope):
                return
            active.deadline = _deadline(message, envelope)
            if envelope.conversation is not None:
                # With the client's name in front, a broker's ACL on topics also protects conversations.
                active.conversation = f"{client}/{envelope.conversation}"
            request = None if envelope.action is not None else responder.parse()

            holder = self.claims.holder(key, self._membership.peers) if shared else None
            if node := holder or self._route(active, request, payload, shared=shared, passed=passed):
                forwarded = msgspec.msgpack.encode(_Forwarded(VERSION, message))
                error = transcript.message(responder.too_large("hand-over", len(forwarded)))
                self._publish(Message(self._topics.passed(client, node), forwarded, substitute=error))
                return
            if responder.id is not None and (request or envelope.changes):
                self._remember(active, cache, key)
            if request:
                self._submit(active, request)
            elif isinstance(responder, JsonResponder):
                responder.acted(self._perform(client, envelope, responder.action()))
        except EdgeError as error:
            active.forget()
            responder.respond(error)

    def _address(self, client: str, message: Message, transcript: Transcript) -> None:
        """Apply MQTT 5's correlation data and response topic. A refusal goes to the usual reply topic."""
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

    def _remember(self, active: _ActiveRequest, cache: ReplyCache, key: bytes) -> None:
        """Cache the reply and claim it. The claim goes out first, so peers see it before any retry."""
        membership, transcript = self._membership, active.responder.transcript

        def claim(held: bool) -> None:
            if membership.peers:
                payload = msgspec.json.encode(Claim(started=membership.started, key=key, held=held))
                self._publish(Message(self._topics.claims(membership.node), payload))

        def forget() -> None:
            cache.forget(key, transcript)
            claim(held=False)

        cache.remember(key, transcript)
        claim(held=True)
        active.forget = forget

    def _route(
        self, active: _ActiveRequest, request: Request | None, payload: bytes, *, shared: bool, passed: bool
    ) -> str | None:
        status = self._service.status()
        if active.conversation is None:
            return self._router.for_request(request, payload, status) if request and shared else None
        node = self._router.for_conversation(active.conversation, request, status, shared=shared)
        if node and passed:
            raise UnavailableError(f"the conversation has moved to the board {node}; ask again")
        return node

    def _perform(self, client: str, envelope: Envelope, fields: dict[str, Any]) -> dict[str, Any]:
        if envelope.action == "fork" and (nodes := self.index.others_with(f"{client}/{envelope.to}")):
            raise ConflictError(f"there already is a conversation {envelope.to!r}, on the board {nodes[0]}")
        result = self._service.perform(fields, f"mqtt/{client}", f"{client}/")
        self.index.invalidate()
        return result

    def _submit(self, active: _ActiveRequest, request: Request) -> None:
        if active.conversation is not None:
            request.options["conversation"] = active.conversation
        if active.deadline < math.inf:  # the first progress event shows that the job has started
            request = replace(request, progress=True)
        membership = self._membership
        acceptance = {"node": membership.node, "started": membership.started, "job": next(self._numbers)}

        def accept() -> None:
            with active.lock:
                active.responder.accepted(acceptance)

        def listen(event: Event) -> None:
            accept()  # an event may come before `submit` returns
            self._on_event(job, active, event)

        job = Job(request, listen, f"mqtt/{active.client}")
        self._active[job] = active
        try:
            self._service.submit(job)
        except EdgeError:
            del self._active[job]
            raise
        accept()

    def _on_event(self, job: Job, active: _ActiveRequest, event: Event) -> None:
        responder = active.responder
        with active.lock:
            if responder.done or (isinstance(event, ExpiredError) and active.deadline == math.inf):
                return
            if isinstance(event, Progress) and time.monotonic() >= active.deadline:
                event = ExpiredError(_EXPIRED)
            active.deadline = math.inf
            ending = event.finish_reason if isinstance(event, Piece) else None
            if isinstance(event, EdgeError) or ending == "cancelled":
                active.forget()  # it changed nothing, and may be sent again
            elif not ending and (job.request.stream or job.request.progress) and self._congested():
                event = UnavailableError("the broker did not take the reply as fast as it was made")
                # A conversation's turn may still be saved, so it must not run again.
                if not active.conversation:
                    active.forget()
            responder.respond(event, job.pinned)
            if not responder.done:
                return
            if active.conversation:
                self.index.invalidate()
            del self._active[job]
        self._service.cancel(job)  # a reply that was cut short is still running


def _deadline(message: Message, envelope: Envelope) -> float:
    until = None if envelope.expires_at is None else envelope.expires_at - time.time()
    given = [each for each in (message.expires_in, envelope.expires_in, until) if each is not None]
    if (seconds := min(given, default=math.inf)) <= 0:
        raise ExpiredError(_EXPIRED)
    return time.monotonic() + seconds
