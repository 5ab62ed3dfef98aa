"""Dropping a download once it is packed, and adapters by name, against the small hub of mock_hub.py."""

import json
import os

import pytest
from msgspec.structs import replace

import edge
from edge.cli.main import main
from edge.errors import EdgeError, ModelError
from edge.store.hub import save_listing
from edge.store.library import items, remove
from edge.store.listing import Listing, read_listing
from edge.store.locate import locate
from edge.store.summary import summarise
from edge.util.download import hub_dir
from edge.util.receipts import receipt_of, save_receipt
from tests.formats.blank import blank_gguf
from tests.store.mock_hub import COMMIT
from tests.store.tiny_models import logits, runnable_folder, write_adapter


@pytest.fixture
def served(hub, in_process):
    runnable_folder(hub.root / "owner/tiny")
    blank_gguf(hub.root / "owner/ggufs/m-Q4_0.gguf", "Q4_0", split_max_tensors=12)
    blank_gguf(hub.root / "owner/ggufs/m-Q8_0.gguf", "Q8_0")
    return hub


def weights_here():
    return sorted(path.name for path in hub_dir().rglob("*") if path.suffix in (".gguf", ".safetensors"))


def packed_path(name):
    (item,) = (item for item in items() if (item.name, item.kind) == (name, "packed"))
    return item.files[0]


@pytest.mark.parametrize("name", ["owner/tiny", "owner/ggufs:Q4_0"])
def test_everything_works_from_the_packed_file_alone(served, name, capsys):
    expected, facts = logits(name, kv="f16", context=16), summarise(name, kv="f16", context=16)
    assert weights_here()
    assert main(["pull", name, "--drop-download"]) == 0
    assert "was dropped" in capsys.readouterr().out and not weights_here()

    served.requests.clear()
    for estimate in hub_dir().with_name("needs").iterdir():
        estimate.unlink()
    assert remove(None) == []
    assert logits(name, kv="f16", context=16) == expected
    assert summarise(name, kv="f16", context=16) | {"board": None} == facts | {"board": None}
    for command in (["pull", name], ["run", name, "--raw", "--prompt=a", "--max-tokens=1"]):
        assert main(command) == 0
    capsys.readouterr()
    main(["doctor", name, "--json"])
    found = json.loads(capsys.readouterr().out)
    assert found["settings"]["quant"] == facts["quant"] and not found["errors"]
    assert [(item.kind, item.dropped, item.leftover) for item in items()] == [
        ("download", True, None),
        ("packed", False, None),
    ]
    remove(name)
    assert {path.name for path in hub_dir().parent.rglob("*") if path.is_file()} <= {".lock", ".budget"}
    assert not served.requests


def test_a_rebuild_fetches_the_same_revision_and_keeps_what_is_good(served):
    expected = logits("owner/tiny", drop_download=True)
    first = packed_path("owner/tiny:Q8_0")
    inode = first.stat().st_ino
    # As if another file of the repository had been pulled since, from a later revision.
    folder = hub_dir() / "owner/tiny"
    save_listing(folder, Listing("d" * 40, read_listing(folder).sizes))

    served.requests.clear()
    logits("owner/tiny", quant="Q4_0")
    assert served.requests and all(f"/resolve/{COMMIT}/" in path for path in served.requests)
    assert not weights_here() and first.stat().st_ino == inode

    os.truncate(first, 1000)
    assert logits("owner/tiny", drop_download=False) == expected
    assert weights_here() and not any(item.leftover or item.dropped for item in items())
    assert len(items()) == 3


def test_a_rebuild_that_cannot_fetch_names_the_model_and_deletes_nothing(served):
    expected = logits("owner/tiny", drop_download=True)
    served.broken.update(path.name for path in (served.root / "owner/tiny").glob("*.safetensors"))
    with pytest.raises(ModelError, match=f"owner/tiny:Q4_0 .* dropped after packing.* {COMMIT} .* 404"):
        edge.load("owner/tiny:Q4_0")
    assert logits("owner/tiny") == expected


def test_a_file_keeps_its_revision_when_a_later_one_is_pulled(served):
    logits("owner/ggufs:Q8_0")
    folder = hub_dir() / "owner/ggufs"
    save_receipt(folder, "m-Q8_0.gguf", replace(receipt_of(folder, "m-Q8_0.gguf"), revision="b" * 40))
    logits("owner/ggufs:Q4_0", drop_download=True)
    logits("owner/ggufs:Q8_0", drop_download=True)
    assert [locate(f"owner/ggufs:{tag}").hub.revision for tag in ("Q8_0", "Q4_0")] == ["b" * 40, COMMIT]
    remove("owner/ggufs:Q8_0")
    assert locate("owner/ggufs:Q4_0").packed


def test_a_packed_file_that_does_not_read_back_saves_the_download(served):
    expected, path = logits("owner/tiny"), packed_path("owner/tiny:Q8_0")
    state = path.stat()
    with path.open("r+b") as file:  # as a failing card would, with no change to the file's time
        file.seek(100)
        file.write(b"damage")
    os.utime(path, ns=(state.st_atime_ns, state.st_mtime_ns))
    with pytest.raises(EdgeError, match="doesn't read back"):
        edge.load("owner/tiny", drop_download=True)
    assert weights_here() and logits("owner/tiny") == expected


def test_a_file_of_the_user_is_never_deleted(served, tmp_path, caplog):
    own = runnable_folder(tmp_path / "own")
    logits(own, drop_download=True)
    assert len(list(own.glob("*.safetensors"))) == 2

    logits("owner/ggufs:Q8_0")
    download = hub_dir() / "owner/ggufs/m-Q8_0.gguf"
    logits(download, drop_download=True)
    (hub_dir() / "owner/ggufs").rename(tmp_path / "moved")
    (hub_dir() / "owner/ggufs").symlink_to(tmp_path / "moved")
    logits("owner/ggufs:Q8_0", drop_download=True)
    assert download.exists() and "behind a link" in caplog.text


def test_llamacpp_gets_its_file_back_and_keeps_it(served, caplog):
    logits("owner/ggufs:Q8_0", drop_download=True)
    assert main(["pull", "owner/ggufs:Q8_0", "--engine=llamacpp", "--drop-download"]) == 0
    logits("owner/ggufs:Q8_0", drop_download=True)
    assert weights_here() == ["m-Q8_0.gguf"] and "the llamacpp engine runs from it" in caplog.text


def test_adapters_from_the_hub_need_no_source_and_are_fetched_once(served):
    width = json.loads((served.root / "owner/tiny/config.json").read_text())["hidden_size"]
    local = write_adapter(served.root / "owner/lora", width)
    write_adapter(served.root / "owner/loras/second", width)
    write_adapter(runnable_folder(served.root / "owner/both"), width)
    plain, expected = logits("owner/tiny", drop_download=True), logits("owner/tiny", adapter=local)
    assert plain != expected
    for _ in range(2):
        served.requests.clear()
        assert logits("owner/tiny", adapter="owner/lora") == expected
        assert logits("owner/tiny", adapter="owner/loras:second") == expected
        assert logits("owner/both", drop_download=True) == expected
        assert logits("owner/both", adapter="off") == plain
    assert not served.requests
    with pytest.raises(ModelError, match="owner/lora is a LoRA adapter, not a model"):
        edge.load("owner/lora")
    with pytest.raises(ModelError, match="owner/loras on the hub has neither adapter_config"):
        edge.load("owner/tiny", adapter="owner/loras")
