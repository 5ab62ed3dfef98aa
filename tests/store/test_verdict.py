import json
import os
import re

import gguf
import pytest

import edge
from edge.board.detect import detect
from edge.board.memory import Memory
from edge.cli.main import main
from edge.config import profile_file
from edge.config.schema import check
from edge.errors import SettingsError, UnsupportedError
from edge.store import verdict
from edge.store.locate import locate
from edge.store.prepare import prepare
from edge.store.summary import summarise
from tests.formats.blank import blank_gguf


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def allow(monkeypatch):
    return lambda size: monkeypatch.setenv("EDGE_MEMORY", f"{size / 2**20:.20f}M")


@pytest.fixture
def file(tmp_path):
    return str(blank_gguf(tmp_path / "blank.gguf", width=256))


def total(source, **keywords):
    return summarise(source, **keywords)["memory"]["total"]


def check_fit(source, **keywords):
    verdict.check_fit(locate(source), check(keywords))


def refusal(source, **keywords):
    with pytest.raises(SettingsError, match="EDGE_MEMORY=unlimited") as caught:
        check_fit(source, **keywords)
    return str(caught.value)


@pytest.mark.parametrize(("type", "quant", "kv"), [("F16", "Q4_0", "q8"), ("Q3_K", None, "f16")])
def test_the_figures_are_those_of_the_loaded_model(tmp_path, home, type, quant, kv):
    path = blank_gguf(tmp_path / "blank.gguf", type, width=256, tied=False)
    facts = summarise(str(path), quant=quant, kv=kv, context=640)
    assert not home.exists()
    assert facts["parameters"] == sum(tensor.n_elements for tensor in gguf.GGUFReader(path).tensors)
    weights = prepare(path, quant).weights
    assert facts["size"] == sum(weight.size for weight in weights.values())
    assert facts["memory"]["weights"] == facts["size"] - weights["embedding"].size
    with edge.load(path, quant=quant, kv=kv, context=640) as model:
        assert facts["memory"]["cache"] == 640 * model.engine.cache_bytes_per_position


def test_a_recurrent_model_needs_the_same_at_any_context(shared_data):
    path = str(shared_data / "rwkv/tiny-rwkv-7v0-834K-FP32.bin")
    assert total(path, context=64) == total(path, context=4096) > total(path, quant="Q4_0")


def test_a_load_is_refused_before_packing(file, allow, home):
    allow(total(file) - 1)
    with pytest.raises(SettingsError, match="at a context of 4096, but EDGE_MEMORY allows"):
        edge.load(file)
    assert not (home / "cache/packed").exists()
    allow(total(file))
    edge.load(file).close()


def test_every_way_that_is_offered_fits(file, allow):
    allow(total(file, kv="f16") - 500_000)
    message = refusal(file, kv="f16")
    context, name = re.search(r"with context (\d+), or with kv q8, or as (\S+:Q8_0)\.", message).groups()
    check_fit(file, kv="f16", context=int(context))
    refusal(file, kv="f16", context=int(context) + 1)
    check_fit(file, kv="q8")
    edge.load(name, kv="f16").close()


def test_when_only_two_changes_together_fit_and_when_nothing_does(file, allow):
    allow(total(file, quant="Q4_0", context=128))
    assert f"It would fit as {file}:Q4_0 with context 128." in refusal(file)
    check_fit(f"{file}:Q4_0", context=128)
    allow(1 << 20)
    assert "Use a smaller model" in refusal(file)


def test_a_measured_profile_sets_the_context(file, allow):
    allow(total(file, context=256))
    refusal(file)
    profile_file.write(profile_file.measured_path(detect(), prepare(file).weights_hash), {"context": 256}, "")
    check_fit(file)


def test_busy_memory_only_warns(file, monkeypatch, caplog):
    monkeypatch.setattr(verdict, "board_memory", lambda: Memory(1 << 30, 1 << 20, "this board"))
    check_fit(file)
    assert "other programs leave only 1 MiB" in caplog.text


def test_a_warm_check_opens_no_source_until_it_changes(file, tmp_path, allow):
    allow(total(file))
    check_fit(file)
    state = os.stat(file)
    (tmp_path / "blank.gguf").write_bytes(bytes(state.st_size))
    os.utime(file, ns=(state.st_atime_ns, state.st_mtime_ns))
    check_fit(file)
    refusal(blank_gguf(tmp_path / "blank.gguf", width=256, layers=3))


def test_a_model_for_llamacpp_is_estimated_and_pulled(tmp_path, allow, capsys):
    path = str(blank_gguf(tmp_path / "new.gguf", architecture="novel", layers=3))
    assert main(["show", path, "--json", "--kv", "f16", "--context", "1024"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["architecture"], facts["engine"], facts["quant"]) == ("novel", "llamacpp", "F16")
    assert facts["memory"]["cache"] == 1024 * 3 * 2 * 64 * 2
    assert main(["show", path]) == main(["pull", path]) == 0
    assert re.search("an estimated .*for the llamacpp engine", capsys.readouterr().out, re.DOTALL)
    with pytest.raises(UnsupportedError):
        check_fit(path, engine="native")
    allow(total(path, context=512, kv="q8"))
    assert "It would fit with context 512." in refusal(path)


def test_show_in_words(file, allow, capsys):
    allow(total(file, context=1024))
    assert main(["show", file]) == 0
    assert "it won't fit; the longest context that fits is 1024" in capsys.readouterr().out
    assert main(["show", file, "--context", "5000"]) == 1
    assert "trained on 4096" in capsys.readouterr().err


def test_the_prefix_cache_and_the_batch_keep_to_the_memory_that_is_left(model_name, monkeypatch):
    for memory, sequences in (("320M", 1), ("420M", 2), ("8G", 16)):
        monkeypatch.setenv("EDGE_MEMORY", memory)
        with edge.load(model_name) as model:
            assert model.sequences == sequences
            assert memory == "8G" or 0 < model.settings["cache_mb"] <= (int(memory[:-1]) - 290) / 4
