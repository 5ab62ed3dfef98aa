"""Layers with experts stay on the CPU, and so do all that follow the first of them."""

import json
from dataclasses import replace

import edge
from edge.board.detect import detect
from edge.cli.tune import main as tune
from edge.engines.gpu.arrange import Arrangement
from edge.tune.discovery import build_space, current_settings
from edge.tune.search import Search
from edge.tune.trials import Trials
from tests.engines.gpu.test_same_bits import prefill_and_decode
from tests.models.checkpoints import make_one
from tests.models.variants import VARIANTS
from tests.small_models import assert_same_bits, small_tokens
from tools.fixtures.simulated_boards import BOARDS, SimulatedRunner


def gpu_layers(model):
    return [model.settings[phase]["gpu_layers"] for phase in ("prefill", "decode")]


def test_the_layers_before_the_experts_are_offloaded(api, family, caplog):
    tokens = small_tokens(40)
    with edge.load(family("lfm2-moe"), threads=1, quant="Q8_0", gpu_chunk=16) as model:
        expected = model.logits(tokens)
        caplog.clear()
        model.configure(gpu=api)
        assert (model.settings["gpu"], gpu_layers(model)) == (api, [1, 1])
        assert caplog.messages == [
            "gpu_layers is 1 in place of 3, since the next layer has experts, which only the CPU runs"
        ]
        assert_same_bits(prefill_and_decode(model, tokens, 2), expected)
        model.configure(prefill={"gpu_layers": 2}, decode={"gpu_layers": 0})
        assert gpu_layers(model) == [1, 0]
        caplog.clear()
        model.configure(prefill={"gpu_layers": 1})
        assert (gpu_layers(model), caplog.messages) == ([1, 0], [])


def test_a_model_that_starts_with_experts_stays_on_the_cpu(family, caplog):
    folder = family("granite-moe")
    caplog.clear()
    with edge.load(folder, gpu="opencl") as model:
        assert (model.settings["gpu"], gpu_layers(model)) == ("off", [0, 0])
    assert caplog.messages == [
        "the model runs on the CPU: its first layer has experts, which only the CPU runs"
    ]


def test_the_gpu_has_no_room_for_the_experts_activations(family, tmp_path):
    more = make_one(tmp_path, VARIANTS["lfm2-moe"] | {"num_experts_per_tok": 6}).published
    sizes = []
    for folder in (family("lfm2-moe"), more):
        with edge.load(folder, quant="Q8_0") as model:
            graph = model.engine.graph
            sizes.append(
                (graph.activation_bytes, Arrangement(graph, model.packed.path, 1, 1 << 27, True).table)
            )
    (cpu, gpu), (cpu_with_more, gpu_with_more) = sizes
    assert cpu_with_more > cpu and gpu_with_more == gpu


def test_the_tuner_tries_only_the_layers_that_a_gpu_can_run(family):
    keywords = {"gpu": "opencl", "quant": "Q8_0"}
    with edge.load(family("lfm2-moe"), quant="Q8_0") as model:
        space = build_space(model, keywords, detect(), ["opencl"], None, 60)
        assert (space.layers, space.most_gpu_layers) == (3, 1)
        assert current_settings(model, keywords, space)["prefill"].gpu_layers == 1

    board = BOARDS["GPU wins prefill only"]  # simulated
    space = replace(board.space, cpu_layers=board.space.layers - 5)
    trials = Trials(SimulatedRunner(board), space, 0.0, 60)
    search = Search(trials, "seconds", None)
    search.run()
    assert max(each.gpu_layers for tried in search.tried.values() for each in tried) == 5


def test_the_tuner_says_why_it_tries_no_gpu(family, monkeypatch, capsys, tmp_path):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))
    assert tune([str(family("granite-moe")), "--budget", "1", "--gpu", "opencl", "--json"]) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["prefill"]["gpu"] == "off"
    assert "No GPU is tried, since the first layer has experts" in output.err
