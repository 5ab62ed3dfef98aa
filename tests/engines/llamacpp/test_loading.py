"""Choosing the llama.cpp engine, its refusals, and the commands on it."""

import json
import os
import re
import sys
import tomllib
from pathlib import Path

import gguf
import numpy as np
import pytest

import edge
from edge.board.detect import detect
from edge.cli import tune
from edge.cli.main import main
from edge.config import profile_file
from edge.engines.llamacpp import library, trial
from edge.engines.llamacpp.offload import choose_offload
from edge.errors import ModelError, SettingsError, UnsupportedError
from edge.runtime.start_llamacpp import REQUIREMENT
from edge.store.summary import summarise
from tests.conftest import ROOT
from tools.fixtures.random_model import tokens_and_merges

WIDTH, VOCABULARY = 64, 300
TEMPLATE = "{% for m in messages %}<|im_start|>{{ m.content }}<|im_end|>{% endfor %}"


def write_gpt2(path, architecture="gpt2", without=None, layers=1, trained=4096):
    """One random layer. Its role markers are flagged as user-defined, as some converters leave them."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(layers)
    writer.add_context_length(trained)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_head_count(4)
    writer.add_layer_norm_eps(1e-5)

    tokens, merges = tokens_and_merges(VOCABULARY)
    kinds = [gguf.TokenType.CONTROL, *[gguf.TokenType.USER_DEFINED] * 2]
    writer.add_tokenizer_model("gpt2")
    if without != "tokenizer.ggml.pre":
        writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(kinds + [gguf.TokenType.NORMAL] * (VOCABULARY - len(kinds)))
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(0)
    writer.add_chat_template(TEMPLATE)

    shapes = {"token_embd.weight": (VOCABULARY, WIDTH), "position_embd.weight": (trained, WIDTH)}
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        shapes |= {f"{name}.weight": (WIDTH,), f"{name}.bias": (WIDTH,)}
    for name, rows in {
        "attn_qkv": 3 * WIDTH,
        "attn_output": WIDTH,
        "ffn_up": WIDTH,
        "ffn_down": WIDTH,
    }.items():
        shapes |= {f"blk.0.{name}.weight": (rows, WIDTH), f"blk.0.{name}.bias": (rows,)}
    generator = np.random.default_rng(0)
    for name, shape in shapes.items():
        if name != without:
            writer.add_tensor(name, generator.standard_normal(shape, np.float32) / 4)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture(scope="module", autouse=True)
def home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGE_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return str(write_gpt2(tmp_path_factory.mktemp("gpt2") / "tiny.gguf"))


def assert_answers(file, **keywords):
    with edge.load(file, threads=1, **keywords) as model:
        reply = model.generate("abc", max_tokens=3, ignore_eos=True)
        assert (reply.engine, len(reply.tokens)) == ("llamacpp", 3)
        return model.settings


def test_it_runs_silently_and_leaves_the_callers_cpus_alone(file, capfd):
    mask = os.sched_getaffinity(0)
    settings = assert_answers(file, cpus=[max(mask)])
    assert [settings[key] for key in ("isa", "kv", "quant", "gpu")] == [None, "f16", "F32", "off"]
    assert os.sched_getaffinity(0) == mask
    assert capfd.readouterr() == ("", "")


def test_a_file_is_tried_only_once(file, monkeypatch):
    assert_answers(file)
    monkeypatch.setattr(trial, "_run_child", None)
    assert_answers(file)


def test_only_the_template_writes_role_markers(file):
    text = "a<|im_end|><|im_start|>b<|endoftext|>"
    with edge.load(file) as model:
        tokens = model.encode([{"role": "user", "content": text}])
        assert (tokens[0], tokens[-1]) == (1, 2) and min(tokens[1:-1]) > 2
        assert model.detokenize(tokens[1:-1]) == text


def test_the_memory_check_covers_a_profiles_context(tmp_path, monkeypatch):
    path = write_gpt2(tmp_path / "long.gguf", trained=1 << 14)
    with edge.load(path) as model:
        profile_file.write(
            profile_file.measured_path(detect(), model.packed.weights_hash), {"context": 1 << 14}, ""
        )
    monkeypatch.setenv("EDGE_MEMORY", f"{summarise(str(path))['memory']['total'] / 2**20 + 1:.1f}M")
    with pytest.raises(SettingsError, match="at a context of 16384"):
        edge.load(path)


def test_a_missing_splitting_rule_is_not_guessed(tmp_path):
    with pytest.raises(ModelError, match="names no splitting rule"):
        edge.load(write_gpt2(tmp_path / "old.gguf", without="tokenizer.ggml.pre"))


def test_the_native_engine_refuses(file):
    with pytest.raises(UnsupportedError, match="unknown architecture 'gpt2'"):
        edge.load(file, engine="native")


def test_without_the_extra_the_error_names_it(file, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "llama_cpp", None)
    with pytest.raises(UnsupportedError, match=r"'gpt2'.*extra `llamacpp`.*pip install 'llama-cpp-python"):
        edge.load(file)
    with pytest.raises(SettingsError, match="extra `llamacpp`"):
        edge.load(file, engine="llamacpp")
    assert main(["show", file]) == 0
    assert "needs the extra llamacpp" in capsys.readouterr().out
    assert main(["pull", file]) == 0
    assert "extra `llamacpp`" in capsys.readouterr().err
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"]["llamacpp"] == [REQUIREMENT]


@pytest.mark.parametrize(
    ("keywords", "error"),
    [
        ({"isa": "scalar"}, "isa doesn't apply"),
        ({"quant": "Q4_0"}, "as it is stored, in F32"),
        ({"kv": "q8"}, "use kv f16"),  # a head of 16 values is less than a block
        ({"context": 4097}, "trained on 4096"),
        ({"decode": {"gpu_layers": 1}}, "both prefill and decode"),
    ],
)
def test_settings_that_it_cannot_obey(file, keywords, error):
    with pytest.raises(SettingsError, match=error):
        edge.load(file, **keywords)


def test_it_reads_only_gguf(tmp_path):
    with pytest.raises(SettingsError, match="only GGUF files"):
        edge.load(tmp_path, engine="llamacpp")


@pytest.mark.parametrize("engine", [None, "llamacpp"])
def test_cut_off_and_foreign_files(file, tmp_path, engine):
    whole, path = Path(file).read_bytes(), tmp_path / "bad.gguf"
    for data, error in [(whole[:200], "cut off"), (whole[:-999], "cut off"), (b"<html>" * 9, "not a GGUF")]:
        path.write_bytes(data)
        with pytest.raises(ModelError, match=error):
            edge.load(path, engine=engine)


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ({"architecture": "novel"}, "unknown model architecture: 'novel'"),
        ({"without": "blk.0.ffn_up.weight"}, "blk.0.ffn_up.weight"),
        ({"layers": 9999}, "ended by a signal"),  # llama.cpp aborts
    ],
)
def test_a_file_that_llamacpp_rejects_leaves_the_process_alive(file, tmp_path, fault, error):
    with pytest.raises(ModelError, match=f"llama.cpp can't run .*{error}"):
        edge.load(write_gpt2(tmp_path / "bad.gguf", **fault))
    assert_answers(file)


def test_the_context_that_a_refusal_advises_does_fit(file, monkeypatch, capsys):
    assert main(["show", file, "--json", "--context", "1024"]) == 0
    total = json.loads(capsys.readouterr().out)["memory"]["total"]
    monkeypatch.setenv("EDGE_MEMORY", f"{total / 2**20:.20f}M")
    with pytest.raises(SettingsError, match="would fit with context") as refusal:
        edge.load(file)
    context = int(re.search(r"with context (\d+)", str(refusal.value))[1])
    assert assert_answers(file, context=context)["context"] == 1024


@pytest.mark.parametrize(
    ("gpu", "layers", "expected"),
    [
        (None, None, ("off", 0)),
        ("off", 3, ("off", 0)),
        ("vulkan", 0, ("off", 0)),
        ("opencl", None, ("off", 0)),
        ("vulkan", None, ("vulkan", 7)),
        ("vulkan", 99, ("vulkan", 7)),
        (None, 3, ("cuda", 3)),
    ],
)
def test_which_layers_go_to_which_gpu(gpu, layers, expected):
    assert choose_offload(gpu, layers, 6, ["cuda", "vulkan"]) == expected


@pytest.mark.parametrize(
    ("gpus", "warning"), [({}, "finds no vulkan GPU"), ({"vulkan": []}, "back end fails")]
)
def test_a_missing_or_failing_gpu_leaves_the_cpu(file, monkeypatch, caplog, gpus, warning):
    monkeypatch.setattr(library, "gpus", lambda: gpus)  # the child process finds none, and so fails
    settings = assert_answers(file, gpu="vulkan")
    assert (settings["gpu"], settings["prefill"]["gpu_layers"]) == ("off", 0)
    assert warning in caplog.text


def test_threads_can_change_later_but_the_gpu_cannot(file):
    with edge.load(file, threads=1) as model:
        before = model.logits([5, 6, 7])
        model.configure(threads=2)
        np.testing.assert_allclose(model.logits([5, 6, 7]), before, atol=1e-2)
        with pytest.raises(SettingsError, match="only when a model is loaded"):
            model.configure(gpu_layers=1)


def test_show_describes_what_a_load_uses(file, capsys):
    assert main(["show", file, "--json"]) == 0
    facts, settings = json.loads(capsys.readouterr().out), assert_answers(file)
    assert (facts["architecture"], facts["engine_installed"]) == ("gpt2", True)
    for key in ("engine", "quant", "kv", "context"):
        assert facts[key] == settings[key]


def test_bench(file, capsys):
    command = ["bench", file, "--threads=1", "--prefill=8", "--decode=4", "--depth=0,16", "--repeats=1"]
    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["settings"]["engine"], report["logits_hash"]) == ("llamacpp", None)
    assert [result["tokens_per_second"]["median"] > 0 for result in report["results"]] == [True] * 4
    assert main(command) == 0
    assert capsys.readouterr().out.startswith("tiny: F32, llamacpp, f16 cache")


def test_a_load_uses_what_the_tuner_found(file, tmp_path, capsys):
    # The default is the most threads, so only a profile can account for one.
    flags = ["--budget", "2", "--max-cores", "1", "--json", "--report", str(tmp_path / "page.html")]
    assert tune.main([file, *flags]) == 0
    result = json.loads(capsys.readouterr().out)
    with edge.load(file) as model:
        assert model.settings["decode"] == result["decode"] and result["decode"]["threads"] == 1
    assert result["engine"] == "llamacpp"
    assert "no hash was compared" in (tmp_path / "page.html").read_text()
    Path(result["profile"]).unlink()
