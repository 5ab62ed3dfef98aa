"""Damaged model files either run or are refused. `make mutants` tries many more, under AddressSanitizer."""

import os
import shutil
import struct
import zlib
from collections import Counter

import msgspec
import pytest

import edge
from edge.store.prepare import prepare
from tools.stress.mutants import trial
from tools.stress.small_models import quantised_and_recurrent


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    quantised_and_recurrent(folder := tmp_path_factory.mktemp("originals"))
    return folder


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path / "home"))


def test_seeded_mutations(originals, tmp_path):
    outcomes = Counter()
    for number in range(80):
        if number % 4 != 1:  # those are of safetensors folders, which take long to make
            (folder := tmp_path / str(number)).mkdir()
            outcomes[trial.outcome(trial.make(number, originals, folder))] += 1
    assert set(outcomes) == {"ran", "refused"}


def with_index_changed(path, keys, value):
    """Of a packed file. The checksum fits."""
    data = path.read_bytes()
    start = struct.unpack("<QI", data[-12:])[0]
    holder = index = msgspec.msgpack.decode(data[start:-12])
    for key in keys[:-1]:
        holder = holder[key]
    holder[keys[-1]] = value
    encoded = msgspec.msgpack.encode(index)
    path.write_bytes(data[:start] + encoded + struct.pack("<QI", start, zlib.crc32(encoded)))


@pytest.mark.parametrize(
    ("keys", "value"),
    [
        (("weights", "0.q", "offset"), 1 << 40),
        (("weights", "0.q", "offset"), -1),
        (("weights", "0.q", "size"), 64),
        (("weights", "0.q", "rows"), 0),
        (("weights", "0.q", "layout"), "TILE"),
        (("config", "context"), "x"),
    ],
)
def test_a_packed_file_whose_weights_are_misplaced_is_rebuilt(originals, keys, value):
    sound = prepare(originals / "q4_0.gguf")
    with_index_changed(sound.path, keys, value)
    assert prepare(originals / "q4_0.gguf") == sound


@pytest.mark.parametrize(
    ("keys", "value", "cause"),
    [
        (("weights", "0.q", "layout"), "F32", "don't hold 64 x 64 in F32"),
        (("weights", "0.down", "columns"), 64, "96 values goes where 64"),
        (("weights", "0.up", "rows"), 32, "32 values goes where 96"),
        (("weights", "norm", "columns"), 128, "not a vector of 128"),
        (("weights", "norm", "columns"), 48, "don't divide a width of 64"),
        (("config", "heads"), 8, "can't turn 16 values"),
        (("config", "kv_heads"), 0, "don't describe a llama"),
        (("config", "windows"), [-1, 0], "window of -1"),
        (("config", "epsilon"), None, "don't describe a llama"),
        (("config", "vocabulary"), 4096, "vocabulary of 4096"),
        (("architecture",), "rwkv7", "don't describe a rwkv7"),
    ],
)
def test_sizes_that_disagree_never_reach_the_core(originals, keys, value, cause):
    with_index_changed(prepare(originals / "q4_0.gguf").path, keys, value)
    with pytest.raises(edge.ModelError, match=cause):
        edge.load(originals / "q4_0.gguf", engine="native", gpu="off")


@pytest.mark.parametrize(
    ("family", "keys", "value"),
    [
        ("smolvlm", ("architecture",), "lfm2"),
        ("smolvlm", ("config", "context"), 256),
        ("gemma4", ("config", "merge"), 64),
        ("gemma4", ("config", "width"), 1 << 40),
        ("qwen3.5", ("config", "patch"), 0),
        ("qwen3.5", ("config", "patch"), 17),
    ],
)
def test_a_packed_tower_whose_sizes_disagree_is_refused_at_the_load(seeing, family, keys, value):
    folder, mmproj = seeing[family].folder, seeing[family].mmproj
    with edge.load(folder, mmproj=str(mmproj)) as model:
        path = model.vision.tower.engine.packed.path
    with_index_changed(path, keys, value)
    with pytest.raises(edge.ModelError, match="settings don't describe a"):
        edge.load(folder, mmproj=str(mmproj))


def test_mutations_of_a_tower(seeing, tmp_path):
    folder, mmproj = seeing["smolvlm"].folder, seeing["smolvlm"].mmproj
    (originals := tmp_path / "originals").mkdir()
    for path in (folder, mmproj):
        (originals / path.name).symlink_to(path)
    formats = set()
    for number in (*range(0, 24, 4), *range(3, 24, 4)):
        (home := tmp_path / str(number)).mkdir()
        mutant = trial.make(number, originals, home)
        assert trial.outcome(mutant) in ("ran", "refused")
        formats |= {mutant.format} if "mmproj" in mutant.keywords else set()
        shutil.rmtree(os.environ["EDGE_HOME"], ignore_errors=True)
    assert formats == {"gguf", "packed"}
