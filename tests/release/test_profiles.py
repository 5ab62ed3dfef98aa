"""The release's measured profiles are still found, and read whole.

A profile's file is named BOARD-WEIGHTS.yaml, by a hash of the board's cores and one of the packed weights.
If either hash changes, every user's tuning is lost without a word, unless the old name is looked up too.
"""

import json
import shutil
import tempfile
from pathlib import Path

import msgspec
import pytest

import edge
from edge.board.detect import detect
from edge.config.profile_lookup import read_measured
from tests.release.block_types import write_gguf
from tests.release.released import DATA, EDGE, part_of, run

# The keys of the made-up boards in data/sysroots. The profiles were saved for the first.
BOARDS = {"rk3588": "fd73fcde69ae", "raspberry-pi-5": "49de45ec076a", "x86-64": "a7daade38027"}

EVERY_KEY = "1cb000db61839ee8"  # SmolLM2-135M-Instruct from safetensors, at the default quant, Q8_0
VERSION_1 = "c79b7254a2806d3e"  # the same at Q4_0
CPU_ONLY = "349ce6c203b069e7"  # the GGUF file of block_types.py, as it is stored
LLAMACPP = "3817629b28338189"  # that file on the llamacpp engine, which hashes the file itself

EXPECTED = json.loads((DATA / "profiles.expected.json").read_bytes())


def released(weights):
    return DATA / "profiles" / f"fd73fcde69ae-{weights}.yaml"


@pytest.fixture(scope="module")
def fresh_home():
    """With an empty cache, since weights that older code had packed would still have the old hash."""
    with tempfile.TemporaryDirectory(prefix="edge-") as folder:
        yield Path(folder)


@pytest.fixture(scope="module")
def sources(fresh_home, model_folder):
    """Each profile's model, and its quant."""
    gguf = write_gguf(fresh_home / "block-types.gguf")
    return {EVERY_KEY: (model_folder, None), VERSION_1: (model_folder, "Q4_0"), CPU_ONLY: (gguf, None)}


@pytest.fixture
def profiles(fresh_home, sources, monkeypatch):
    """The folder of profiles, empty."""
    monkeypatch.setenv("EDGE_HOME", str(fresh_home))
    folder = fresh_home / "state" / "profiles"
    folder.mkdir(parents=True)
    yield folder
    shutil.rmtree(folder)


def settings_on(board, source, quant):
    """What a load would use on a made-up board."""
    model = [source, *(["--quant", quant] if quant else [])]
    run(*EDGE, "pull", *model)  # the doctor knows a model's hash only once it is packed
    found = run(*EDGE, "doctor", *model, "--sysroot", DATA / "sysroots" / board, "--json")
    return json.loads(found)["settings"]


@pytest.mark.parametrize(("weights", "context"), [(EVERY_KEY, 1024), (VERSION_1, 768), (CPU_ONLY, 640)])
def test_load_finds_a_profile_by_its_weights(weights, context, sources, profiles):
    """The file gets the key of the machine that runs the test. The tests below pin how keys are made."""
    shutil.copy(released(weights), profiles / f"{detect().key}-{weights}.yaml")
    source, quant = sources[weights]
    with edge.load(source, quant=quant, gpu="off") as model:
        assert model.settings["context"] == context


def test_load_finds_a_profile_of_the_llamacpp_engine(sources, profiles):
    pytest.importorskip("llama_cpp")
    shutil.copy(released(LLAMACPP), profiles / f"{detect().key}-{LLAMACPP}.yaml")
    with edge.load(sources[CPU_ONLY][0], engine="llamacpp") as model:
        assert model.settings["context"] == 512


@pytest.mark.parametrize(("board", "key"), BOARDS.items())
def test_a_profile_is_found_by_its_board(board, key, sources, profiles):
    shutil.copy(released(CPU_ONLY), profiles / f"{key}-{CPU_ONLY}.yaml")
    assert settings_on(board, *sources[CPU_ONLY])["context"] == 640


@pytest.mark.parametrize("weights", [EVERY_KEY, VERSION_1, CPU_ONLY])
def test_a_profile_takes_effect_whole_on_its_board(weights, sources, profiles):
    shutil.copytree(DATA / "profiles", profiles, dirs_exist_ok=True)
    expected = EXPECTED["settings"][weights]
    assert part_of(settings_on("rk3588", *sources[weights]), expected) == expected


def test_what_a_profile_was_measured_on_is_read_whole():
    stamp = read_measured(released(EVERY_KEY), detect(DATA / "sysroots" / "rk3588")).stamp
    assert part_of(msgspec.to_builtins(stamp), EXPECTED["measured"]) == EXPECTED["measured"]
