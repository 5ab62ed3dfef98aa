"""A vision tower, and a language model with an image's rows, on the GPU and under qemu."""

from unittest.mock import patch

import numpy as np
import pytest

import edge
from edge.bench.timing import phase_of
from edge.board.gpus import APIS
from edge.config.phase import Phase
from edge.engines.gpu.runner import Runner
from edge.engines.protocol import Run
from edge.engines.text_encoder import whole_sequences
from tests.models.checkpoints import make_one
from tests.models.variants import VARIANTS
from tests.native.builds import ARM_CPUS, emulated
from tests.small_models import assert_same_bits, small_tokens
from tools.fixtures.pictures import noise
from tools.fixtures.replay import replay_runs

CHAT = [{"role": "user", "content": "What is this?", "images": [noise(120, 84, 0)]}]


def counting_submissions():
    return patch.object(Runner, "submit", autospec=True, side_effect=Runner.submit)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("family", ["smolvlm", "gemma4", "qwen3.5"])
def test_a_tower_goes_where_most_of_prefill_is(seeing, family, api):
    """Qwen3.5's language model also takes rope shifts there."""
    with edge.load(seeing[family].folder, context=1024, threads=1, cache=False) as model:
        tower, expected, layers = model._jobs.vision.tower, model.logits(CHAT), model.packed.config["layers"]
        for count, follows in ((layers, True), (layers // 2, False)):
            model.configure(gpu=api, gpu_layers=count, gpu_chunk=16)
            with counting_submissions() as submit:
                assert_same_bits(model.logits(CHAT), expected)
            assert len({call.args[0] for call in submit.call_args_list}) == 1 + follows
            assert bool(tower.engine.placement) == follows


@pytest.mark.parametrize("api", APIS)
def test_a_language_models_rows_that_see_each_other_are_one_chunk(tmp_path, api):
    folder = make_one(tmp_path, VARIANTS["gemma4"]).published
    with edge.load(folder, threads=1) as model:
        engine = model.engine
        engine.graph.longest_run = 512  # as in a Gemma 4 whose images attend both ways

        def logits(phase):
            runs = [
                Run(engine.open(), small_tokens(count), count, causal=count != 150) for count in (20, 150, 40)
            ]
            return engine.step(runs, phase).copy()

        expected = logits(Phase(1, (), 512))
        model.configure(gpu=api, gpu_layers=model.packed.config["layers"] - 1, gpu_chunk=16)
        with counting_submissions() as submit:
            assert_same_bits(logits(phase_of(model, "prefill")), expected)
        assert [len(call.args[2]) for call in submit.call_args_list] == [16, 4, 150, 16, 16, 8]


@pytest.mark.parametrize("cpu", ARM_CPUS)
def test_vectors_and_rope_shifts_give_the_same_bits_under_qemu(seeing, cpu):
    random, phase, isa = np.random.default_rng(0), Phase(1, (), 512), ARM_CPUS[cpu][-1]
    with edge.load(seeing["qwen3.5"].folder, context=1024, threads=1) as model:
        tower, shifts = model._jobs.vision.tower.engine, random.integers(-9, 9, (70, 3))
        patches, rows = (
            random.standard_normal((70, each.graph.ops[0].width), np.float32)
            for each in (tower, model.engine)
        )
        runs = [Run(0, [0] * 70, 0, 70, patches, causal=False, rope_shifts=shifts)]
        expected = whole_sequences(tower, runs, phase)
        assert_same_bits(replay_runs(emulated(cpu, "edge-replay"), tower, isa, runs), expected)
        runs = [Run(model.engine.open(), [0] * 70, 70, vectors=rows, rope_shifts=shifts)]
        expected = model.engine.step(runs, phase).copy()
        assert_same_bits(replay_runs(emulated(cpu, "edge-replay"), model.engine, isa, runs), expected)
