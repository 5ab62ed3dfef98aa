"""Costs of a step that make speculation's choices independent of this machine's timings."""

import math
import random
from collections import Counter

import pytest

from edge.engines import sketch
from edge.generation.speculation import deferral
from edge.generation.speculation.acceptance import Rate
from edge.generation.speculation.costs import PLAIN, Costs
from edge.generation.speculation.draft_network import DraftNetwork


@pytest.fixture
def fixed_costs(monkeypatch):
    """Costs stay at their first guesses, and a stream has waited as long as those say."""
    pays = deferral.Deferral.pays

    def pays_without_a_clock(self, costs, rows, unconfirmed, _):
        waited = (unconfirmed + 1) * costs.layers[PLAIN] + unconfirmed * costs.sketch[PLAIN]
        return pays(self, costs, rows, unconfirmed, waited)

    monkeypatch.setattr(deferral.Deferral, "pays", pays_without_a_clock)
    monkeypatch.setattr(Costs, "record", lambda *_: None)
    monkeypatch.setattr(DraftNetwork, "record", lambda *_: None)


@pytest.fixture
def wild_costs(monkeypatch):
    """Gives every model a sketch, and makes its drafts and its use of the sketch seeded whims.

    Returns a count of the sketch's tokens that were right and wrong.
    """
    choose, outcomes, record = random.Random(0), Counter(), Rate.record

    def counting(rate, event):
        outcomes["wrong" if event else "right"] += rate._kept == deferral.MISSES_KEPT
        record(rate, event)

    monkeypatch.setattr(sketch, "LEAST_BYTES", 0)
    monkeypatch.setattr(sketch, "LEAST_SHARE", 0)
    monkeypatch.setattr(deferral, "LONGEST_PAUSE", 1000)
    monkeypatch.setattr(Costs, "__getitem__", lambda costs, case: choose.lognormvariate(0, 2))
    monkeypatch.setattr(Costs, "record", lambda *_: None)
    monkeypatch.setattr(
        DraftNetwork,
        "cost",
        lambda network, rows: choose.lognormvariate(-1, 2) if network.phase else math.inf,
    )
    monkeypatch.setattr(Rate, "record", counting)
    return outcomes
