"""A load locates its model once and describes it once."""

import sys
from collections import Counter
from types import SimpleNamespace

import pytest

import edge
from edge.cli.main import main
from edge.errors import SettingsError
from edge.formats.gguf import read_gguf
from edge.formats.safetensors import read_safetensors
from edge.formats.source import source_at
from edge.models import describe, record
from edge.store import hub
from edge.store.locate import locate
from tests.engines.llamacpp.test_loading import write_gpt2
from tests.formats.blank import blank_gguf

STEPS = {
    locate.__code__: "located",
    source_at.__code__: "listed",
    read_gguf.__code__: "read",
    read_safetensors.__code__: "read",
    describe.__code__: "described",
    record.__code__: "graphs",
}
# A cold load builds one graph for the memory estimate, and one to run.
COLD = {"located": 1, "listed": 1, "read": 1, "described": 1, "graphs": 2}
WARM = {"located": 1, "listed": 1, "graphs": 1}


def steps_of(action):
    """Counts the calls themselves, so it doesn't matter how a module has imported the function."""
    counts = Counter()

    def count(frame, event, _):
        if event == "call" and frame.f_code in STEPS:
            counts[STEPS[frame.f_code]] += 1

    sys.setprofile(count)
    try:
        action()
    finally:
        sys.setprofile(None)
    return counts


def steps_of_a_load(name):
    return steps_of(lambda: edge.load(name, threads=1).close())


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("EDGE_MEMORY", "1G")


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Stands in for the hub, which then has owner/tiny. Returns its listing of the file."""
    data = blank_gguf(tmp_path / "m-Q8_0.gguf", "Q8_0").read_bytes()
    file = SimpleNamespace(rfilename="m-Q8_0.gguf", size=len(data))
    monkeypatch.setattr(
        "huggingface_hub.model_info", lambda *_, **__: SimpleNamespace(sha="c", siblings=[file])
    )
    monkeypatch.setattr(hub, "fetch", lambda repo, name, folder, revision: (folder / name).write_bytes(data))
    monkeypatch.setattr(hub.HubModel, "_read_start", lambda self, name, count, write: write(data))
    return file


@pytest.mark.parametrize("memory", ["1G", "unlimited"])
@pytest.mark.parametrize("kind", ["file", "folder"])
def test_a_file_and_a_folder(small_folder, tmp_path, monkeypatch, kind, memory):
    monkeypatch.setenv("EDGE_MEMORY", memory)
    path = blank_gguf(tmp_path / "tiny.gguf") if kind == "file" else small_folder
    assert steps_of_a_load(path) == COLD
    assert steps_of_a_load(path) == WARM


def test_a_hub_name(served):
    assert steps_of_a_load("owner/tiny") == COLD
    assert steps_of_a_load("owner/tiny") == WARM


def test_a_large_hub_model_is_also_previewed(served):
    """Its headers are checked before the download. They are another set of files, described once too."""
    served.size = 600 << 20
    assert steps_of_a_load("owner/tiny") == {
        "located": 1,
        "listed": 2,
        "read": 2,
        "described": 2,
        "graphs": 3,
    }
    assert steps_of_a_load("owner/tiny") == WARM


def test_the_fall_back_to_llamacpp(tmp_path):
    """The native engine's refusal is not remembered, so it gets the model as soon as it supports it."""
    path = write_gpt2(tmp_path / "gpt2.gguf")
    for _ in ("cold", "warm"):
        assert steps_of_a_load(path) == {"located": 1, "listed": 1, "read": 1, "described": 1}
    assert steps_of(lambda: edge.load(path, engine="llamacpp").close()) == {"located": 1, "listed": 1}


@pytest.mark.parametrize("command", ["pull", "show"])
def test_the_commands(tmp_path, command):
    path = str(blank_gguf(tmp_path / "tiny.gguf"))
    assert steps_of(lambda: main([command, path])) == COLD | {"graphs": 1}


def test_the_advice_in_a_refusal(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_MEMORY", "1M")
    path = blank_gguf(tmp_path / "tiny.gguf")

    def refused():
        with pytest.raises(SettingsError, match="Use a smaller model"):
            edge.load(path)

    steps = steps_of(refused)
    assert (steps["located"], steps["read"], steps["described"]) == (1, 1, 1)
