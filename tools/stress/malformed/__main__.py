"""Send corrupted requests until COUNT of them have been refused, over HTTP, over MQTT and to rules.

They ask for text, about images and for embeddings, of a real model and of small random ones.

It fails at a crash, a hang, a restart of the worker, an `internal` error or a traceback or a library's
warning in the log, and if a valid request gets another answer afterwards than before.
"""

import argparse
import os
import queue
import re
import sys
import time
from collections import Counter
from contextlib import closing
from http.client import HTTPException
from random import Random

import edge
from edge.store.prepare import prepare
from tools.fixtures.temp_daemon import SMALL_MODEL, TempDaemon, temp_broker, temp_daemon
from tools.stress import lineup, small_models
from tools.stress.malformed.senders import ANSWERED, IGNORED, NODE, RULES, Http, Mqtt, Rules

Sender = Http | Mqtt | Rules
_SHARES = (9, 8, 3)  # of the requests, for each of those


def run(count: int, seed: int, model: str) -> list[str]:
    """Prints the outcomes, and returns the faults."""
    prepare(model, None)
    small_models.make()
    os.environ["HF_HUB_OFFLINE"] = "1"  # or token ids in a request for embeddings would start a download
    plain = {"model": "smolvlm", "max_tokens": 1}
    with temp_broker() as broker:
        config = {
            "model": model,
            "models": lineup.MODELS,
            "load": {"context": 256, "threads": 1},  # a request that has lost its `max_tokens` soon ends
            "limits": {"burst": 10**9},  # or the rate limit would refuse requests before they are parsed
            "mqtt": {"url": f"mqtt://127.0.0.1:{broker}", "node": NODE, "rules": RULES, "plain_text": plain},
        }
        with temp_daemon(config) as daemon, closing(Mqtt(broker)) as mqtt, closing(Rules(broker)) as rules:
            client = edge.Client(daemon.socket)
            before = client.generate("Once upon a time", max_tokens=8)
            senders: list[Sender] = [Http(daemon.socket, daemon.port), mqtt, rules]
            faults = _check_valid_requests(senders) or _send_all(count, seed, daemon, senders)
            if client.generate("Once upon a time", max_tokens=8) != before:
                faults.append("a sound request got another answer afterwards")
            status, log = daemon.get("/status"), daemon.log.read_text()
    if restarts := status["counters"]["worker_restarts"]:
        faults.append(f"the worker restarted {restarts} times")
    if found := re.search(r"Traceback|.*\wWarning: ", log):
        faults.append(f"the log has Python's own output:\n{log[found.start() :][:8000]}")
    return faults


def _check_valid_requests(senders: list[Sender]) -> list[str]:
    """The uncorrupted bodies must be accepted, or their corruptions would all fail the same early check."""
    return [
        f"a sound request got {outcome}: {case.data[:700]!r}"
        for sender in senders
        for case in sender.valid()
        if (outcome := sender.send(case)) not in (ANSWERED, "not_found", "wrong_model")
    ]


def _send_all(count: int, seed: int, daemon: TempDaemon, senders: list[Sender]) -> list[str]:
    outcomes: Counter[tuple[str, str]] = Counter()
    faults: list[str] = []
    refused = number = 0
    slowest = (0.0, "")
    while refused < count and len(faults) < 20 and daemon.process.poll() is None:
        random = Random(f"{seed}/{number}")
        [sender] = random.choices(senders, _SHARES)
        transport, case = type(sender).__name__.upper(), sender.case(random)
        start = time.monotonic()
        try:
            outcome = sender.send(case)
        except (RuntimeError, OSError, HTTPException, ValueError, queue.Empty) as error:
            faults.append(f"request {number} ({transport}, {case.kind}): {error!r}\n  {case.data[:700]!r}")
        else:
            outcomes[transport, outcome] += 1
            if outcome not in (ANSWERED, IGNORED):
                refused += 1
                slowest = max(slowest, (time.monotonic() - start, f"request {number}, {case.kind}"))
        number += 1
    for (transport, outcome), times in sorted(outcomes.items()):
        print(f"{transport:6}{outcome:25}{times:6}")
    print(f"{number} sent, {refused} refused; the slowest refusal took {slowest[0]:.2f} s ({slowest[1]})")
    return faults


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model", default=SMALL_MODEL)
    found = run(**vars(parser.parse_args()))
    print("\n".join(found) or "No crash, hang, restart or internal error.")
    sys.exit(bool(found))
