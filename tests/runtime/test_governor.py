"""Heat and most of the contention are simulated, through a made-up sys/ and proc/stat and a virtual clock."""

import copy
import os
import random
import subprocess
import sys
import time

import pytest

import edge
from edge.board import cpu_usage
from edge.errors import SettingsError
from edge.runtime.governor import Governor
from tests.board.sysroots import write, zone

BIG = [4, 5, 6, 7]
FULL = {"prefill": {"threads": 4, "cpus": BIG}, "decode": {"threads": 2, "cpus": [6, 7]}}


class Simulation:
    """Stands in for the model too."""

    def __init__(self, root, monkeypatch):
        self.root, self.settings = root, copy.deepcopy(FULL)
        self.now = self.own = self.busy = 0
        self.changes = []
        monkeypatch.setattr(cpu_usage.time, "process_time", lambda: self.own)
        monkeypatch.setattr(cpu_usage.os, "getpriority", lambda *arguments: 0)
        self.governor = Governor(self, write(root, zone(50, ("passive", 85))), lambda: self.now)

    def configure(self, **phases):
        self.settings = copy.deepcopy(phases)
        self.changes.append(self.now)

    @property
    def threads(self):
        return self.settings["prefill"]["threads"], self.settings["decode"]["threads"]

    def run(self, seconds, celsius=50, others=0, working=True, ticking=True):
        """`others` is the CPUs that other programs want. The kernel shares fairly."""
        for _ in range(seconds):
            ours = self.threads[0] * working
            share = min(1, 4 / max(ours + others, 1))
            self.now += 1
            self.own += ours * share
            self.busy += (ours + others) * share
            busy = round(self.busy / 4 * 100)
            stat = "".join(f"cpu{cpu} {busy} 0 0 {self.now * 100 - busy} 0 0 0 0 0 0\n" for cpu in BIG)
            write(
                self.root, {"proc/stat": stat, "sys/class/thermal/thermal_zone0/temp": round(celsius * 1000)}
            )
            if ticking:
                self.governor.tick(idle=not working)


@pytest.fixture
def board(tmp_path, monkeypatch):
    return Simulation(tmp_path, monkeypatch)


def test_heat_steps_down_and_back_up(board):
    board.run(2, celsius=90)  # a spike
    board.run(5)
    assert not board.changes and board.governor.idle_wait is None
    board.run(5, celsius=84)
    assert (board.threads, board.governor.level, board.governor.cause) == ((3, 1), 1, "heat")
    board.run(60, celsius=84)
    assert (board.threads, board.governor.celsius) == ((1, 1), 84)
    board.run(100, celsius=78)  # cooler, but not cool
    assert board.threads == (1, 1) and board.governor.idle_wait
    board.run(25, celsius=74)
    assert board.threads == (2, 1)
    board.run(25, working=False)
    assert (board.settings, board.governor.cause, board.governor.idle_wait) == (FULL, None, None)


def test_a_board_that_overheats_at_every_step_up_is_tried_ever_less_often(board):
    for _ in range(1500):
        board.run(1, celsius=86 if board.threads[0] == 4 else 70)
    rests = [up - down for down, up in zip(board.changes[::2], board.changes[1::2], strict=False)]
    assert rests == [21, 41, 81, 161, 321, 601]


@pytest.mark.parametrize(("others", "threads"), [(0.25, (4, 2)), (1, (3, 2)), (2, (2, 2)), (8, (1, 1))])
def test_other_programs_get_their_cpus_and_give_them_back(board, others, threads):
    board.run(30, others=others)
    assert board.threads == threads
    if threads != (4, 2):
        assert (board.governor.cause, board.settings["decode"]["cpus"]) == ("contention", BIG)
    board.run(15)
    assert board.settings == FULL


def test_a_burst_is_ignored_and_a_wavering_load_causes_one_change(board):
    board.run(5)
    board.run(2, others=3)
    board.run(5)
    assert not board.changes
    chance = random.Random(0)
    for _ in range(300):
        board.run(1, others=chance.uniform(0.1, 1.1))
    assert len(board.changes) == 1


def test_programs_that_take_turns_with_the_model_cost_it_no_thread(board):
    for _ in range(5):
        board.run(3)
        board.run(1, others=4, working=False)
        board.run(6, others=4, working=False, ticking=False)  # at full speed, an idle daemon sleeps
    board.run(3)
    assert not board.changes


def test_new_settings_are_the_new_full_speed(board):
    board.run(5, celsius=90)
    board.configure(**(two := {name: {"threads": 2, "cpus": [4, 5]} for name in FULL}))
    board.run(60)
    assert (board.settings, board.governor.level) == (two, 0)


def test_a_refusal_does_not_stop_the_daemon(board, caplog):
    def refuse(**phases):
        raise SettingsError("CPU 7 is gone")

    board.configure = refuse
    board.run(5, celsius=90)
    assert board.governor.level == 0 and "CPU 7 is gone" in caplog.text


def test_it_reads_nothing_between_periods(board, monkeypatch):
    board.run(1)
    monkeypatch.setattr("pathlib.Path.read_bytes", lambda path: pytest.fail(f"{path} was read"))
    assert not board.governor.tick()


def test_real_competition_takes_a_thread_and_changes_no_answer(small_folder):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("one thread can't step down")
    spin = f"import os\nos.sched_setaffinity(0, {cpus})\nwhile True: pass"
    with edge.load(small_folder, threads=2, cpus=cpus, cache=False) as model:
        expected = model.generate([5, 6], max_tokens=32, ignore_eos=True).tokens
        governor = Governor(model, clock=lambda: time.monotonic() * 4)
        with subprocess.Popen([sys.executable, "-c", spin]) as other:
            try:
                deadline = time.monotonic() + 60
                while not governor.tick() and time.monotonic() < deadline:
                    model.generate([5, 6], max_tokens=32, ignore_eos=True)
            finally:
                other.kill()
        assert (governor.cause, model.settings["decode"]["threads"]) == ("contention", 1)
        assert model.generate([5, 6], max_tokens=32, ignore_eos=True).tokens == expected
