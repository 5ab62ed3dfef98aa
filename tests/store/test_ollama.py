"""Models in Ollama's store: their names, their layers, and that Edge only reads them."""

import json

import pytest

import edge
from edge.cli.main import main
from edge.errors import EdgeError, ModelError
from edge.store import ollama
from edge.store.catalogue import entry_for, resolve
from edge.store.library import items, remove
from edge.store.locate import hub_name, locate
from edge.store.pulled import find, pulled
from tests.formats.rewrite import with_keys
from tests.store.mock_hub import tiny_chat
from tests.store.ollama_store import Store

HELLO = [{"role": "user", "content": "hello"}]
GO_CHATML = "{{ range .Messages }}<|im_start|>{{ .Role }}\n{{ .Content }}<|im_end|>\n{{ end }}"


@pytest.fixture
def weights(tmp_path):
    return tiny_chat(tmp_path / "tiny.gguf")


@pytest.fixture
def bare(weights):
    return with_keys(weights, weights.with_name("bare.gguf"), tokenizer__chat_template=None)


def prompt_of(name, messages=HELLO):
    with edge.load(name, context=256) as model:
        return model.detokenize(model.encode(messages)), model.fingerprint


def test_names_are_read_as_ollama_reads_them(store, weights):
    latest, tagged = (store.add(name, model=weights) for name in ("Mine/latest", "mine/q4_0"))
    theirs = store.add("registry.ollama.ai/someone/mine/latest", model=weights)
    hub = store.add("hf.co/Owner/Model-GGUF/Q4_K_M", model=weights)
    for name in ("mine", "MINE:Latest", "library/mine", "https://registry.ollama.ai/library/mine:latest"):
        assert resolve(name) == str(latest)
    assert [resolve(name) for name in ("mine:Q4_0", "someone/mine", "hf.co/owner/model-gguf:q4_k_m")] == [
        str(path) for path in (tagged, theirs, hub)
    ]
    for name in ("mine:7b", "*", "../library/mine", "./mine", "Owner/Model-GGUF:Q4_K_M"):
        assert resolve(name) == name
    assert hub_name("someone/mine") is None
    assert [each.name for each in pulled()] == [
        "hf.co/Owner/Model-GGUF:Q4_K_M",
        "Mine",
        "mine:q4_0",
        "someone/mine",
    ]
    assert (find("mine:latest").source, find("library/MINE").in_ollama) == (str(latest), True)


def test_the_users_store_comes_before_the_services(store, weights, tmp_path, monkeypatch):
    monkeypatch.delenv("OLLAMA_MODELS")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(ollama, "SERVICE_STORE", store.root)
    own = Store(tmp_path / ".ollama/models").add("both/latest", model=weights)
    _, only = (store.add(f"{name}/latest", model=weights) for name in ("both", "service"))
    assert (
        [each.source for each in pulled()] == [resolve("both"), resolve("service")] == [str(own), str(only)]
    )


def test_a_model_runs_in_place_and_the_store_is_left_alone(store, weights, capsys):
    store.add("mine/1b", model=weights, params='{"temperature":1}')
    before = store.state()
    with edge.load("mine:1b") as model, edge.load(weights) as plain:
        assert (model.name, model.fingerprint) == ("mine:1b", plain.fingerprint)
    remove(str(weights))
    assert main(["pull", "mine:1b", "--drop-download"]) == main(["show", "mine:1b"]) == 0
    assert '{"temperature":1}' in capsys.readouterr().out
    assert main(["ls", "--json"]) == 0
    listed = [(item["name"], item["kind"]) for item in json.loads(capsys.readouterr().out)]
    assert listed == [("mine:1b", "packed"), ("mine:1b", "ollama")]
    assert [item.kind for item in remove("MINE:1b")] == ["packed"] and not items()
    with pytest.raises(ModelError, match="in Ollama's store, where Edge deletes nothing"):
        remove("mine:1b")
    assert store.state() == before


def test_ollamas_copy_saves_a_download_but_yields_to_one(store, weights, hub, command):
    entry = entry_for("llama3.2:1b")
    manifest = store.add("llama3.2/1b", {"file_type": "Q4_K_M"}, model=weights)
    assert resolve("llama3.2:1b") == resolve("llama3.2:1b", "q4_k_m") == str(manifest)
    assert resolve("llama3.2:1b", "Q8_0") == f"{entry.repo}:Q8_0"
    unquantised = store.add("llama3.2/3b", {"file_type": "F16"}, model=weights)
    assert resolve("llama3.2:3b", "Q8_0") == str(unquantised)
    unquantised.unlink()
    hub.publish(entry.name)
    command("pull", entry.source)
    assert resolve("llama3.2:1b") == entry.source
    assert [(each.name, each.in_ollama) for each in pulled()] == [("llama3.2:1b", False)]


def test_what_has_no_weights_to_run_is_refused_by_name(store, weights):
    store.add("cloud/latest", {"remote_host": "https://ollama.invalid"})
    store.add("mlx/latest", tensor="weights")
    store.add("lost/latest", model="gone")
    next(blob for blob in (store.root / "blobs").iterdir() if blob.read_bytes() == b"gone").unlink()
    store.add("cut/latest", model=weights).write_text('{"config": ')
    outside = store.add("outside/latest", model=weights)
    outside.write_text(outside.read_text().replace("sha256:", "../../sha256:"))
    causes = {
        "cloud": "Ollama's servers",
        "mlx": "MLX",
        "lost": "lost its",
        "cut": "damaged",
        "outside": "damaged",
    }
    for name, cause in causes.items():
        with pytest.raises(ModelError, match=f"{name}.*{cause}"):
            locate(name)
    assert pulled() == []


def test_a_file_without_a_template_gets_its_familys(store, bare, caplog):
    store.add("chat/latest", model=bare, template=GO_CHATML)
    store.add("base/latest", model=bare, template="{{ .Prompt }}")
    store.add("odd/latest", {"renderer": "functiongemma"}, model=bare, template=GO_CHATML)
    assert prompt_of("chat")[0] == "<|im_start|>user\nhello<|im_end|>\n<|im_start|>assistant\n"
    for name in ("base", "odd"):
        with pytest.raises(EdgeError, match="no chat template"):
            prompt_of(name)
    assert caplog.messages == [
        "odd can only continue a text, since Edge doesn't have its renderer functiongemma"
    ]


def test_a_modelfiles_system_and_messages_open_a_chat(store, weights):
    system = """It's "{{ 7 * 7 }}" %} \\n 🙂\n"""
    history = json.dumps([{"role": "user", "content": "1"}, {"role": "assistant", "content": "2"}])
    store.add("plain/latest", model=weights)
    store.add("custom/latest", model=weights, system=system, messages=history)
    (plain, first), (custom, second) = prompt_of("plain"), prompt_of("custom")
    assert (plain, custom) == ("hello:", f"{system}12hello:") and first != second
    assert prompt_of("custom", [{"role": "system", "content": "own"}, *HELLO])[0] == "own12hello:"
    assert len(items()) == 1


def test_an_adapter_layer_is_not_passed_over(store, weights):
    store.add("tuned/latest", model=weights, adapter="not an adapter")
    with pytest.raises(ModelError, match="To run tuned without it, set adapter to off"):
        edge.load("tuned")
    edge.load("tuned", adapter="off").close()
