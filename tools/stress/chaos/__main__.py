"""Many clients and devices ask a fleet of three, while workers, daemons and the broker are killed.

They ask for text, about images, for embeddings and through rules, of a real model and of small random ones.
"""

import argparse
import sys
from typing import Any

import edge
from edge.cli.main import guarded
from edge.util.table import table
from tools.fixtures.temp_daemon import SMALL_MODEL
from tools.stress import lineup, small_models
from tools.stress.chaos.cases import Case, Rule, cases_of, rule_of
from tools.stress.chaos.fleet import fleet_of
from tools.stress.chaos.storm import CORRECT, Tally, storm

_SMALL_TOKENS = 128  # a small model's reply must last long enough for a fault to fall in it


def run(args: argparse.Namespace) -> int:
    small_models.make()
    models: dict[str, Any] = {"real": {"model": args.model, "load": {"context": 256}}} | lineup.MODELS
    cases: list[Case] = []
    rules: list[Rule] = []
    for name, entry in models.items():
        with edge.load(entry["model"], **entry["load"]) as model:
            cases += cases_of(name, model, args.cases, args.tokens if name == "real" else _SMALL_TOKENS)
            rules += [] if model.encodes else [rule_of(name, model, 4)]
    with fleet_of(models, rules, args.clients) as fleet:
        tally = storm(fleet, cases, rules, args.clients, args.requests, args.rounds)
        tracebacks = fleet.tracebacks()
    print(f"{args.clients} clients, {tally.ended} requests, {len(rules)} rules, {tally.faults} faults.\n")
    print(_report(tally), *tracebacks, sep="\n")
    return 0 if tally.passed and not tracebacks else 1


def _report(tally: Tally) -> str:
    rows = [
        [
            kind,
            *map(str, (counts[CORRECT], tally.spanning[kind], tally.resumed[kind])),
            ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if outcome != CORRECT),
        ]
        for kind, counts in sorted(tally.outcomes.items())
    ]
    return table(["request", CORRECT, "across a fault", "in mid-reply", "otherwise"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", default=SMALL_MODEL, help="the real model")
    add("--clients", type=int, default=200)
    add("--requests", type=int, default=2000)
    add("--rounds", type=int, default=3, help="how often each of the three faults comes")
    add("--cases", type=int, default=12, help="different requests to each model")
    add("--tokens", type=int, default=16, help="in each of the real model's replies")
    sys.exit(guarded(lambda: run(parser.parse_args())))
