"""Bytes that change on the disk: `edge doctor --verify` and the idle daemon find and mend them."""

import errno
import json
import os
import shutil
from random import Random
from types import SimpleNamespace

import pytest

import edge
from edge.cli.main import main
from edge.daemon import idle_check
from edge.engines import sketch
from edge.errors import ModelError
from edge.formats import packed as packed_format
from edge.formats.packed_checks import find_damage
from edge.generation.conversations.storage import Records
from edge.store import verify as verifying
from edge.store.damage import all_packed, last_alarm, survey
from edge.store.folders import packed_dir, prefixes_dir
from edge.store.library import items
from edge.store.listing import all_repos
from edge.store.prepare import prepare
from edge.store.verify import verify
from edge.util.download import hub_dir
from edge.util.reading import BLOCK, read_blocks, read_from_disk
from tests.daemon.parts import Daemon, call, short_folder, until
from tests.formats.blank import blank_gguf
from tests.store.mock_hub import offline, tiny_chat
from tests.store.tiny_models import flip, logits, runnable_folder, write_adapter

NAME, GGUF, FILE = "owner/tiny", "owner/gguf", "m-Q4_K_M.gguf"


@pytest.fixture
def served(hub, in_process):
    runnable_folder(hub.root / NAME)
    tiny_chat(hub.root / GGUF / FILE)
    return hub


@pytest.fixture
def full_cache(served, monkeypatch):
    """Every kind of file: downloads, a dropped one, an adapter, their records, packed files and sketches."""
    monkeypatch.setattr(sketch, "LEAST_BYTES", 0)
    monkeypatch.setattr(sketch, "LEAST_SHARE", 0)
    write_adapter(served.root / "owner/lora", 64)
    logits(NAME, adapter="owner/lora")
    logits(GGUF, drop_download=True)
    files = all_packed() + [
        path for path in sorted(hub_dir().rglob("*")) if path.is_file() and path.stat().st_size
    ]
    assert {".edge", ".sketch", ".safetensors", ".json", ".dropped", ""} == {path.suffix for path in files}
    return files


def doctor(capsys, *arguments, status=0):
    capsys.readouterr()
    assert main(["doctor", *arguments, "--verify", "--json"]) == status
    return json.loads(capsys.readouterr().out)["verified"]


def faults():
    return list(survey(all_packed(), all_repos(), read_blocks))


def test_no_flipped_byte_goes_unnoticed(full_cache):
    """1,000 places in the downloads, and 1,000 in the packed files. A third are near a file's ends."""
    random = Random(0)
    for folder in (hub_dir(), packed_dir()):
        for _ in range(1000):
            path = random.choice([path for path in full_cache if path.is_relative_to(folder)])
            position = random.choice((random.randrange(-64, 64), *random.sample(range(1 << 30), 2)))
            flip(path, position, mask := random.choice((1 << random.randrange(8), random.randrange(1, 256))))
            where = ([path], []) if folder == packed_dir() else ([], [f"owner/{path.parent.name}"])
            assert next(survey(*where, read_blocks)).path == path, position
            flip(path, position, mask)
    assert not faults()


def test_every_kind_of_file_is_mended(full_cache):
    expected = logits(NAME, adapter="owner/lora"), logits(GGUF)
    for path in full_cache:
        for position in (-20, 8, 5000) if path.suffix == ".edge" else (-20,):
            flip(path, position)
            outcome = verify()
            assert [line.partition(" is damaged: ")[0] for line in outcome.mended] == [str(path)]
            assert not outcome.failed and not faults()
            assert path.exists() or path.suffix == ".sketch" or path.name == ".receipts"
        with offline():
            assert (logits(NAME, adapter="owner/lora"), logits(GGUF)) == expected
    assert not (hub_dir() / GGUF / FILE).exists() and not any(item.leftover for item in items())


def test_each_block_of_a_large_file_has_a_checksum(served, tmp_path):
    path = prepare(blank_gguf(tmp_path / "large.gguf", width=640)).path
    assert path.stat().st_size > 2 * BLOCK and not find_damage(path, read_from_disk)
    for position, megabytes in ((BLOCK - 1, 0), (BLOCK, 4), (2 * BLOCK + 1, 8)):
        flip(path, position)
        assert find_damage(path, read_from_disk) == f"the block at {megabytes} MiB fails its checksum"
        flip(path, position)


def test_a_warm_start_checks_nothing(served, monkeypatch):
    expected = logits(NAME)
    monkeypatch.delattr(os, "preadv")  # which every check reads with
    assert logits(NAME) == expected


def test_the_command_checks_one_model_or_all(served, capsys):
    expected, sound = logits(GGUF), doctor(capsys, GGUF)
    assert (sound["files"], sound["mended"], sound["failed"]) == (2, [], [])
    logits(NAME)
    flip(packed := prepare(GGUF).path, 5000)
    flip(hub_dir() / GGUF / FILE, -99)
    assert logits(GGUF) != expected and not doctor(capsys, NAME)["mended"]
    assert main(["doctor", "--verify"]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert f"{packed} is damaged: the block at 0 MiB fails its checksum. It was packed again" in said
    assert f"{FILE} is damaged: it doesn't have the hub's hash. It was fetched again" in said
    assert logits(GGUF) == expected


def test_states_that_were_computed_from_damaged_weights_go_too(served):
    def reply():
        with edge.load(GGUF, threads=1) as model:
            replies = [
                model.generate([*range(200), *range(200), last], max_tokens=8, ignore_eos=True, logprobs=True)
                for last in (1, 2, 3)
            ]
            return [(each.tokens, each.logprobs) for each in replies]

    expected, packed = reply(), prepare(GGUF)
    shutil.rmtree(prefixes_dir())
    flip(packed.path, packed.weights["0.v"].offset + 1000)
    assert reply() != expected and list(prefixes_dir().glob("*.state"))
    assert verify([GGUF]).mended and reply() == expected


def test_the_command_checks_saved_prefixes_too(served, capsys):
    with edge.load(GGUF, threads=1) as model:
        model.generate([*range(200), *range(200)], max_tokens=1)
    [state] = prefixes_dir().glob("*.state")
    flip(state, -99)
    assert state.name in doctor(capsys)["mended"][0] and not doctor(capsys)["mended"]


def test_a_model_that_is_not_here_is_not_called_sound(served, capsys):
    assert main(["doctor", "owner/mistyped", "--verify"]) == 0
    assert "no model's files are here" in capsys.readouterr().out


def test_a_conversation_that_cannot_be_read_fails_the_command(served, capsys):
    (folder := Records().folder).mkdir(parents=True)
    (folder / "a.0.json").write_bytes(bytes(4096))
    assert "a.0.json is damaged" in doctor(capsys, status=1)["failed"][0]


def test_a_file_that_is_packed_again_during_a_check_is_no_damage(served, tmp_path):
    path = prepare(own := tiny_chat(tmp_path / "own.gguf")).path

    def read_after_a_load(file):
        os.utime(own, (1, 1))
        prepare(own)
        return read_blocks(file)

    assert not list(survey([path], [], read_after_a_load)) and not last_alarm()


def test_a_model_that_is_removed_during_a_check_stays_removed(served):
    logits(GGUF)
    flip(path := hub_dir() / GGUF / FILE, -99)
    found = faults()
    assert found and main(["remove", GGUF]) == 0
    assert verifying.mend(found) == verifying.Outcome() and not path.exists()


def test_only_the_command_undoes_an_edit(served, monkeypatch, caplog):
    logits(NAME)
    config = hub_dir() / NAME / "config.json"
    config.write_text(edited := config.read_text().replace("128", "256"))
    monkeypatch.setattr(idle_check, "Child", None)
    idle_check.IdleCheck(SimpleNamespace(is_idle=lambda: True))._check()
    assert config.read_text() == edited and f"{config} was edited" in caplog.text
    assert verify().mended[0].endswith("is kept as config.json.edited") and not faults()
    assert config.with_name("config.json.edited").read_text() == edited


def test_damaged_weights_that_cannot_be_made_again_are_kept_but_not_used(served, capsys):
    expected = logits(GGUF, drop_download=True)
    flip(path := prepare(GGUF).path, 5000)
    with offline():
        [line] = doctor(capsys, GGUF, status=1)["failed"]
        assert line.startswith(f"{path} is damaged") and "can't be had again" in line
        with pytest.raises(ModelError, match="can't be had again"):
            logits(GGUF)
    assert path.exists() and logits(GGUF) == expected


def test_a_sound_copy_in_the_page_cache_hides_no_bad_sector(served, monkeypatch):
    inode = os.open(path := prepare(GGUF).path, os.O_RDONLY)

    def read(file):
        if os.path.samestat(file.stat(), os.fstat(inode)):
            raise OSError(errno.EIO, "Input/output error")
        return read_from_disk(file)

    for module in (verifying, packed_format):
        monkeypatch.setattr(module, "read_from_disk", read)
    assert verify().mended == [
        f"{path} is damaged: it can't be read: Input/output error. It was packed again"
    ]
    assert not os.fstat(inode).st_nlink
    os.close(inode)


def test_a_users_own_file_is_left_alone_and_its_decay_is_named(served, tmp_path, capsys):
    own = tiny_chat(tmp_path / "own.gguf")
    expected, path = logits(own), prepare(own).path
    flip(path, -20)  # in the index, which tells the source
    assert "was packed again" in doctor(capsys, str(own))["mended"][0] and logits(own) == expected
    flip(path, 5000)
    flip(own, -5000, 1)
    content = own.read_bytes()
    assert f"{own} now packs to other weights" in doctor(capsys, str(own), status=1)["failed"][0]
    assert own.read_bytes() == content


def test_a_blob_of_ollamas_is_checked_and_not_touched(store, tmp_path):
    store.add("mine/latest", model=tiny_chat(tmp_path / "m.gguf"))
    assert verify(["mine"]).files == 1 and not verify(["mine"]).failed
    flip(max((store.root / "blobs").iterdir(), key=os.path.getsize), -99)
    before = store.state()
    assert "is Ollama's" in verify(["mine"]).failed[0] and store.state() == before


def test_a_tower_is_mended(served, seeing):
    shutil.copytree(seeing["qwen3.5"].folder, served.root / "owner/sees")
    assert main(["pull", "owner/sees", "--drop-download"]) == 0
    [tower] = packed_dir().glob("*-tower.edge")
    weights = tower.read_bytes()[:9000]
    for position in (5000, -20):
        flip(tower, position)
        assert len(verify(["owner/sees"]).mended) == 1 and tower.read_bytes()[:9000] == weights
    assert [(item.kind, item.dropped, item.leftover) for item in items()] == [
        ("download", True, None),
        *[("packed", False, None)] * 2,
    ]


def test_a_download_that_llamacpp_maps_is_refused_until_it_is_mended(served):
    assert main(["pull", GGUF, "--engine=llamacpp"]) == 0
    flip(hub_dir() / GGUF / FILE, -99)
    with offline():
        assert verify().failed and main(["pull", GGUF, "--engine=llamacpp"]) == 1
    assert main(["pull", GGUF, "--engine=llamacpp"]) == 0 and not faults()


def test_a_file_of_another_version_is_no_damage(served):
    path = prepare(GGUF).path
    index = b"\x81\xa6sealed\x00"
    head, tail = (
        b"EDGEPACK\x01".ljust(128, b"\0"),
        packed_format.TAIL.pack(128, packed_format.zlib.crc32(index)),
    )
    path.write_bytes(head + index + tail)
    assert not faults() and logits(GGUF) == logits(served.root / GGUF / FILE)


@pytest.mark.parametrize("finder", ["daemon", "doctor"])
def test_a_running_daemon_answers_as_before(served, finder):
    def answer():
        body = {"prompt": "Hello", "max_tokens": 4, "temperature": 0, "logprobs": 1}
        return call(daemon.socket, "/v1/completions", body)[1]["choices"]

    packed, config = prepare(GGUF), {"verify_hours": 1e-4 if finder == "daemon" else 0}
    with (
        short_folder() as folder,
        Daemon(folder, GGUF, config=config, environment=served.environment) as daemon,
    ):
        expected = answer()
        flip(packed.path, packed.weights["norm"].offset + 2)
        if finder == "doctor":
            assert answer() != expected and verify().mended
        until(
            lambda: (
                ("It was packed again" if finder == "daemon" else "starting another")
                in daemon.log.read_text()
            )
        )
        assert answer() == expected and not faults()
        assert call(daemon.socket, "/status")[1]["counters"]["worker_restarts"] == 1
