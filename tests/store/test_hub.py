"""Downloads, against a small hub on a loopback port."""

import json

import pytest

from tests.formats.blank import blank_gguf
from tests.formats.samples import tiny_folder
from tests.store.mock_hub import fetched


@pytest.mark.parametrize("sharded", [False, True])
def test_only_what_is_needed_is_fetched_and_only_once(hub, pull, tmp_path, sharded):
    served = tiny_folder(hub.root / "owner/tiny", sharded=sharded)
    needed = {file.name for file in served.iterdir()}
    for extra in ("pytorch_model.bin", "consolidated.safetensors", "trainer_state.json"):
        (served / extra).write_text("not needed")

    first = pull("owner/tiny")
    assert first.stdout == b"tiny\n", first.stderr
    assert b"owner/tiny is not a file or folder here" in first.stderr
    assert b"safetensors: 100%" in first.stderr
    assert b"\r" not in first.stderr
    assert fetched(hub) == needed
    assert (tmp_path / "home/cache/hub/owner/tiny/config.json").exists()

    hub.requests.clear()
    second = pull("owner/tiny")
    assert (second.stdout, second.stderr, hub.requests) == (b"tiny\n", b"", [])


def test_an_unfinished_download_is_finished(hub, pull, tmp_path):
    tiny_folder(hub.root / "owner/tiny")
    hub.broken.add("model.safetensors")
    assert b"downloading it from the Hugging Face hub failed: 404" in pull("owner/tiny").stderr
    hub.broken.clear()
    assert pull("owner/tiny").stdout == b"tiny\n"
    (tmp_path / "home/cache/hub/owner/tiny/model.safetensors").unlink()
    assert pull("owner/tiny").stdout == b"tiny\n"


def test_a_local_folder_wins(hub, pull, tmp_path):
    tiny_folder(tmp_path / "owner/tiny")
    assert (pull("owner/tiny").stdout, hub.requests) == (b"tiny\n", [])


@pytest.mark.parametrize(
    ("name", "variables", "cause"),
    [
        ("models/tpyo", {}, "is not a file or folder here, and the Hugging Face hub has no such model"),
        ("owner/gated", {}, "accept its terms"),
        ("owner/ggufs", {}, "name one of these as owner/ggufs:TAG: Q2_K, Q4_0"),
        ("owner/ggufs", {"HF_HUB_OFFLINE": "1"}, "downloading it from the Hugging Face hub failed"),
    ],
)
def test_errors(hub, pull, tmp_path, name, variables, cause):
    (hub.root / "owner/ggufs").mkdir(parents=True)
    (hub.root / "owner/ggufs/small-Q2_K.gguf").touch()
    (hub.root / "owner/ggufs/small-Q4_0.gguf").touch()
    last = pull(name, **variables).stderr.decode().splitlines()[-1]
    assert last.startswith(f"ModelError: {name} ")
    assert cause in last
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize("path", ["models/tpyo.gguf", "./models/tpyo", "models/tpyo/", "tpyo", "a/b/c"])
def test_what_can_only_be_a_path_never_reaches_the_hub(hub, pull, path):
    assert pull(path).stderr.startswith(f"ModelError: {path}: no such file or folder".encode())
    assert not hub.requests


def listed(command):
    return [(item["name"], item["kind"]) for item in json.loads(command("list", "--json"))]


def test_tags_from_download_to_removal(hub, command, tmp_path):
    served = hub.root / "owner/ggufs"
    blank_gguf(served / "Q4_0/m-Q4_0.gguf", "Q4_0", split_max_tensors=12)
    for name in ("m-Q8_0", "m-Q5_0", "mmproj-Q8_0"):
        blank_gguf(served / f"{name}.gguf", name[-4:])
    assert command("pull", "hf.co/owner/ggufs:q4_0", "--mmproj=off").startswith("m-Q4_0 (Q4_0")
    assert command("pull", "owner/ggufs", "--mmproj=off").startswith("m-Q8_0 (Q8_0")
    assert fetched(hub) == {"m-Q8_0.gguf", *(f"Q4_0/m-Q4_0-0000{n}-of-00002.gguf" for n in (1, 2))}

    hub.requests.clear()
    command("run", "owner/ggufs:m-Q8_0.gguf", "--raw", "--prompt=a", "--max-tokens=1")
    command("pull", "owner/ggufs", "--quant=Q4_0", "--mmproj=off")
    both = [(f"owner/ggufs:{tag}", kind) for tag in ("Q4_0", "Q8_0") for kind in ("download", "packed")]
    assert listed(command) == both
    assert "holds nothing for owner/ggufs:Q5_0" in command("remove", "owner/ggufs:Q5_0", status=1)
    command("remove", "owner/ggufs:q4_0")
    assert listed(command) == both[2:]
    command("remove", "owner/ggufs")
    assert {path.name for path in (tmp_path / "home").rglob("*") if path.is_file()} <= {".lock", ".budget"}
    assert not hub.requests


def test_a_tag_on_safetensors_is_the_quant(hub, pull, command, tmp_path):
    tiny_folder(hub.root / "owner/tiny")
    assert b"doesn't make them" in pull("owner/tiny:Q5_K_M").stderr
    assert not fetched(hub)
    assert pull("owner/tiny:q4_0").stdout == pull("owner/tiny").stdout == b"tiny\n"
    (tmp_path / "home/cache/hub/owner/tiny/.cut.incomplete").write_text("half of a download")
    command("remove", "--leftovers")
    command("remove", "owner/tiny:Q8_0")
    assert listed(command) == [("owner/tiny", "download"), ("owner/tiny:Q4_0", "packed")]


def test_a_model_that_is_too_large_is_not_downloaded(hub, command, tmp_path):
    for type in ("Q8_0", "Q4_0"):
        blank_gguf(hub.root / f"owner/big/m-{type}.gguf", type, width=1024, layers=12, context=64)
    assert "It would fit as owner/big:Q4_0." in command("pull", "owner/big", status=1, EDGE_MEMORY="160M")
    far = json.loads(command("show", "owner/big:Q4_0", "--json"))
    assert fetched(hub) == {"m-Q8_0.gguf (start)", "m-Q4_0.gguf (start)"}
    assert not (tmp_path / "home").exists()
    command("pull", "owner/big:Q4_0", EDGE_MEMORY="160M")
    near = json.loads(command("show", "owner/big:Q4_0", "--json"))
    assert (far["on_disk"], near["on_disk"], far["memory"]) == (False, True, near["memory"])


def test_a_codebook_type_is_offered_and_then_fits(hub, command):
    for type in ("Q8_0", "IQ2_XXS"):
        blank_gguf(hub.root / f"owner/big/m-{type}.gguf", type, width=1024, layers=9, context=64)
    assert "as owner/big:IQ2_XXS." in command("pull", "owner/big:Q8_0", status=1, EDGE_MEMORY="120M")
    command("pull", "owner/big:IQ2_XXS", EDGE_MEMORY="120M")


def test_one_file_is_fetched_once(hub, pull):
    tiny_folder(hub.root / "owner/tiny")
    script = (
        "from edge.util.download import hub_file; print(hub_file('owner/tiny', 'config.json').read_text())"
    )
    assert b"llama" in pull(program=("-c", script)).stdout
    hub.requests.clear()
    assert b"llama" in pull(program=("-c", script)).stdout and not hub.requests
