"""A short run of `make races`."""

import pytest

from tools.stress import races
from tools.stress.mutants.originals import quantised_and_recurrent


def test_the_sanitizer_is_watching():
    assert races.finds_a_deliberate_race("native")


def test_the_pool_has_no_race():
    assert races.stress("native", 1000).startswith("1000 jobs")


@pytest.mark.parametrize("name", ["q4_0.gguf", "rwkv7.bin", "q4_experts.gguf"])
def test_steps_have_no_race_while_threads_come_and_go(name, tmp_path):
    quantised_and_recurrent(tmp_path)
    assert races.same_with_changing_threads("native", tmp_path / name, "scalar", 20)
