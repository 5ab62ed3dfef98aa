import subprocess

import pytest

import edge
from tests.native.builds import ARM_CPUS, built, emulated


def check(*command):
    """The instruction sets that ran, and a line for each kernel with a hash of its results."""
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    sets, *lines = result.stdout.splitlines()
    return sets.split()[1:], lines


def test_every_kernel_equals_the_scalar_one():
    sets, lines = check(built("native", "edge-check"), "--trials", "400")
    assert sets == edge.isas()
    assert lines[-1] == "68 passed, 0 failed"


@pytest.mark.parametrize("cpu", ARM_CPUS)
def test_every_arm_kernel_equals_the_scalar_one_here(cpu):
    sets, lines = check(*emulated(cpu, "edge-check"), "--trials", "40")
    assert sets == ARM_CPUS[cpu]
    assert lines == check(built("native", "edge-check"), "--trials", "40")[1]


def test_timing_gives_a_rate_for_each_set():
    _, lines = check(built("native", "edge-check"), "--time", "SWIGLU")
    name, _, *rates = lines[-1].split()
    assert name == "map_SWIGLU"
    assert len([float(rate) for rate in rates]) == len(edge.isas())
