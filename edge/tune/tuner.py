"""Measures a model on this board, and saves the winners as its profile."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from time import perf_counter

from edge.api import Model
from edge.bench.timing import append, open_sequence, phase_of
from edge.bench.work import filler
from edge.board import profile
from edge.board.detect import detect
from edge.engines.protocol import Engine, Phase
from edge.tune.candidates import candidates
from edge.tune.search import Race, search

TRIAL_TOKENS = {"prefill": (8, 128), "decode": (2, 32)}  # the fewest and the most
PLANNED_ROUNDS = 5  # trials are sized so that this many fit in the budget


@dataclass(frozen=True)
class Tuning:
    model: str
    engine: str
    races: dict[str, Race]  # by phase
    profile: Path


def tune(model: Model, budget: float, progress: Callable[[str], None]) -> Tuning:
    deadline = perf_counter() + budget
    board = detect()
    races = {}
    for name in TRIAL_TOKENS:
        current = phase_of(model, name)
        phases = [replace(current, threads=c.threads, cpus=c.cpus) for c in candidates(board, current.batch)]
        count = _trial_tokens(model, name, phases, budget / (PLANNED_ROUNDS * len(TRIAL_TOKENS)))
        races[name] = Race(partial(_trial, model.engine, name, count), phases)
    search(races, deadline, perf_counter, progress)

    path = profile.measured_path(board, model.packed.weights_hash)
    _save(path, model.name, {name: race.winner() for name, race in races.items()})
    return Tuning(model.name, model.engine.name, races, path)


def _trial_tokens(model: Model, name: str, phases: Sequence[Phase], round_seconds: float) -> int:
    """Size a trial from a short run on the most threads, supposing that fewer are slower in proportion."""
    fewest, most = (min(count, model.context) for count in TRIAL_TOKENS[name])
    _trial(model.engine, name, 1, phases[-1])  # pages the weights in
    speed, _ = _trial(model.engine, name, fewest, phases[-1])
    seconds_per_token = sum(phases[-1].threads / phase.threads for phase in phases) / speed
    return max(fewest, min(most, int(round_seconds / seconds_per_token)))


def _trial(engine: Engine, name: str, count: int, phase: Phase) -> tuple[float, str]:
    tokens = filler(count, engine.vocabulary)
    steps = [tokens] if name == "prefill" else [[token] for token in tokens]
    with open_sequence(engine) as sequence:
        start = perf_counter()
        for step in steps:
            logits = append(engine, sequence, step, phase)
        seconds = perf_counter() - start
        logits_hash = hashlib.sha256(logits.tobytes()).hexdigest()[:16]
    # Only the native engine promises the same bits on any threads.
    return count / seconds, logits_hash if engine.name == "native" else ""


def _save(path: Path, model_name: str, winners: dict[str, Phase]) -> None:
    """Replace what was measured, and keep whatever else the user has set."""
    keywords = profile.read(path) if path.exists() else {}
    for name, phase in winners.items():
        keywords[name] = (keywords.get(name) or {}) | {"threads": phase.threads, "cpus": list(phase.cpus)}
    profile.write(path, keywords, f"Measured by edge-tune on {model_name!a}. Delete this file to undo it.")
