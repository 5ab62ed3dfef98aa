"""The costs of rows are learnt from noisy timings, and drafts are as long as those make worthwhile."""

import random
from types import SimpleNamespace

import pytest

from edge.config.phase import Phase
from edge.generation.speculation.drafter import Guess
from edge.generation.speculation.planner import Planner
from edge.generation.speculation.step_costs import StepCosts

ENGINE = SimpleNamespace(bytes_per_token=10**9, head_bytes=1)
TWO, FOUR = Phase(2, (), 256), Phase(4, (), 256)


class Coin:
    """A drafter that is right with the given chance, when the true token is 1, and always claims 0.5."""

    def __init__(self, name, chance, seconds=0.0):
        self.name, self.chance, self.seconds, self.asked = name, chance, seconds, 0
        self._choose = random.Random(name)

    def cost(self, context):
        return self.seconds

    def guess(self, context):
        self.asked += 1
        return Guess(int(self._choose.random() < self.chance), 0.5)


def simulate(drafters, seconds_of, prefill=TWO, steps=3000):
    """Returns the speed over plain decode's, and the cases that the steps ran as."""
    planner, costs, choose = Planner(2), StepCosts(ENGINE, None, prefill, TWO), random.Random(0)
    tokens, seconds, cases = 0, 0.0, []
    for step in range(steps):
        draft = planner.draft([1], [], drafters, False, costs, range(1, 9))
        cases.append(case := costs.best_case(1 + len(draft.tokens)))
        # The machine is noisy, stalls now and then, and slows to half its speed and back.
        noise = choose.lognormvariate(0, 0.05) * (5 if choose.random() < 0.01 else 1) * (1 + step // 500 % 2)
        costs.layers.record(case, seconds_of(*case) * noise)
        given = 1 + [*draft.tokens, 0].index(0)
        planner.learn(draft, [1] * given, False)
        planner.record_step((costs.seconds(case[1]) + draft.seconds) / costs.seconds(1), given)
        tokens, seconds = tokens + given, seconds + seconds_of(*case) + draft.seconds
    return tokens / seconds * seconds_of(0, 1), cases


@pytest.mark.parametrize("chance", [0.05, 0.3, 0.6, 0.9])
@pytest.mark.parametrize("row", [0.03, 0.37, 0.9])
def test_drafts_are_about_as_long_as_is_best(chance, row):
    best = max(sum(chance**i for i in range(rows)) / (1 + row * (rows - 1)) for rows in range(1, 9))
    speed, _ = simulate([Coin("free", chance)], lambda _, rows: 0.1 * (1 + row * (rows - 1)))
    assert speed > max(0.98, 0.93 * best)


@pytest.mark.parametrize(("paid_chance", "share_asked"), [(0.8, (1, 9)), (0.05, (0, 0.08))])
def test_a_drafter_that_costs_time_is_asked_as_it_earns(paid_chance, share_asked):
    paid = Coin("paid", paid_chance, seconds=0.015)
    speed, cases = simulate([Coin("free", 0.2), paid], lambda _, rows: 0.1 + 0.004 * (rows - 1))
    assert share_asked[0] < paid.asked / len(cases) < share_asked[1] and speed > 1.1


@pytest.mark.parametrize(("per_row", "wanted"), [((0.6, 0.05), 1), ((0.1, 0.4), 0)])
def test_several_rows_run_on_the_threads_that_take_them_soonest(per_row, wanted):
    _, cases = simulate(
        [Coin("free", 0.8)], lambda index, rows: 0.1 * (1 + per_row[index] * (rows - 1)), FOUR
    )
    several = [index for index, rows in cases if rows > 1]
    assert several.count(wanted) > 0.8 * len(cases)


def test_measured_costs_count_from_the_first_step():
    for curve, length in (([1.0] * 8, 5), ([1, 1.1, 1.2, 2, 3, 4, 5, 6], 2), ([*range(1, 9)], 0)):
        costs = StepCosts(ENGINE, None, TWO, TWO, [curve])
        assert len(Planner(2).draft([1], [], [Coin("free", 1)], False, costs, range(1, 9)).tokens) == length
