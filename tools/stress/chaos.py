"""Many clients ask a fleet of three, while a worker and a daemon are killed and the broker is restarted.

python -m tools.stress.chaos [--clients 200] [--requests 2000]
"""

import argparse
import os
import random
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import edge
from edge.bench.prompts import PROSE
from edge.cli.main import guarded
from edge.protocol.reply import reply_from
from edge.util.table import table
from tools.fixtures.temp_daemon import SMALL_MODEL, TempDaemon, temp_broker, temp_daemon

NODES = ("a", "b", "c")
CORRECT, WRONG = "complete and correct", "WRONG"


class Case(NamedTuple):
    prompt: str
    options: dict[str, Any]
    expected: edge.Reply


@dataclass
class Tally:
    outcomes: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    # For each fault, the replies that had begun before it and ended after it, complete and correct.
    spanning: Counter[str] = field(default_factory=Counter)
    streaming: int = 0  # replies that have begun, and not ended
    changed: threading.Condition = field(default_factory=threading.Condition)

    @property
    def passed(self) -> bool:
        return not self.outcomes[WRONG]


def cases_of(model: edge.Model, count: int, tokens: int) -> list[Case]:
    """The replies are sampled, so one that is continued wrongly, or sent to the wrong client, differs."""
    cases = []
    for seed in range(count):
        prompt = PROSE[seed % len(PROSE)]
        options: dict[str, Any] = {"max_tokens": tokens, "temperature": 0.9, "seed": seed, "ignore_eos": True}
        # Text that might begin a stop string is held back, which puts tokens and text out of step.
        if seed % 3 == 0:
            options["stop"] = " the end of it all"
        cases.append(Case(prompt, options, model.generate(prompt, **options)))
    return cases


def ask(client: edge.Client, case: Case, tally: Tally) -> str:
    pieces: list[edge.Piece] = []
    first_fault = 0
    try:
        for piece in client.stream(case.prompt, **case.options):
            if not pieces:
                with tally.changed:
                    first_fault = len(tally.faults)
                    tally.streaming += 1
                    tally.changed.notify_all()
            pieces.append(piece)
        once = [bool(piece.finish_reason) for piece in pieces] == [False] * (len(pieces) - 1) + [True]
        outcome = CORRECT if once and reply_from(pieces) == case.expected else WRONG
    except edge.EdgeError as error:
        so_far = "".join(piece.text for piece in pieces)
        is_prefix = case.expected.text.startswith(so_far) and not any(piece.finish_reason for piece in pieces)
        outcome = f"error: {error.code}" if is_prefix else WRONG
        print(f"{error.code}: {error}", file=sys.stderr)
    with tally.changed:
        tally.outcomes[outcome] += 1
        tally.streaming -= bool(pieces)
        if outcome == CORRECT:
            tally.spanning.update(tally.faults[first_fault:])
        tally.changed.notify_all()
    return outcome


class Fleet:
    def __init__(self, stack: ExitStack, model: str, queue: int) -> None:
        self._stack = stack
        self._broker = stack.enter_context(ExitStack())
        self._port = self._broker.enter_context(temp_broker())
        self.url = f"mqtt://127.0.0.1:{self._port}"
        load = {"threads": 1, "context": 256, "disk_cache_mb": 0}
        self._config = {"model": model, "load": load, "limits": {"queue": queue, "drain_seconds": 0}}
        self._daemons = {node: self._start(node) for node in NODES}

    def kill_a_worker(self) -> None:
        os.kill(self._daemons[self._busiest()].get("/status")["worker"], signal.SIGKILL)

    def kill_a_daemon(self) -> None:
        """It is started again, as systemd would."""
        node = self._busiest()
        self._daemons[node].process.kill()
        self._daemons[node].process.wait()
        self._daemons[node] = self._start(node)

    def restart_the_broker(self) -> None:
        self._broker.close()
        time.sleep(0.5)
        self._broker.enter_context(temp_broker(self._port))

    def _busiest(self) -> str:
        return max(NODES, key=lambda node: self._daemons[node].get("/status")["running"])

    def _start(self, node: str) -> TempDaemon:
        return self._stack.enter_context(
            temp_daemon(self._config | {"mqtt": {"url": self.url, "node": node}})
        )


@contextmanager
def fleet_of(model: str, clients: int) -> Iterator[Fleet]:
    with ExitStack() as stack:
        yield Fleet(stack, model, queue=clients // 2)  # two boards have room for all, if only just


def storm(fleet: Fleet, cases: list[Case], clients: int, requests: int) -> Tally:
    tally = Tally()
    faults: list[Callable[[], None]] = [fleet.kill_a_worker, fleet.kill_a_daemon, fleet.restart_the_broker]

    def work(number: int) -> None:
        client, choose = edge.Client(mqtt=fleet.url, name=f"client{number}"), random.Random(number)
        for _ in range(number, requests, clients):
            if ask(client, choose.choice(cases), tally) != CORRECT:
                time.sleep(1)

    with ThreadPoolExecutor(clients) as pool:
        workers = [pool.submit(work, number) for number in range(clients)]
        for worker in workers:
            worker.add_done_callback(lambda _: _notify(tally))
        for index, fault in enumerate(faults, 1):
            due = requests * index // (len(faults) + 2)
            with tally.changed:
                while not (tally.streaming and tally.outcomes.total() >= due) and not all(
                    worker.done() for worker in workers
                ):
                    tally.changed.wait()
                tally.faults.append(fault.__name__.replace("_", " "))
            print(f"after {tally.outcomes.total()} requests: {tally.faults[-1]}", file=sys.stderr)
            fault()
        for worker in workers:
            worker.result()  # anything but an EdgeError fails the run
    return tally


def _notify(tally: Tally) -> None:
    with tally.changed:
        tally.changed.notify_all()


def run(args: argparse.Namespace) -> int:
    with edge.load(args.model, context=256) as model:
        cases = cases_of(model, args.cases, args.tokens)
    with fleet_of(args.model, args.clients) as fleet:
        tally = storm(fleet, cases, args.clients, args.requests)
    rows = [[outcome, str(count)] for outcome, count in tally.outcomes.most_common()]
    rows += [
        [f"of the correct, under way across: {fault}", str(tally.spanning[fault])] for fault in tally.faults
    ]
    print(f"{args.clients} clients, {args.requests} requests.\n\n{table(['outcome', 'requests'], rows)}")
    return 0 if tally.passed and tally.outcomes.total() == args.requests and tally.outcomes[CORRECT] else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default=SMALL_MODEL)
    add("--clients", type=int, default=200)
    add("--requests", type=int, default=2000)
    add("--cases", type=int, default=100, help="different requests, each first answered in this process")
    add("--tokens", type=int, default=16, help="in each reply")
    sys.exit(guarded(lambda: run(parser.parse_args())))
