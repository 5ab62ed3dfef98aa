import os
import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import edge
from edge.board.detect import Board
from edge.board.gpus import Found, Gpu
from edge.config import profile_file, profile_saving, resolver, staleness
from edge.config.phase import ANY_GPU
from edge.config.profile_lookup import read_measured, usable_part
from edge.errors import SettingsError
from tests.board.sysroots import write
from tests.power_cut import Disk, restore

ALL, BIG = tuple(range(8)), (4, 5, 6, 7)
ROCK = Board(
    {cpu: "0x41/0xd0b" if cpu in BIG else "0x41/0xd05" for cpu in ALL},
    ALL,
    soc="rockchip,rk3588",
    compatible=("radxa,rock-5b", "rockchip,rk3588"),
    max_mhz={cpu: 2304 if cpu in BIG else 1800 for cpu in ALL},
    kernel="6.1.43-rk",
)
MODEL = SimpleNamespace(
    name="m", quant="Q4_0", config={"context": 8192, "layers": 30}, weights_hash="ab" * 32
)
MALI = Gpu("opencl", 0, "Mali-G610", "g13p0", False, True, (), False, 256, 1 << 30)
ON_CPU = {"prefill": {"threads": 3, "batch": 128}, "decode": {"threads": 2, "cpus": (6, 7)}, "isa": "scalar"}
ON_GPU = ON_CPU | {
    "prefill": {"threads": 1, "gpu": "opencl", "gpu_layers": 12, "gpu_tile": 8, "gpu_chunk": 32}
}


def stale_reasons(board):
    path = profile_file.measured_path(board, MODEL.weights_hash)
    return usable_part(read_measured(path, board), board)[1]


@pytest.fixture
def world(monkeypatch, tmp_path):
    world = SimpleNamespace(board=ROCK, gpus=[MALI], asked=[])
    monkeypatch.setenv("EDGE_HOME", str(tmp_path / "home"))
    for module in (resolver, profile_saving):
        monkeypatch.setattr(module, "detect", lambda: world.board)
    monkeypatch.setattr(staleness, "discover", lambda api: world.asked.append(api) or Found(world.gpus))
    return world


def resolve(**keywords):
    return resolver.resolve(resolver.check(keywords), MODEL)


def threads():
    result = resolve()
    return result.prefill.threads, result.decode.threads


def test_what_is_saved_is_used(world, caplog):
    profile_saving.save(MODEL, ON_GPU)
    result = resolve()
    assert result.as_dict()["prefill"].items() >= ON_GPU["prefill"].items()
    assert (result.isa, result.decode.cpus, result.decode.gpu_layers) == ("scalar", (6, 7), 0)
    assert not caplog.text and not stale_reasons(world.board)


def test_saving_again_keeps_only_what_the_user_set(world):
    path = profile_saving.save(MODEL, ON_GPU)
    path.write_text(path.read_text() + "kv: f16\n")
    profile_saving.save(MODEL, {"prefill": {"threads": 4, "gpu": "off", "gpu_layers": 0}, "isa": None})
    assert profile_file.read(path) == {
        "prefill": {"threads": 4, "gpu": "off", "gpu_layers": 0},
        "decode": {"threads": 2, "cpus": [6, 7]},
        "kv": "f16",
    }


def test_an_interrupted_write_keeps_the_old_profile(world, monkeypatch):
    path = profile_saving.save(MODEL, ON_CPU)

    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr("os.fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        profile_saving.save(MODEL, ON_GPU)
    assert threads() == (3, 2) and list(path.parent.iterdir()) == [path]


def test_a_damaged_profile_can_be_passed_over_and_replaced(world):
    path = profile_saving.save(MODEL, ON_GPU)
    path.write_text(damaged := "version: 1\nthraeds: 2\n")
    with pytest.raises(profile_file.ProfileError, match="did you mean 'threads'"):
        resolve()
    assert resolve(profile=False).decode.threads == 4
    profile_saving.save(MODEL, ON_CPU)
    assert threads() == (3, 2) and path.with_suffix(".old").read_text() == damaged


def test_no_driver_is_asked_unless_the_gpu_is_about_to_be_used(world):
    profile_saving.save(MODEL, ON_CPU | {"decode": {"gpu": "opencl", "gpu_layers": 0}})
    resolve()
    assert not world.asked
    profile_saving.save(MODEL, ON_GPU)
    world.asked.clear()
    resolve(gpu="off")
    assert not world.asked
    resolve()
    assert world.asked == ["opencl"]


@pytest.mark.parametrize("gpus", [[replace(MALI, driver="g24p0")], []])
def test_another_driver_voids_the_phase_that_used_it(world, caplog, gpus):
    profile_saving.save(MODEL, ON_GPU)
    world.gpus = gpus
    assert threads() == (4, 2) and resolve().prefill.gpu == "off"
    assert "stale: it was measured with Mali-G610 (OpenCL), driver g13p0" in caplog.text


def test_another_chip_with_the_same_cores_voids_what_was_measured(world, caplog):
    profile_saving.save(MODEL, ON_CPU | {"kv": "f16"})
    world.board = replace(ROCK, soc="maker,chip", compatible=("maker,chip",))
    assert threads() == (4, 4) and resolve().kv == "f16"
    assert "measured on rockchip,rk3588, and this board has maker,chip" in caplog.text


@pytest.mark.parametrize(
    ("then", "now", "reason"),
    [
        ({}, {"kernel": "6.12.1"}, "the kernel changed from Linux 6.1 to Linux 6.12"),
        ({}, {"max_mhz": dict.fromkeys(ALL, 1800)}, "the top clocks changed from 2304, 1800 MHz"),
        ({"allowed": BIG}, {}, "measured on CPUs 4-7, and 0-7 are allowed now"),
        ({"quota": 3}, {}, "tighter CPU quota"),
        ({}, {"kernel": "6.1.99", "max_mhz": ROCK.max_mhz | dict.fromkeys(BIG, 2256)}, None),
        ({}, {"allowed": BIG, "quota": 3, "soc": "", "compatible": ()}, None),
    ],
)
def test_drift_is_noticed_and_the_profile_still_used(world, caplog, then, now, reason):
    world.board = replace(ROCK, **then)
    profile_saving.save(MODEL, ON_CPU)
    world.board = replace(ROCK, **now)
    assert threads() == (3, 2)
    assert reason in caplog.text if reason else not caplog.text


def test_a_new_driver_is_noticed_by_its_files(world, tmp_path):
    world.board = replace(ROCK, root=tmp_path)
    profile_saving.save(MODEL, {"decode": {"threads": 2}})
    write(tmp_path, {"etc/OpenCL/vendors/mali.icd": "libmali.so"})
    assert stale_reasons(world.board) == ["the installed GPU drivers changed"] and not world.asked


def test_a_saved_profile_survives_an_editor(world, caplog):
    path = profile_saving.save(MODEL, ON_GPU)
    expected = resolve()
    text = re.sub(
        r"(?m)^( *\w+: )(.*)", lambda line: line[1] + line[2].upper().replace("'", ""), path.read_text()
    )
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert resolve() == expected and not caplog.text


@pytest.mark.parametrize("old", [False, True])
def test_export_and_import(world, tmp_path, monkeypatch, old):
    path = profile_saving.save(MODEL, ON_CPU)
    if old:
        path.write_text("version: 1\nprefill: {threads: 3}\ndecode: {threads: 2}\n")
    profile_saving.export_to(MODEL.weights_hash, file := tmp_path / "exported.yaml")

    monkeypatch.setenv("EDGE_HOME", str(tmp_path / "twin"))
    own = profile_saving.save(MODEL, ON_GPU).read_text()
    assert profile_saving.import_from(file).with_suffix(".old").read_text() == own
    assert threads() == (3, 2)

    with pytest.raises(SettingsError, match="whose weights, quantisation or engine differ"):
        profile_saving.import_from(file, "cd" * 32)
    world.board = replace(ROCK, cores={7 - cpu: core for cpu, core in ROCK.cores.items()})
    with pytest.raises(SettingsError, match="measured on Cortex-A55 on 0-3; Cortex-A76 on 4-7"):
        profile_saving.import_from(file)


def test_a_profile_goes_through_a_pipe(world, tmp_path):
    saved = (path := profile_saving.save(MODEL, ON_CPU)).read_bytes()
    reading, writing = os.pipe()
    profile_saving.export_to(MODEL.weights_hash, Path(f"/proc/self/fd/{writing}"))
    os.close(writing)
    path.unlink()
    assert profile_saving.import_from(Path(f"/proc/self/fd/{reading}")).read_bytes() == saved
    os.close(reading)


# As the first release's edge-tune left it, over settings that were added by hand.
VERSION_1 = """\
# Measured by edge-tune on 'SmolLM2-135M-Instruct'. Delete this file to undo it.
version: 1
kv: f16
context: 1024
speculate: false
gpu: false
isa: Scalar
cache_mb: 64
prefill:
  batch: 96
  threads: 6
  cpus: [0, 1, 4, 5, 6, 7]
decode:
  threads: 2
  cpus: [6, 7]
"""


def test_a_profile_of_the_first_release_is_found_and_opens_whole(model, world, tmp_path, caplog):
    path = tmp_path / "home/state/profiles/fd73fcde69ae-1cb000db61839ee8.yaml"  # its name for an RK3588
    path.parent.mkdir(parents=True)
    path.write_text(VERSION_1)
    own = {"kv": "f16", "context": 1024, "speculate": False, "gpu": "off", "isa": "scalar", "cache_mb": 64}
    off = {"gpu": "off", "gpu_layers": 0}
    prefill = {"threads": 6, "cpus": [0, 1, 4, 5, 6, 7], "batch": 96} | off
    decode = {"threads": 2, "cpus": [6, 7], "batch": 256} | off

    def in_use():
        return resolver.resolve(resolver.check({}), model.packed).as_dict().items()

    assert in_use() >= (own | {"prefill": prefill, "decode": decode}).items()
    assert path.read_text() == VERSION_1
    assert profile_saving.save(model.packed, {"decode": {"threads": 1}}) == path
    assert in_use() >= (own | {"prefill": prefill, "decode": decode | {"threads": 1}}).items()
    assert not caplog.text


def test_tuning_again_keeps_a_copy_of_the_users_comments(world, caplog):
    path = profile_saving.save(MODEL, ON_CPU)
    profile_saving.save(MODEL, ON_CPU)
    assert list(path.parent.iterdir()) == [path]
    path.write_text(edited := path.read_text() + "kv: f16  # the greenhouse needs it\n")
    profile_saving.save(MODEL, ON_CPU)
    assert path.with_suffix(".old").read_text() == edited and "comments of yours" in caplog.text


def test_what_cannot_be_carried(world, tmp_path):
    with pytest.raises(SettingsError, match="no measured profile"):
        profile_saving.export_to(MODEL.weights_hash, file := tmp_path / "file.yaml")
    file.write_text("version: 2\nmeasured: {weights: not-a-hash}\n")
    with pytest.raises(SettingsError, match="weights"):
        profile_saving.import_from(file)
    file.write_text("version: 1\nthreads: 1\n")
    with pytest.raises(SettingsError, match="name the model too"):
        profile_saving.import_from(file)
    profile_saving.import_from(file, MODEL.weights_hash)
    assert threads() == (1, 1)


def test_a_loaded_model_keeps_the_profile_that_it_read(model_name, model):
    path = profile_file.measured_path(resolver.detect(), model.packed.weights_hash)
    try:
        profile_file.write(path, {"batch": 17}, "")
        with edge.load(model_name) as tuned:
            path.write_text("not a profile")
            tuned.configure(threads=1)
            assert tuned.settings["decode"]["batch"] == 17
        with edge.load(model_name, profile=False) as untuned:
            assert untuned.settings["decode"]["batch"] != 17
    finally:
        path.unlink()


def test_a_count_of_layers_does_not_revive_a_stale_profiles_api(world):
    profile_saving.save(MODEL, ON_GPU | {"decode": {"gpu": "opencl", "gpu_layers": 0}})
    assert resolve(gpu_layers=1).prefill.gpu == "opencl"
    world.gpus = [replace(MALI, name="pthread", software=True)]
    prefill = resolve(gpu_layers=1).prefill
    assert (prefill.gpu, prefill.threads) == (ANY_GPU, 4)


@pytest.mark.parametrize(
    ("edit", "remark"),
    [
        ("prefill: {gpu: off, gpu_layers: 2}", "prefill.gpu_layers has no effect"),
        ("prefill: {gpu: opencl, gpu_layers: 0}", "gpu has no effect while gpu_layers is 0"),
        ("gpu_close: true", "gpu_close has no effect"),
        ("tokenizer: 20b", "tokenizer has no effect"),
    ],
)
def test_an_edit_that_does_nothing_is_pointed_out(world, caplog, edit, remark):
    profile_saving.save(MODEL, ON_CPU).write_text(f"version: 2\n{edit}\n")
    assert resolve().prefill.gpu == "off" and remark in caplog.text


@pytest.mark.parametrize("first", [True, False])
def test_a_power_cut_leaves_the_old_profile_or_the_new(world, tmp_path, first):
    (home := tmp_path / "home").mkdir()
    if not first:
        path = profile_saving.save(MODEL, {"prefill": {"threads": 1}, "decode": {"threads": 1}})
        path.write_bytes(commented := path.read_bytes() + b"# mine\n")
    before, disk = threads(), Disk(home)
    with disk.watching():
        path = profile_saving.save(MODEL, ON_CPU)
        disk.acknowledge()
    assert set(disk.cuts.values()) == {0, 1} and before != (3, 2)
    for tree, acknowledged in disk.cuts.items():
        shutil.rmtree(home, ignore_errors=True)
        restore(tree, home)
        assert threads() in [(3, 2)] + [before] * (not acknowledged)
        assert first or commented in [
            file.read_bytes() for file in path.parent.iterdir() if file.suffix != ".partial"
        ]
