"""Each family of encoders, with random weights, beside transformers and on every path."""

import json
import shutil
from unittest.mock import patch

import numpy as np
import pytest

import edge
from edge.bench.timing import phase_of
from edge.board.gpus import APIS
from edge.cli import tune
from edge.cli.main import main
from edge.engines.gpu.runner import Runner
from edge.engines.protocol import Run
from edge.engines.text_encoder import runs_of, whole_sequences
from edge.errors import DeviceError
from edge.store.estimate import estimate_memory
from edge.store.locate import locate
from tests.engines.gpu.scenes import giving_zeros
from tests.models.checkpoints import rewrite_gguf
from tests.models.encoding import CONFIGS, PROSE, encoding  # noqa: F401 - a fixture
from tests.native.builds import emulated
from tests.small_models import assert_same_bits
from tools.fixtures.replay import replay_runs

SHORT = ["The block of code.", "", "Ｎames  are bound, ﬁnally 你", PROSE[:150]]
LIMIT = 0.002  # in each value of a unit vector, or in a score. A window that is off by one exceeds it


@pytest.fixture
def made(encoding):  # noqa: F811
    return encoding


def long_text(tokenizer, tokens):
    return PROSE[: tokenizer.encode(PROSE).offsets[tokens][0]]


def results(model, texts):
    return model.rerank("a name", texts)[:, None] if model.require_encoder().scores else model.embed(texts)


@pytest.mark.parametrize("form", ["folder", "gguf"])
@pytest.mark.parametrize("name", [name for name in CONFIGS if name != "embedding-gemma-wide"])
def test_it_matches_transformers(made, name, form):
    tokenizer, oracle = made[name].tokenizer, made[name].oracle
    texts = [*SHORT, long_text(tokenizer, 650)]
    pairs = [("a name", text) if name == "xlm-reranker" else (text,) for text in texts]
    expected = [oracle(tokenizer.encode(*pair).ids) for pair in pairs]
    with edge.load(getattr(made[name], form), quant="F32", threads=1) as model:
        assert model.context == (700 if name.startswith("xlm") else 2048)
        assert np.abs(results(model, texts) - expected).max() < LIMIT


@pytest.mark.parametrize("form", ["folder", "gguf"])
@pytest.mark.parametrize("name", ["xlm-roberta", "qwen3-embedding"])
def test_a_control_tokens_spelling_stays_text(made, name, form):
    with edge.load(getattr(made[name], form), threads=1) as model:
        [control] = model.tokenize("</s>" if name == "xlm-roberta" else "<eos>", special=True)
        assert control not in model.tokenize("a </s> b</s><eos>")


@pytest.mark.parametrize("name", CONFIGS)
def test_the_same_bits_alone_in_a_batch_and_under_qemu(made, name):
    with edge.load(made[name].folder, threads=3, batch=40) as model:
        expected = results(model, SHORT * 5)
        assert_same_bits(np.vstack([results(model, [text]) for text in SHORT]), expected[-len(SHORT) :])
        encoder = model.require_encoder()
        job = encoder.reranking("a name", SHORT) if encoder.scores else encoder.embedding(SHORT)
        runs = runs_of(model.engine, job.texts)
        states = whole_sequences(model.engine, runs, phase_of(model, "prefill"))
        assert_same_bits(
            replay_runs(emulated("cortex-a76", "edge-replay"), model.engine, "dotprod", runs), states
        )


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("name", "tokens"),
    [("xlm-reranker", 140), ("nomic-bert", 140), ("qwen3-embedding", 140), ("embedding-gemma-wide", 1040)],
)
def test_the_same_bits_on_a_gpu_with_texts_longer_than_a_chunk(made, name, tokens, api):
    texts = [*SHORT, long_text(made[name].tokenizer, tokens), *SHORT]
    with edge.load(made[name].folder, threads=1, batch=512) as model:
        expected = results(model, texts)
        for layers in (1, 2):
            model.configure(gpu=api, gpu_layers=layers, gpu_chunk=16)
            with patch.object(Runner, "submit", autospec=True, side_effect=Runner.submit) as submit:
                assert_same_bits(results(model, texts), expected)
            assert max(len(call.args[2]) for call in submit.call_args_list) > tokens


def test_a_negative_zero_from_the_gpu_leaves_as_a_positive_one(made):
    with edge.load(made["nomic-bert"].folder, threads=1, gpu="opencl") as model, giving_zeros(-0.0):
        run = Run(0, [1, 2, 3], 0, hidden_states=3, causal=False)
        states = whole_sequences(model.engine, [run], phase_of(model, "prefill"))
    assert states.any() and not states[0, ::3].view(np.uint32).any()


def test_texts_are_encoded_on_the_cpu_once_the_gpu_is_lost(made):
    with edge.load(made["nomic-bert"].folder, threads=1, gpu="opencl") as model:
        expected = model.embed(SHORT)
        with patch.object(Runner, "collect", side_effect=DeviceError("it is gone")):
            assert_same_bits(model.embed(SHORT), expected)
        assert model.settings["gpu"] == "off"


def test_a_text_is_never_run_in_two_steps(made):
    with edge.load(made["qwen3-embedding"].folder, threads=1) as model:
        run, phase = Run(model.engine.open(), [1, 2], 0), phase_of(model, "prefill")
        model.engine.step([run], phase)
        with pytest.raises(edge.RequestError, match="takes a text in one step"):
            model.engine.step([run], phase)


def test_qwen3_without_pooling_still_generates(made, tmp_path):
    plain = rewrite_gguf(made["qwen3-embedding"].gguf, tmp_path / "plain.gguf", {"pooling_type": None})
    with edge.load(plain, threads=1) as model:
        assert len(model.generate("a", max_tokens=2, ignore_eos=True).tokens) == 2


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        (
            "2_Dense/config.json",
            '{"activation_function": "torch.nn.Tanh"}',
            "an activation after mean pooling",
        ),
        ("2_Dense/config.json", '{"activation_function": "torch.nn.ReLU"}', "the activation ReLU"),
        ("3_Dense/model.safetensors", "", "3_Dense/model.safetensors"),
        ("modules.json", '[{"type": "Dense", "path": "../x"}]', "only from 2_Dense and 3_Dense"),
        ("modules.json", '[{"type": "Normalize"}, {"type": "Pooling"}]', "only in the order"),
    ],
)
def test_modules_that_cannot_be_run_are_named(made, tmp_path, file, content, cause):
    folder = shutil.copytree(made["embedding-gemma"].folder, tmp_path / "model")
    edge.load(folder).close()  # so that the change must be noticed
    (folder / file).write_text(content)
    with pytest.raises(edge.ModelError, match=cause):
        edge.load(folder)


def test_the_memory_estimate_grows_with_the_context_as_the_buffers_do(made):
    estimate, sizes = estimate_memory(locate(made["nomic-bert"].folder), "q8", None), []
    for context in (1024, 2048):
        with edge.load(made["nomic-bert"].folder, context=context) as model:
            graph = model.engine.graph
            sizes.append(
                graph.activation_bytes
                + model.engine.program.vectors.nbytes
                + graph.cache_groups[0].size(context)
            )
    assert 1 <= (estimate.total(2048) - estimate.total(1024)) / (sizes[1] - sizes[0]) < 1.5


def test_bench_show_and_doctor(made, capsys):
    file = str(made["xlm-roberta"].gguf)
    assert main(["bench", file, "--json", "--repeats", "1", "--prefill", "600"]) == 0
    assert [each["tokens"] for each in json.loads(capsys.readouterr().out)["results"]] == [16, 128, 600]
    assert main(["show", file, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["engine"] == "native"
    assert main(["doctor", file]) == main(["bench", file, "--repeats", "1"]) == 0
    assert "texts of 128 tokens" in capsys.readouterr().out
    assert main(["bench", file, "--text"]) != 0
    assert "is an encoder" in capsys.readouterr().err


def test_tuning_measures_prefill_alone_and_a_load_uses_the_result(made, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))
    folder, page = str(made["nomic-bert"].folder), tmp_path / "report.html"
    assert tune.main([folder, "--budget", "3", "--gpu", "off", "--json", "--report", str(page)]) == 0
    result = json.loads(capsys.readouterr().out)
    assert list(result["measurements"]) == ["prefill"] and result["after"]["prefill"]["tokens_per_second"] > 0
    assert "the reference&#x27;s vectors" in page.read_text()
    with edge.load(folder) as model:
        assert model.settings["prefill"] == result["prefill"]
