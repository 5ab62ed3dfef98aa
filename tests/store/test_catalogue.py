"""Short names, from the catalogue to a download and back out of the cache."""

import json

import pytest

from edge.errors import ModelError
from edge.store.catalogue import entries, entry_for, on_hub, resolve
from edge.store.hub_names import Choice, choose, parse_name
from edge.store.locate import locate
from tests.formats.samples import tiny_folder
from tests.store.mock_hub import fetched, tiny_chat

LLAMA = "bartowski/Llama-3.2-1B-Instruct-GGUF"
PULLED = """
import json, sys
from edge.store.pulled import find, pulled
found = [each and each.name for each in map(find, sys.argv[1:])]
print(json.dumps([[(each.name, each.source, each.size) for each in pulled()], found, "numpy" in sys.modules]))
"""


def test_every_entry_is_reached_by_its_names_and_picks_its_file():
    names = [name for entry in entries() for name in (entry.name, *entry.aliases)]
    assert len(names) == len(set(names))
    for entry in entries():
        assert {resolve(name.upper()) for name in (entry.name, *entry.aliases)} == {entry.source}
        offered = [entry.file, "other-Q4_K_M.gguf"] if entry.file else ["config.json", "model.safetensors"]
        assert choose(parse_name(entry.source), None, offered) == Choice(entry.file, entry.quant)
        assert entry.draft is None or parse_name(resolve(entry.draft))
        assert bool(entry.tower_size) == bool(entry.file and "images" in entry.uses)


@pytest.mark.parametrize(
    ("name", "quant", "meant"),
    [
        ("All-MiniLM:Latest", None, "sentence-transformers/all-MiniLM-L6-v2"),
        ("llama3.2:1b", "q8_0", f"{LLAMA}:Q8_0"),
        ("llama3.2:1b:Q8_0", None, f"{LLAMA}:Q8_0"),
        ("llama3.2:1b-instruct-q8_0", None, f"{LLAMA}:Q8_0"),
        ("llama3.2:1b-instruct-fp16", None, f"{LLAMA}:F16"),
        ("llama3.2:1b-instruct-q4_K_M", None, f"{LLAMA}:Llama-3.2-1B-Instruct-Q4_K_M.gguf"),
        ("smollm2:1.7b", "Q8_0", "HuggingFaceTB/SmolLM2-1.7B-Instruct:Q8_0"),
        ("llama3.2:1b-text-q8_0", None, None),
        ("llama3.2:70b", None, None),
        ("owner/llama3.2", None, None),
    ],
)
def test_spellings(name, quant, meant):
    assert on_hub(name, quant) == meant
    assert resolve(name, quant) == (meant or name)


def test_an_instruct_model_of_its_own_is_not_taken_for_the_plain_one():
    assert "Instruct-2507" in resolve("qwen3:4b-instruct") and "Instruct" not in resolve("qwen3:4b")
    assert resolve("qwen3:4b-instruct-2507-q4_K_M") == resolve("qwen3:4b-instruct")


def test_a_local_path_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tiny_folder(tmp_path / "gemma3")
    assert locate("gemma3").source.path == locate("gemma3:Q4_0").source.path == folder


def test_an_unknown_name_is_answered_with_its_relatives():
    with pytest.raises(ModelError, match=r"Similar short names: llama3\.2:1b, llama3\.2:3b$"):
        locate("lama3.2:7b")
    with pytest.raises(ModelError, match="see edge list --available"):
        locate("zzz")


def test_from_pull_to_removal(hub, pull, command):
    served = hub.publish("llama3.2:1b")
    other = tiny_chat(hub.root / "Acme/Two/two-Q4_K_M.gguf")
    command("pull", "LLAMA3.2:1B")
    command("pull", "Acme/Two")
    assert fetched(hub) == {served.name, other.name}

    hub.requests.clear()
    asked = ["llama3.2:1B", f"hf.co/{LLAMA.lower()}:q4_k_m", "acme/two:latest", "llama3.2", str(served)]
    models, found, heavy = json.loads(pull(*asked, program=("-c", PULLED)).stdout)
    size = served.stat().st_size
    assert models == [["Acme/Two:Q4_K_M", "Acme/Two:Q4_K_M", size], ["llama3.2:1b", f"{LLAMA}:Q4_K_M", size]]
    assert (found, heavy) == (["llama3.2:1b", "llama3.2:1b", "Acme/Two:Q4_K_M", None, None], False)
    assert command("run", "llama3.2:1b", "--prompt", "Hi", "--max-tokens=2")
    command("remove", "llama3.2:1b")
    assert {item["name"] for item in json.loads(command("list", "--json"))} == {"Acme/Two:Q4_K_M"}
    assert not hub.requests


def test_safetensors_are_a_model_for_each_quantisation_and_go_with_the_last(hub, pull, command):
    entry = entry_for("smollm2:1.7b")
    tiny_folder(hub.root / entry.repo)
    script = "from edge.store.prepare import prepare; prepare('smollm2'); prepare('smollm2', 'Q8_0')"
    pull(program=("-c", script))
    models, found, _ = json.loads(pull("smollm2", f"{entry.repo}:Q8_0", program=("-c", PULLED)).stdout)
    assert [model[:2] for model in models] == [[entry.repo, entry.repo], [entry.name, entry.source]]
    assert found == [entry.name, entry.repo]
    assert "download" not in command("remove", "smollm2:1.7b-q8_0")
    assert "download" in command("remove", "smollm2")


def test_a_pull_reports_its_progress(hub, pull):
    served = hub.publish("llama3.2:1b")
    script = "from edge.store.pull import pull; pull('llama3.2:1b', lambda *each: print(*each))"
    size = served.stat().st_size
    lines = pull(program=("-c", script)).stdout.decode().splitlines()
    assert (lines[0], *lines[-2:]) == (
        "pulling manifest 0 0",
        f"pulling {served.name} {size} {size}",
        "packing 0 0",
    )
