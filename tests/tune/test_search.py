"""The search on simulated boards, which charge a virtual clock."""

import random

import pytest

from edge.board.detect import Board
from edge.errors import EdgeError
from edge.tune.candidates import candidates
from edge.tune.search import MIN_ROUNDS, Race, search

FOUR_CORES = candidates(Board({}, (0, 1, 2, 3)), batch=256)


class Simulation:
    def __init__(self, seed=0, noise=0.0, slowdown=0.0):
        self.now = 0.0
        self.random = random.Random(seed)
        self.noise = noise
        self.slowdown = slowdown  # a share of the speed, each second

    def race(self, speeds):
        def trial(phase):
            speed = speeds[phase.threads - 1] * self.random.gauss(1, self.noise)
            speed *= (1 - self.slowdown) ** self.now
            self.now += 16 / speed
            return speed, "hash"

        return Race(trial, FOUR_CORES)

    def winners(self, *speeds, budget=60):
        self.races = {str(index): self.race(each) for index, each in enumerate(speeds)}
        search(self.races, budget, lambda: self.now, lambda line: None)
        return [race.winner().threads for race in self.races.values()]


def test_each_phase_gets_its_own_winner_despite_noise():
    prefill, decode = [80, 155, 225, 290], [22, 34, 31, 27]
    results = [Simulation(seed, noise=0.05).winners(prefill, decode) for seed in range(100)]
    assert results.count([4, 2]) >= 97


def test_fewer_threads_win_when_the_difference_is_noise():
    assert Simulation().winners([20, 33, 33.2, 33.4]) == [2]
    results = [Simulation(seed, noise=0.03).winners([20, 33, 33, 33]) for seed in range(100)]
    assert results.count([2]) >= 90


def test_a_board_that_slows_down_does_not_favour_whoever_runs_first():
    assert Simulation(slowdown=0.02).winners([28, 29, 30, 32]) == [4]


def test_the_budget_is_used_and_kept():
    simulation = Simulation()
    simulation.winners([30, 31, 32, 33], [20, 21, 22, 23], budget=25)
    assert 22 < simulation.now <= 25


def test_every_candidate_runs_once_however_small_the_budget():
    simulation = Simulation()
    assert simulation.winners([1, 2, 4, 3], [1, 5, 4, 3], budget=0.1) == [3, 2]
    assert [race.rounds for race in simulation.races.values()] == [1, 1]


def test_clear_losers_are_dropped():
    simulation = Simulation()
    simulation.winners([10, 20, 39, 40])
    runs = [len(speeds) for speeds in simulation.races["0"].speeds.values()]
    assert runs[0] == runs[1] == MIN_ROUNDS < runs[2] == runs[3]


def test_a_candidate_with_other_logits_ends_the_search():
    race = Race(lambda phase: (1.0, "bad" if phase.threads == 3 else "good"), FOUR_CORES)
    with pytest.raises(EdgeError, match=r"3 threads.*bad, not good"):
        race.run_round()


def test_candidates_keep_to_the_fast_cores_and_the_quota():
    cores = {0: "0x41/0xd03", 1: "0x41/0xd03", 2: "0x41/0xd08", 3: "0x41/0xd08"}
    found = candidates(Board(cores, (0, 1, 2, 3), quota=3.5), batch=256)
    assert [(phase.threads, phase.cpus) for phase in found] == [(1, (2, 3)), (2, (2, 3)), (3, (0, 1, 2, 3))]
