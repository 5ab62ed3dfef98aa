"""Runs the clients, the devices and the faults at once, and checks every answer."""

import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import edge
from edge.daemon.mqtt.rules import TAKEOVER
from edge.protocol.reply import reply_from
from tools.stress.chaos.cases import Case, Encoding, Generation, Rule
from tools.stress.chaos.devices import Devices
from tools.stress.chaos.fleet import Fleet

CORRECT, WRONG, LOST = "correct", "WRONG", "lost"
_EXCUSABLE = ("busy", "unavailable")  # the errors that a crowd or an outage may cause
_MOST_EXCUSED = 0.1  # of the clients' requests


class _Reading(NamedTuple):
    rule: Rule
    name: str
    payload: bytes
    spanning: bool


@dataclass
class Tally:
    """Its counts are by kind of request."""

    outcomes: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    spanning: Counter[str] = field(default_factory=Counter)  # correct, and under way when a fault came
    resumed: Counter[str] = field(default_factory=Counter)  # of those, the replies whose text had begun
    faults: int = 0
    ended: int = 0  # the clients' requests
    streaming: int = 0  # replies that have begun, and not ended
    changed: threading.Condition = field(default_factory=threading.Condition)

    @property
    def passed(self) -> bool:
        total = sum(self.outcomes.values(), Counter[str]())
        return sum(total[code] for code in _EXCUSABLE) <= _MOST_EXCUSED * self.ended and all(
            counts[CORRECT] and (+counts).keys() <= {CORRECT, LOST, *_EXCUSABLE}
            for counts in self.outcomes.values()
        )

    def add(self, kind: str, outcome: str, spanning: bool) -> None:
        self.outcomes[kind][outcome] += 1
        self.spanning[kind] += spanning and outcome == CORRECT


def storm(
    fleet: Fleet, cases: Sequence[Case], rules: Sequence[Rule], clients: int, requests: int, rounds: int
) -> Tally:
    """Each rule has a device, which sends one reading after another until the clients have finished."""
    tally, over = Tally(), threading.Event()

    def client(number: int) -> None:
        own = edge.Client(mqtt=fleet.url, name=f"client{number}")
        for index in range(number, requests, clients):
            if _ask(own, order[index % len(order)], tally) != CORRECT:
                time.sleep(1)

    def device(number: int) -> list[_Reading]:
        rule, choose = rules[number], Random(number)
        asked: list[_Reading] = []
        while not (over.is_set() and asked and devices.answers[asked[-1].name]):
            payload, faults = choose.choice(list(rule.answers)), tally.faults
            asked.append(_Reading(rule, devices.ask(number, payload), payload, tally.faults > faults))
        return asked

    def notify(_: object) -> None:
        with tally.changed:
            tally.changed.notify_all()

    order = Random(0).sample(cases, len(cases))
    faults = [fleet.restart_the_broker, fleet.kill_a_worker, fleet.kill_a_daemon] * rounds
    with closing(Devices(fleet.port)) as devices, ThreadPoolExecutor(clients + len(rules)) as pool:
        sensors = [pool.submit(device, number) for number in range(len(rules))]
        workers = [pool.submit(client, number) for number in range(clients)]
        for worker in workers:
            worker.add_done_callback(notify)
        try:
            for index, fault in enumerate(faults, 1):
                due = (requests - clients) * index // (len(faults) + 1)
                with tally.changed:
                    while not (tally.streaming and tally.ended >= due) and not all(
                        worker.done() for worker in workers
                    ):
                        tally.changed.wait()
                    tally.faults += 1
                print(f"after {tally.ended} requests: {fault.__name__.replace('_', ' ')}", file=sys.stderr)
                fault()
                # A rule may lose a reading only with the broker, or if it is too old to be taken over.
                if fault != fleet.kill_a_worker:
                    devices.give_up(time.monotonic() - TAKEOVER * (fault == fleet.kill_a_daemon))
            for worker in workers:
                worker.result()  # anything but an EdgeError fails the run
        finally:
            over.set()
        readings = [each for sensor in sensors for each in sensor.result()]
    for rule, name, payload, spanning in readings:
        answers = set(devices.answers[name])  # a board that dies as it answers may cause a second one
        tally.add(
            rule.kind, CORRECT if answers == {rule.answers[payload]} else WRONG if answers else LOST, spanning
        )
    return tally


def _ask(client: edge.Client, case: Case, tally: Tally) -> str:
    faults = tally.faults
    try:
        correct = _encode(client, case) if isinstance(case, Encoding) else _generate(client, case, tally)
        outcome = CORRECT if correct else WRONG
    except edge.EdgeError as error:
        print(f"{case.kind}: {error.code}: {error}", file=sys.stderr)
        outcome = error.code
    with tally.changed:
        tally.add(case.kind, outcome, tally.faults > faults)
        tally.ended += 1
        tally.changed.notify_all()
    return outcome


def _encode(client: edge.Client, case: Encoding) -> bool:
    if case.query is None:
        return client.embed(case.texts, model=case.model) == case.expected
    return client.rerank(case.query, case.texts, model=case.model) == case.expected


def _generate(client: edge.Client, case: Generation, tally: Tally) -> bool:
    """An error is raised only if what came before it was the start of the right reply."""
    pieces: list[edge.Piece] = []
    faults = 0
    try:
        for piece in client.stream(case.prompt, **case.options):
            if not pieces:
                with tally.changed:
                    faults = tally.faults
                    tally.streaming += 1
                    tally.changed.notify_all()
            pieces.append(piece)
    except edge.EdgeError:
        so_far = "".join(piece.text for piece in pieces)
        if case.expected.text.startswith(so_far) and not any(piece.finish_reason for piece in pieces):
            raise
        return False
    finally:
        with tally.changed:
            tally.streaming -= bool(pieces)
    once = [bool(piece.finish_reason) for piece in pieces] == [False] * (len(pieces) - 1) + [True]
    correct = once and reply_from(pieces) == case.expected
    with tally.changed:
        tally.resumed[case.kind] += correct and tally.faults > faults
    return correct
