"""A short run of `make races`."""

import pytest

import edge
from tools.stress import races
from tools.stress.small_models import quantised_and_recurrent


def test_the_sanitizer_is_watching():
    assert races.finds_a_deliberate_race("native")


def test_the_pool_has_no_race():
    assert races.stress("native", 1000).startswith("1000 jobs")


@pytest.mark.parametrize("name", ["q4_0.gguf", "rwkv7.bin", "q4_experts.gguf"])
def test_steps_have_no_race_while_threads_come_and_go(name, tmp_path):
    quantised_and_recurrent(tmp_path)
    with races.load(tmp_path / name, context=4096) as model:
        assert list(races.check("native", model, ["scalar"], 20)) == [("on scalar", True)]


def test_a_tower_and_its_model_have_no_race(seeing):
    with races.load(seeing["qwen3.5"].folder, context=256) as model:
        assert [same for _, same in races.check("native", model, edge.isas()[-1:], 10)] == [True, True]
