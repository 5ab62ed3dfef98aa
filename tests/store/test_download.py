"""Downloads that are spoilt, killed, or left by the release, against the small hub of mock_hub.py."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from edge.cli.main import main
from edge.errors import ModelError
from edge.store.library import items
from edge.util.download import fetch, hub_dir, hub_file, mend
from edge.util.receipts import HUB_CLIENT_NOTES, RECEIPTS
from tests.conftest import ROOT
from tests.daemon.parts import until
from tests.store.mock_hub import COMMIT, offline, real_etag, tiny_chat
from tests.store.tiny_models import flip, logits, runnable_folder, write_adapter

NAME, GGUF, FILE = "owner/tiny", "owner/gguf", "m-Q4_K_M.gguf"


@pytest.fixture
def served(hub, in_process):
    tiny_chat(hub.root / GGUF / FILE)
    return runnable_folder(hub.root / NAME)


def shard_of(folder):
    return min(folder.glob("*.safetensors")).name


def is_whole(hub, repo):
    return all(
        (hub_dir() / repo / each.name).read_bytes() == each.read_bytes()
        for each in (hub.root / repo).iterdir()
    )


def as_released(hub, repo, notes=True):
    """The release's cache: a plain listing, and huggingface_hub's notes, unless a power cut emptied them."""
    shutil.copytree(hub.root / repo, folder := hub_dir() / repo)
    sizes = {file.name: file.stat().st_size for file in folder.iterdir()}
    (folder / ".listing").write_text(json.dumps({"revision": COMMIT, "sizes": sizes}, separators=",:"))
    (folder / HUB_CLIENT_NOTES).mkdir(parents=True)
    for file in sizes:
        note = f"{COMMIT}\n{real_etag(file, (folder / file).read_bytes())}\n{time.time()}\n"
        (folder / HUB_CLIENT_NOTES / f"{file}.metadata").write_text(note * notes)
    return folder


def test_a_file_that_arrives_with_zeros_is_fetched_again(hub, served):
    hub.spoilt.update([shard_of(served), "tokenizer.json"])
    assert logits(NAME) == logits(served) and is_whole(hub, NAME)


def test_a_file_that_never_has_its_hash_is_refused_and_leaves_nothing(hub, served):
    hub.spoilt[FILE] = 99
    with pytest.raises(
        ModelError, match=f"{FILE} of {GGUF} was downloaded 3 times, and never had the hub's hash"
    ):
        logits(GGUF)
    assert not items()


@pytest.mark.parametrize("etag", [lambda content: hashlib.sha1(content).hexdigest(), lambda _: "v1"])
def test_a_mirror_with_other_etags(hub, served, etag):
    hub.etag, expected = lambda _, content: etag(content), logits(served, quant="Q4_0")
    logits(NAME)
    flip(hub_dir() / NAME / shard_of(served), -99)
    assert logits(NAME, quant="Q4_0") == expected and is_whole(hub, NAME)


def test_three_kills_cost_no_byte_twice_and_leave_nothing(hub, served):
    size, hub.stall_after = (hub.root / GGUF / FILE).stat().st_size, 1 << 16
    script = (
        "from huggingface_hub import constants; constants.DOWNLOAD_CHUNK_SIZE = 1 << 16\n"
        f"from edge.util.download import hub_file; hub_file({GGUF!r}, {FILE!r})"
    )
    for kills in (1, 2, 3):
        with subprocess.Popen(
            [sys.executable, "-c", script], cwd=ROOT, env=os.environ | hub.environment
        ) as child:
            try:
                until(lambda: [item.size for item in items()] == [kills << 16])  # noqa: B023
            finally:
                child.kill()
    assert items()[0].leftover
    hub.stall_after = None
    assert main(["pull", GGUF]) == 0
    assert hub.sent[FILE] == size and is_whole(hub, GGUF)
    assert [item.kind for item in items()] == ["download", "packed"]


def test_what_cannot_be_resumed_is_deleted(hub, served):
    (folder := as_released(hub, GGUF)).joinpath(FILE).unlink()
    (folder / HUB_CLIENT_NOTES / "abc.def.1234.incomplete").write_text("of the release")
    (folder / f".{hashlib.sha256(FILE.encode()).hexdigest()[:16]}.{'0' * 64}.incomplete").write_text("older")
    assert main(["pull", GGUF]) == 0
    assert not list(folder.rglob("*.incomplete"))


@pytest.mark.parametrize("notes", [True, False])
def test_the_releases_downloads_need_no_network(hub, served, notes):
    folder = as_released(hub, NAME, notes)
    with offline():
        assert logits(NAME) == logits(served)
    assert (folder / RECEIPTS).exists() == notes and not hub.requests


@pytest.mark.parametrize("notes", [True, False])
@pytest.mark.parametrize("repo", [NAME, GGUF])
@pytest.mark.parametrize("left", ["empty", "short", "zeros"])
def test_what_a_power_cut_left_of_the_releases_download_is_mended_by_its_use(hub, served, repo, left, notes):
    folder = as_released(hub, repo, notes)
    for file in (hub.root / repo).iterdir():
        state = (folder / file.name).stat()
        os.truncate(folder / file.name, 0 if left == "empty" else file.stat().st_size * 7 // 8)
        if left == "zeros":
            os.truncate(folder / file.name, file.stat().st_size)
        os.utime(folder / file.name, ns=(state.st_atime_ns, state.st_mtime_ns))
    assert logits(repo) == logits(served if repo == NAME else hub.root / GGUF / FILE)
    assert is_whole(hub, repo)
    assert not list(folder.glob("*.edited")) or (not notes and left != "empty")  # nothing says what it was


def test_llamacpp_gets_a_download_only_after_a_check(hub, served):
    flip(as_released(hub, GGUF) / FILE, -99)
    assert main(["pull", GGUF, "--engine=llamacpp"]) == 0 and is_whole(hub, GGUF)


@pytest.mark.parametrize("position", [0, -99])
def test_a_download_that_has_decayed_is_never_packed(hub, served, position):
    logits(NAME)
    flip(path := hub_dir() / NAME / shard_of(served), position)
    with offline():
        with pytest.raises(ModelError, match=f"{path} is damaged, and can't be fetched again: .*ffline"):
            logits(NAME, quant="Q4_0")
        assert logits(NAME) == logits(served)
    hub.sent.clear()
    assert logits(NAME, quant="Q4_0") == logits(served, quant="Q4_0")
    assert list(hub.sent) == [path.name] and not any(item.leftover for item in items())


def test_adapters_and_tokenizers_are_checked_as_they_are_read(hub, served):
    local = write_adapter(hub.root / "owner/lora", 64)
    expected = logits(NAME, adapter="owner/lora")
    flip(hub_dir() / "owner/lora/adapter_model.safetensors", -9)
    assert logits(NAME, adapter="owner/lora") == expected == logits(NAME, adapter=local)
    flip(hub_file(NAME, "tokenizer.json"), 999)
    assert hub_file(NAME, "tokenizer.json").read_bytes() == (served / "tokenizer.json").read_bytes()


def written_later(path, content):
    path.write_bytes(content)
    os.utime(path, (later := time.time() + 60, later))
    return content


@pytest.mark.parametrize("released", [True, False])
def test_an_edited_config_stays_in_use(hub, served, released, caplog):
    as_released(hub, NAME) if released else logits(NAME)
    config = json.loads((served / "config.json").read_text()) | {"rms_norm_eps": 0.5}
    unedited = logits(served)
    for folder in (served, hub_dir() / NAME):
        written_later(folder / "config.json", json.dumps(config).encode())
    with offline():
        assert logits(NAME) == logits(served) != unedited and "is used as it is" in caplog.text


@pytest.mark.parametrize("released", [True, False])
def test_edited_weights_are_kept_beside_the_hubs(hub, served, released):
    as_released(hub, GGUF) if released else logits(GGUF)
    flip(path := hub_dir() / GGUF / FILE, -99)
    edited = written_later(path, path.read_bytes())
    logits(GGUF)
    assert is_whole(hub, GGUF) and path.with_name(f"{FILE}.edited").read_bytes() == edited


def test_decay_in_a_copied_cache_is_no_edit(hub, served):
    logits(GGUF)
    written_later(path := hub_dir() / GGUF / FILE, path.read_bytes())
    expected = logits(GGUF)
    flip(path, -99)
    assert mend(GGUF, FILE, None) and logits(GGUF) == expected and not list(path.parent.glob("*.edited"))


def test_a_users_link_in_a_download_is_left_alone(hub, served, tmp_path):
    logits(NAME)
    shard = hub_dir() / NAME / shard_of(served)
    flip(own := shard.rename(tmp_path / "own"), -99, 1)
    shard.symlink_to(own)
    content = own.read_bytes()
    logits(NAME, quant="Q4_0")
    assert shard.is_symlink() and own.read_bytes() == content


def test_a_listed_name_stays_inside_its_folder(hub, served):
    with pytest.raises(ModelError, match="is not a file inside"):
        fetch(NAME, "../gguf/m.gguf", hub_dir() / NAME, None)
