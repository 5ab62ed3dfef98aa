"""Measures what the rows of a decode step cost, and which draft model earns the most on real text."""

import os
import statistics
from collections.abc import Mapping, Sequence
from time import perf_counter
from typing import Any

import numpy as np

import edge
from edge.bench.prompts import PROSE
from edge.bench.text import as_prompt, decode
from edge.bench.timing import append, open_sequence
from edge.bench.workload import dummy_tokens
from edge.config.phase import Phase
from edge.config.schema import OFF
from edge.engines.protocol import Engine, Run
from edge.generation.speculation.step_costs import MAX_ROWS
from edge.store.catalogue import resolve
from edge.store.locate import hub_name

NONE = "none"  # no draft model, which leaves a model its own draft head
_TIMED_ROWS = (1, 2, 3, 4, 5, MAX_ROWS)  # the kernels take four rows at a time, so the fifth costs the most
_DEPTH, _MOST_ROUNDS = 16, 9
_REPLIES, _REPLY_TOKENS = 3, 64
_LEAST_GAIN = 1.05  # a draft that gives less isn't worth its memory


def measure_row_costs(engine: Engine, phases: Sequence[Phase], seconds: float) -> list[list[float]]:
    """For each phase, the layers' time for 1 to `MAX_ROWS` rows, over that for one row in the first phase.

    It goes on for about `seconds`, but times each case at least once.
    """
    cases, rounds = [(phase, rows) for phase in phases for rows in _TIMED_ROWS], list[list[float]]()
    deadline, tokens = perf_counter() + seconds, dummy_tokens(_DEPTH + MAX_ROWS, engine.vocabulary)
    with open_sequence(engine) as start:
        append(engine, start, tokens[:_DEPTH], phases[-1])

        def timed(phase: Phase, rows: int) -> float:
            with open_sequence(engine, start) as sequence:
                run, began = Run(sequence, tokens[-rows:], 0, rows, tentative=rows - 1), perf_counter()
                engine.step([run], phase)
                return perf_counter() - began

        while len(rounds) < _MOST_ROUNDS and (not rounds or perf_counter() < deadline):
            rounds.append([timed(*case) for case in cases])
    costs = np.median(rounds, axis=0).reshape(len(phases), -1)
    curves = [np.interp(range(1, MAX_ROWS + 1), _TIMED_ROWS, each / costs[0, 0]) for each in costs]
    return [curve.clip(0.1, 100).round(2).tolist() for curve in curves]


def measure_drafts(source: str, keywords: Mapping[str, Any], drafts: Sequence[str]) -> dict[str, float]:
    """Tokens a second on prose, with each draft and with none. One model is in memory at a time."""
    speeds: dict[str, float] = {}
    for draft in dict.fromkeys([NONE, *map(_from_anywhere, drafts)]):
        with edge.load(source, **keywords, draft=None if draft == NONE else draft, cache=False) as model:
            options = {"max_tokens": _REPLY_TOKENS, "ignore_eos": True}
            replies = [decode(model, as_prompt(model, question), options) for question in PROSE[:_REPLIES]]
        speeds[draft] = statistics.median(each.tokens / sum(each.gaps) for each in replies)
    return speeds


def best_draft(speeds: Mapping[str, float]) -> str:
    return max(speeds, key=lambda draft: speeds[draft] * (_LEAST_GAIN if draft == NONE else 1))


def _from_anywhere(name: str) -> str:
    """A profile is read from any folder, so a path in it must be absolute."""
    return (
        name if name.lower() == OFF or hub_name(name) else os.path.abspath(os.path.expanduser(resolve(name)))
    )
