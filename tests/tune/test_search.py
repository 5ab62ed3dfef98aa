"""The search and the soak, on SIMULATED boards that charge a virtual clock."""

from collections import Counter
from dataclasses import replace
from itertools import groupby

import pytest

from edge.errors import EdgeError
from edge.tune.runner import Setting, TrialError
from edge.tune.search import TIE, Search
from edge.tune.trials import Trials
from tools.bench.tune_simulated import WITHIN, optimum, outcome
from tools.fixtures.simulated_boards import A78, BOARDS, PI_5, Heat, SimulatedRunner, tuned

PLAIN = replace(PI_5, gpu=None)
FAST_GPU = BOARDS["GPU wins prefill only"]


class Faulty(SimulatedRunner):
    """Gives each reading of the settings that `when` picks to `fault`."""

    def __init__(self, board, when, fault):
        super().__init__(board)
        self.when, self.fault, self.faults = when, fault, 0

    def measure(self, setting, work, limit):
        measurement = super().measure(setting, work, limit)
        if not self.when(self, setting, work):
            return measurement
        self.faults += 1
        return self.fault(self, measurement, limit)


def crash(runner, measurement, limit):
    raise TrialError("it crashed (Segmentation fault)")


def hang(runner, measurement, limit):
    runner.spend(1e6, limit)


def garble(runner, measurement, limit):
    return measurement._replace(logits="bad")


def threads(winners):
    return [winners[phase].threads for phase in ("prefill", "decode")]


def test_the_simulated_boards_pose_the_problems_that_they_are_named_for():
    best = {name: {phase: each for phase, (_, each) in optimum(name).items()} for name in BOARDS}
    assert best["four A78, small Mali"]["prefill"][:4:3] == (4, 0)
    assert best["the same, on one core"]["prefill"].gpu_layers
    assert {each.cpus for each in best["RK3588"].values()} == {(4, 5, 6, 7)}
    assert threads(best["Pi 5"]) == [4, 2]
    assert [bool(each.gpu_layers) for each in best["GPU wins prefill only"].values()] == [True, False]
    assert best["throttling"]["decode"].threads < BOARDS["throttling"].optimum()["decode"][1].threads


def test_95_percent_of_noisy_runs_are_within_3_percent_of_the_optimum():
    """`make tune-simulated` has more seeds, and holds each board to this alone."""
    runs = [(name, *outcome(BOARDS[name], optimum(name), seed)) for name in BOARDS for seed in range(7)]
    misses = [(name, share) for name, share, _ in runs if share < WITHIN]
    assert len(misses) <= 0.05 * len(runs), misses
    assert max(seconds for _, _, seconds in runs) <= 66


def test_the_cheaper_setting_wins_a_tie():
    level = replace(PLAIN, bus=(9e9, 12e9, 12.2e9, 12.35e9), isas={"dotprod": 1.0, "neon": 1.005})
    least, best = level.optimum()["decode"]
    behind = [level.cost("decode", level.space.default._replace(threads=n)) / least - 1 for n in (2, 3)]
    assert best[::8] == (4, "neon") and behind[0] > TIE > behind[1] > 0
    _, winners, _ = tuned(SimulatedRunner(level, noise=0))
    assert winners["decode"][::8] == (3, "dotprod")


def test_rivals_alternate_and_clear_losers_are_dropped():
    search, _, _ = tuned(SimulatedRunner(replace(PLAIN, bus=(5e9, 8e9, 12.1e9, 12e9))))
    order = [each.setting.threads for each in search.trials.done if each.phase == "decode"]
    runs = Counter(order)
    assert max(runs[1], runs[2]) <= 2 and min(runs[3], runs[4]) >= 8
    assert len(list(groupby(order))) >= 8


def test_a_board_that_slows_down_does_not_favour_whoever_runs_first():
    def slower(runner, measurement, limit):
        return measurement._replace(seconds=measurement.seconds * 1.01**runner.now)

    assert threads(tuned(Faulty(PLAIN, lambda *_: True, slower))[1]) == [4, 2]


@pytest.mark.parametrize("budget", [10, 25, 120])
def test_the_budget_is_kept(budget):
    assert tuned(SimulatedRunner(BOARDS["RK3588"]), budget)[0].took <= 1.1 * budget


def test_a_budget_that_compares_nothing_keeps_the_settings_in_use():
    before = dict.fromkeys(("prefill", "decode"), PLAIN.space.default._replace(threads=3))
    search, winners, _ = tuned(SimulatedRunner(PLAIN), 0.1, before=before)
    assert winners == before and "too short" in search.trials.notes[-1]


def test_on_a_busy_board_no_batch_replaces_the_default_without_trials_of_both():
    slow = replace(PLAIN, clusters=(replace(PLAIN.clusters[0], macs=6e9),))
    runs = [tuned(SimulatedRunner(slow, seed, noise=0.3), 15) for seed in range(20)]
    assert {winners["prefill"].batch for _, winners, _ in runs} == {256}
    assert any("batch 32 may be better" in note for search, _, _ in runs for note in search.trials.notes)


def test_noise_rarely_leaves_a_board_slower_than_untuned():
    runs = [tuned(SimulatedRunner(PLAIN, seed, noise=0.3), 8)[1] for seed in range(20)]
    shares = [
        min(PLAIN.cost(phase, PLAIN.space.default) / PLAIN.cost(phase, each) for phase, each in pair.items())
        for pair in runs
    ]
    assert sum(share < WITHIN for share in shares) <= 2


def test_a_change_that_wins_by_far_is_measured_twice_and_replaces_the_settings_in_use():
    before = dict.fromkeys(("prefill", "decode"), PLAIN.space.default._replace(threads=1, batch=32))
    search, winners, _ = tuned(SimulatedRunner(PLAIN), before=before)
    assert threads(winners) == [4, 2] and winners["prefill"].batch >= 128
    assert sum(count for each, count in search.tried["prefill"].items() if each.threads == 1) >= 2


def test_a_phase_without_evidence_does_not_keep_the_other_off_the_gpu():
    """With this seed, decode looks a little better with a GPU layer, and is never tried with none."""
    _, winners, _ = tuned(SimulatedRunner(BOARDS["the same, on one core"], 1048))
    assert [(each.gpu, bool(each.gpu_layers)) for each in winners.values()] == [
        ("opencl", True),
        ("opencl", False),
    ]


def test_a_slow_self_check_gets_overtime_or_is_left_out():
    slow = replace(FAST_GPU, gpu=replace(FAST_GPU.gpu, first_seconds=100))
    search, winners, _ = tuned(SimulatedRunner(slow), overtime=240)
    assert winners["prefill"].gpu_layers and 100 < search.took < 160
    search, winners, _ = tuned(SimulatedRunner(slow))
    assert winners["prefill"][::4] == (4, "off", "dotprod") and search.took <= 66
    assert "a larger --budget" in search.trials.notes[0]
    assert tuned(SimulatedRunner(FAST_GPU), overtime=240)[0].took <= 66


def test_a_limit_on_cores_holds_for_every_trial():
    search, winners, _ = tuned(SimulatedRunner(replace(BOARDS["RK3588"], gpu=None, most_cores=2)))
    assert {len(each.setting.cpus) for each in search.trials.done} == {2}
    assert winners["prefill"][:2] == (2, (4, 5))


def test_placements_keep_to_the_fast_cores_and_the_quota():
    fast, little = (4, 5, 6, 7), (0, 1, 2, 3)
    found = replace(BOARDS["RK3588"].space, most_threads=5).placements
    assert found == [(1, fast), (2, fast), (3, fast), (4, fast), (5, little + fast), (4, little)]


@pytest.mark.parametrize("measure", ["joules", "cpu_seconds"])
def test_efficiency_is_another_optimum(measure):
    board = replace(BOARDS["RK3588"], gpu=None)
    best = board.optimum(measure)
    assert best["decode"][1][:2] != board.optimum()["decode"][1][:2]
    for phase, winner in tuned(SimulatedRunner(board), metric=measure)[1].items():
        assert best[phase][0] / board.cost(phase, winner, measure) >= WITHIN


def test_a_silent_power_sensor_leaves_cpu_time():
    runner = Faulty(
        FAST_GPU, lambda *_: True, lambda runner, measurement, limit: measurement._replace(joules=None)
    )
    runner.noise = 0.01  # one thread saves only 4%
    search, winners, _ = tuned(runner, metric="joules")
    assert search.metric == "cpu_seconds" and "no readings" in search.trials.notes[0]
    assert threads(winners) == [1, 1] and winners["prefill"].gpu == "off"


@pytest.mark.parametrize("fault", [crash, hang])
def test_a_failing_candidate_is_left_out_with_its_kin(fault):
    runner = Faulty(PLAIN, lambda runner, setting, work: setting.threads == 2, fault)
    search, winners, _ = tuned(runner)
    assert (threads(winners), runner.faults) == ([4, 3], 1)
    assert "2 threads" in search.trials.notes[0] and search.took <= 66


@pytest.mark.parametrize("fault", [crash, hang, garble])
def test_a_failing_gpu_is_left_out(fault):
    runner = Faulty(FAST_GPU, lambda runner, setting, work: setting.gpu_layers, fault)
    search, winners, _ = tuned(runner)
    assert [each.gpu for each in winners.values()] == ["off", "off"] and runner.faults == 1
    assert search.trials.notes[0].startswith("The OpenCL GPU is left out")


def test_a_wrong_kernel_variant_costs_only_itself():
    runner = Faulty(FAST_GPU, lambda runner, setting, work: setting.gpu_tile == 8, garble)
    winner = tuned(runner)[1]["prefill"]
    assert runner.faults and winner.gpu_layers and winner.gpu_tile == 4


def test_a_winner_that_fails_at_a_further_depth_is_replaced():
    runner = Faulty(PLAIN, lambda runner, setting, work: setting.threads == 2 and work.depth > 2048, crash)
    assert (threads(tuned(runner)[1]), runner.faults) == ([4, 3], 1)


def test_other_logits_from_the_cpu_end_the_run():
    with pytest.raises(EdgeError, match=r"3 threads.*hash bad, not decode at 256.*unstable"):
        tuned(Faulty(PLAIN, lambda runner, setting, work: setting.threads == 3, garble))


def test_a_model_that_fails_untuned_ends_the_run():
    with pytest.raises(EdgeError, match="usual settings: it crashed"):
        tuned(Faulty(PLAIN, lambda *_: True, crash))


def test_llamacpp_gets_the_same_layers_in_both_phases():
    board = replace(A78, gpu=replace(A78.gpu, macs=900e9, reads=60e9), isas={None: 1.0})
    space = replace(board.space, native=False, extra_depths=())
    winners = Search(Trials(SimulatedRunner(board), space, 0, 60)).run()
    assert [each.gpu_layers for each in winners.values()] == [24, 24]
    assert {each.kernels for each in winners.values()} == {Setting(1, (), 1, gpu="opencl").kernels}


def test_a_soak_finds_what_a_minute_hides():
    board = replace(BOARDS["throttling"], heat=Heat(seconds=90))
    assert tuned(SimulatedRunner(board))[1]["decode"].threads == 4
    search, winners, soaked = tuned(SimulatedRunner(board), soak_seconds=900)
    assert winners["decode"].threads == 2 and soaked["decode"].throttled
    assert soaked["decode"].runs[0].celsius >= 80 and soaked["decode"].runs[0].clock < 0.95
    assert 880 < search.trials.now - search.took < 905


def test_a_soak_confirms_a_cool_board_without_sensors():
    _, winners, soaked = tuned(SimulatedRunner(PLAIN), soak_seconds=120)
    assert threads(winners) == [4, 2]
    assert [(len(each.runs), each.runs[0].celsius) for each in soaked.values()] == [(1, None)] * 2


def test_a_winner_that_crashes_in_the_soak_is_replaced():
    runner = Faulty(PLAIN, lambda runner, setting, work: setting.threads == 2 and runner.now > 70, crash)
    assert threads(tuned(runner, soak_seconds=120)[1]) == [4, 3]
