"""A board's rules, and which board of a fleet runs each. It does no I/O itself.

Every board that has a rule subscribes to its topic, but only its leader answers. A shared subscription would
deal one device's readings to several boards, and an old reading's answer could then come last. The leader
tells the others what it has answered, so they hold just what it hasn't, and take that over if it goes.
"""

import logging
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec

from edge.daemon.config import Config
from edge.daemon.mqtt.membership import Membership
from edge.daemon.mqtt.routing import rendezvous
from edge.daemon.mqtt.rule_runner import RuleRunner
from edge.daemon.service.service import Service
from edge.protocol.mqtt import filters
from edge.protocol.mqtt.packets import Message
from edge.protocol.mqtt.rules import RuleKey, looping
from edge.protocol.mqtt.status import VERSION
from edge.protocol.mqtt.topics import Topics

log = logging.getLogger(__name__)

SETTLE = 1.0  # seconds after connecting, for a leader to make itself known
TAKEOVER = 60.0  # seconds for which a board holds a message that it isn't the one to answer


class _Answered(msgspec.Struct, kw_only=True):
    version: int = VERSION
    rule: RuleKey
    topic: str
    digest: bytes


class Rules:
    """`reload` and `close` may be called from any thread, and the rest only from the connection's."""

    def __init__(
        self,
        service: Service,
        config: Config,
        membership: Membership,
        publish: Callable[[Message], None],
        wake: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._service, self._membership = service, membership
        self._publish, self._wake, self._clock = publish, wake, clock
        self._topics = Topics(config.mqtt.prefix)
        self._runners: dict[RuleKey, RuleRunner] = {}
        self._refused: set[str] = set()  # filters that the broker doesn't allow this board
        self._settled_at = math.inf
        self._known: set[RuleKey] = set()  # the fleet's rules, when `_looping` was worked out
        self._looping: list[RuleKey] = []
        self._lock = threading.Lock()
        self.reload(config)

    def reload(self, config: Config) -> None:
        with self._lock:
            self._limits, before, self._runners = config.limits, self._runners, {}
            for name, rule in config.mqtt.rules.items():
                runner = before.pop(rule.key(name), None) or RuleRunner(name, rule, self._service, self._wake)
                runner.change(rule, config.limits)
                self._runners[runner.key] = runner
            for runner in before.values():
                runner.interrupt()

    def subscriptions(self) -> set[str]:
        with self._lock:
            return {key.topic for key in self._runners} | (
                {self._topics.answered("+")} if self._runners else set()
            )

    def connected(self) -> None:
        """Another board may have taken over meanwhile, so an answer from before isn't sent."""
        with self._lock:
            self._refused.clear()
            self._settled_at = self._clock() + SETTLE
            for runner in self._runners.values():
                runner.interrupt()

    def refused(self, topic: str) -> None:
        self._refused.add(topic)

    def receive(self, message: Message) -> None:
        if message.retained:  # it is old, and would come back at every reconnection
            return
        now = self._clock()
        expires = math.inf if message.expires_in is None else now + message.expires_in
        with self._lock:
            for key, runner in self._runners.items():
                if filters.match(key.topic, message.topic) is not None:
                    runner.receive(message.topic, message.payload, self._limits, now, expires)

    def receive_answered(self, payload: bytes) -> None:
        with self._lock, suppress(msgspec.DecodeError, ValueError, RecursionError):
            answered = msgspec.json.decode(payload, type=_Answered)
            if runner := self._runners.get(answered.rule):
                runner.backlog.answered(answered.topic, answered.digest, self._clock())

    def step(self, *, ready: bool, congested: bool) -> None:
        """Publish what is answered, start what is next, and give the membership the rules to advertise."""
        with self._lock:
            now, membership = self._clock(), self._membership
            offered = [key for key in self._runners if key.topic not in self._refused]
            self._find_loops(offered)
            leads = []
            for key, runner in self._runners.items():
                self._finish(runner)
                # A draining board keeps a rule until its last answer is out.
                able = key in offered and key not in self._looping and (ready or runner.busy)
                if able and now >= self._settled_at and self._leader(key) == membership.node:
                    leads.append(key)
                    if not congested:
                        runner.start(now)
                else:
                    runner.interrupt()
                    runner.backlog.drop_before(now - TAKEOVER)
            membership.rules, membership.leads = offered, leads

    def close(self) -> None:
        with self._lock:
            for runner in self._runners.values():
                self._finish(runner)
            self._runners = {}

    def _finish(self, runner: RuleRunner) -> None:
        reading, membership = runner.finish(self._clock(), self._publish), self._membership
        if reading and any(runner.key in peer.rules for peer in list(membership.peers.values())):
            answered = _Answered(rule=runner.key, topic=reading.topic, digest=reading.digest)
            self._publish(Message(self._topics.answered(membership.node), msgspec.json.encode(answered)))

    def _leader(self, key: RuleKey) -> str:
        """A leader stays one when other boards join. Between none or two, all boards choose alike."""
        membership, peers = self._membership, self._membership.peers.values()
        leaders = [peer.node for peer in peers if key in peer.leads]
        leaders += [membership.node] * (key in membership.leads)
        able = [peer.node for peer in peers if key in peer.rules and peer.state == "ready"]
        return rendezvous(leaders or [membership.node, *able], key.name.encode())

    def _find_loops(self, own: list[RuleKey]) -> None:
        """The config has none, but its rules may form one with another board's."""
        known = {*own, *(key for peer in self._membership.peers.values() for key in peer.rules)}
        if known != self._known:
            before, self._known, self._looping = self._looping, known, looping(known)
            if any(key in own and key not in before for key in self._looping):
                names = ", ".join(sorted(key.name for key in self._looping))
                log.error("the fleet's rules %s would trigger each other, so they are stopped", names)
