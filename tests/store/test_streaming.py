"""The memory check knows that experts can stay on disk."""

import json
import mmap
from pathlib import Path

import pytest

import edge
from edge.board.memory import Memory
from edge.cli.main import main
from edge.daemon.service.catalogue import ModelSpec, ServedModel
from edge.daemon.worker.loader import Loader
from edge.errors import SettingsError
from edge.formats.gguf import read_gguf
from edge.store import estimate, verdict
from edge.store.estimate import PYTHON
from edge.store.locate import locate
from edge.store.summary import summarise
from tools.fixtures import random_model
from tools.fixtures.shapes import Shape

MIB = 1 << 20
SHAPE = Shape(256, 256, 4, 4, 2, 275, "Q4_K_M", "qwen3moe", experts=128, chosen=2)  # 60 MiB of experts


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("streaming") / "mixture.gguf"
    random_model.write_hollow(path, SHAPE)
    return str(path)


@pytest.fixture(scope="module")
def mapped(file):
    """The bytes that it needs with every expert in memory."""
    return summarise(file, experts_mb=0)["memory"]["total"]


@pytest.fixture
def allow(monkeypatch):
    return lambda size: monkeypatch.setenv("EDGE_MEMORY", f"{size / MIB:.20f}M")


@pytest.mark.parametrize("engine", ["native", "llamacpp"])
def test_a_token_reads_only_the_experts_that_it_chooses(file, engine):
    facts = summarise(file, engine=engine)
    experts = sum(
        tensor.data.size for name, tensor in read_gguf(Path(file)).tensors.items() if "exps" in name
    )
    assert facts["memory"]["weights"] - facts["read_per_token"] == experts * 126 // 128


def test_a_model_that_just_fits_is_not_streamed(file, mapped, allow):
    allow(mapped)
    assert "experts" not in summarise(file)
    allow(mapped - 1)
    assert "experts" in summarise(file)


def test_show_pull_doctor_and_load_agree_on_a_budget_that_fits(file, mapped, allow, capsys):
    allow(limit := mapped - 30 * MIB)
    facts = summarise(file)
    assert facts["fits"] and limit - 10 * MIB < facts["memory"]["total"] < limit
    assert facts["board"]["longest_context"] > facts["context"]
    budget = facts["experts"]["cache"] // MIB
    assert main(["show", file]) == main(["pull", file]) == 0
    printed = capsys.readouterr()
    assert f"into a cache of {budget} MiB" in printed.out and "experts don't fit in memory" in printed.err
    main(["doctor", file, "--json"])
    assert f'"experts_mb": {budget}' in json.dumps(json.loads(capsys.readouterr().out))
    with edge.load(file) as model:
        assert model.settings["experts_mb"] == budget and model.settings["cache"]


def test_streaming_leaves_the_prefix_cache_a_share_of_the_room(file, allow):
    allow(summarise(file, experts_mb=1)["memory"]["total"] + 48 * MIB)
    with edge.load(file) as model, edge.load(file, cache=False) as uncached:
        assert model.settings["cache_mb"] == 9
        assert uncached.settings["experts_mb"] - model.settings["experts_mb"] == 6


def test_it_is_refused_only_if_the_dense_part_and_the_smallest_cache_dont_fit(file, allow):
    least = summarise(file, experts_mb=1)["memory"]["total"]
    allow(least)
    assert summarise(file)["fits"]
    allow(least - 1)
    with pytest.raises(SettingsError, match=r"with its experts on disk, but .* It would fit with context"):
        edge.load(file)


@pytest.mark.parametrize("experts_mb", [0, 100])
def test_a_budget_that_was_asked_for_is_obeyed_or_refused(file, mapped, allow, experts_mb):
    allow(mapped - 30 * MIB)
    with pytest.raises(SettingsError, match="It would fit with experts_mb left out"):
        edge.load(file, experts_mb=experts_mb)


def test_a_budget_below_the_smallest_cache_is_refused(tmp_path):
    random_model.write_hollow(path := tmp_path / "wide.gguf", Shape(**vars(SHAPE) | {"chosen": 8}))
    with pytest.raises(SettingsError, match="experts_mb is 1, but wide needs at least 3"):
        edge.load(path, experts_mb=1)


def test_the_budget_leaves_alone_what_other_programs_hold(file, mapped, monkeypatch):
    free = mapped - 30 * MIB
    monkeypatch.setattr(verdict, "board_memory", lambda: Memory(8 << 30, free - PYTHON, "this board"))
    facts = summarise(file)
    assert "experts" in facts and facts["memory"]["total"] < free


def test_the_daemon_streams_to_keep_within_its_budget(file, mapped):
    budget = mapped - 30 * MIB
    spec = ModelSpec(None, file, None, {}, False, budget, 1, ())
    assert ServedModel(spec, size=Loader().measure(file, {})).over_budget()
    served = ServedModel(spec, size=Loader().measure(file, {}, budget))
    assert not served.over_budget()
    assert Loader().measure(file, served.keywords(gpu=False)) == served.size


def test_an_estimate_that_was_made_with_another_page_size_is_made_again(file, monkeypatch):
    """An expert's slot is whole pages."""
    made, original = [], estimate.estimate_memory
    estimate.cached_estimate(files := locate(file), "q8", None)
    monkeypatch.setattr(estimate, "estimate_memory", lambda *given: made.append(given) or original(*given))
    for page, count in ((mmap.PAGESIZE, 0), (4 * mmap.PAGESIZE, 1)):
        monkeypatch.setattr(mmap, "PAGESIZE", page)
        estimate.cached_estimate(files, "q8", None)
        assert len(made) == count
