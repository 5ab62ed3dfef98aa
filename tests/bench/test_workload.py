import pytest

from edge.bench.workload import Workload, plan
from edge.errors import SettingsError


@pytest.mark.parametrize(("context", "depths"), [(8192, [0, 3584]), (4096, [0, 3584]), (2048, [0, 1536])])
def test_the_default_includes_a_depth_that_fits(context, depths):
    assert plan(context, 512, 128) == [
        work for depth in depths for work in (Workload("prefill", 512, depth), Workload("decode", 128, depth))
    ]


def test_a_phase_can_be_left_out():
    assert plan(100, 0, 9) == [Workload("decode", 9, 0), Workload("decode", 9, 90)]


def test_work_that_does_not_fit_gives_both_sizes():
    with pytest.raises(SettingsError, match=r"4512 tokens.*4096"):
        plan(4096, 512, 128, [4000])
