import re
from dataclasses import replace
from types import SimpleNamespace

import pytest

from edge.board.cores import design_of
from edge.board.detect import Board
from edge.board.isa import isas
from edge.config import profile_file, resolver
from edge.config.overrides import overlaid
from edge.config.phase import ANY_GPU, Phase
from edge.errors import SettingsError

ALL, BIG = tuple(range(8)), (4, 5, 6, 7)
RK3588 = Board({cpu: "0x41/0xd0b" if cpu in BIG else "0x41/0xd05" for cpu in ALL}, ALL)
HASH = "ab" * 32
MEASURED = "version: 1\nprefill: {threads: 4, cpus: [4, 5, 6, 7]}\ndecode: {threads: 2, cpus: [6, 7]}\n"


def packed(trained=8192, weights_hash=HASH):
    config = {"context": trained, "layers": 30}
    return SimpleNamespace(name="m", quant="Q4_0", config=config, weights_hash=weights_hash)


@pytest.fixture
def resolve(monkeypatch, tmp_path):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))

    def resolve(measured=None, board=RK3588, trained=8192, weights_hash=HASH, **keywords):
        monkeypatch.setattr(resolver, "detect", lambda: board)
        if measured is not None:
            path = profile_file.measured_path(RK3588, HASH)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(measured if isinstance(measured, bytes) else measured.encode())
        return resolver.resolve(resolver.check(keywords), packed(trained, weights_hash))

    return resolve


def test_defaults(resolve):
    phase = {"threads": 4, "cpus": [4, 5, 6, 7], "batch": 256, "gpu": "off", "gpu_layers": 0}
    assert resolve().as_dict() == {
        "engine": "native",
        "isa": isas()[-1],
        "gpu": "off",
        "kv": "q8",
        "context": 4096,
        "quant": "Q4_0",
        "cache": True,
        "cache_mb": 1024,
        "disk_cache_mb": 1024,
        "speculate": True,
        "prefill": phase,
        "decode": phase,
    }


def test_reported_settings_can_be_passed_back(resolve):
    first = resolve(kv="F16", isa="scalar", context=99, decode={"threads": 1, "batch": 3})
    assert (first.kv, first.isa, first.context) == ("f16", "scalar", 99)
    assert resolve(**first.as_dict()) == first


def test_context_stays_within_what_was_trained(resolve):
    assert resolve(trained=2048).context == 2048
    assert resolve(context=8192).context == 8192
    with pytest.raises(SettingsError, match=r"8193.*8192"):
        resolve(context=8193)


def test_order(resolve):
    result = resolve(MEASURED + "kv: f16\nbatch: 64\n", threads=1, prefill={"threads": 3, "batch": 7})
    assert result.prefill == Phase(3, BIG, 7)
    assert result.decode == Phase(1, (6, 7), 64)
    assert (result.kv, result.context) == ("f16", 4096)


@pytest.mark.parametrize(
    ("keywords", "threads", "cpus"),
    [
        ({}, 2, (6, 7)),
        ({"threads": None}, 2, (6, 7)),
        ({"threads": 3}, 3, BIG),
        ({"threads": 12}, 12, ALL),
        ({"cpus": [0]}, 1, (0,)),
        ({"cpus": [0], "threads": 4}, 4, (0,)),
        ({"board": replace(RK3588, allowed=(7,))}, 1, (7,)),
        ({"board": replace(RK3588, allowed=(0,))}, 1, (0,)),
        ({"board": replace(RK3588, allowed=(0, 1, 2))}, 2, (0, 1, 2)),
        ({"board": replace(RK3588, quota=1.5)}, 2, (6, 7)),
        ({"board": replace(RK3588, quota=1.05)}, 1, (6, 7)),
        ({"board": replace(RK3588, quota=0.2)}, 1, (6, 7)),
        ({"weights_hash": "cd" * 32}, 4, BIG),
        ({"board": Board({0: "Zen", 1: "Zen", 2: "Zen"}, (0, 1, 2))}, 3, (0, 1, 2)),
    ],
)
def test_a_measured_profile_is_fitted_to_keywords_and_cpus(resolve, keywords, threads, cpus):
    assert resolve(MEASURED, **keywords).decode == Phase(threads, cpus, 256)


def test_threads_in_a_profile_spread_to_little_cores_but_never_oversubscribe(resolve):
    assert resolve("version: 1\nthreads: 6\n").decode == Phase(6, ALL, 256)
    assert resolve("version: 1\nthreads: 20\n").decode == Phase(8, ALL, 256)


def test_defaults_on_a_large_machine_stay_within_the_pool(resolve):
    assert resolve(board=Board({}, tuple(range(128)))).prefill.threads == 64


def test_no_gpu_layers_means_no_gpu(resolve):
    assert resolve(gpu="vulkan", gpu_layers=0) == resolve(gpu="off", gpu_layers=9) == resolve()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"thread": 2}, "unknown setting 'thread'"),
        ({"decode": {"kv": "q8"}}, "unknown setting 'decode.kv'"),
        ({"decode": 2}, "decode must be a mapping"),
        ({"threads": 0}, "threads must be a whole number from 1 to 64, not 0"),
        ({"threads": True}, "not True"),
        ({"prefill": {"batch": 513}}, "prefill.batch must be a whole number from 1 to 512"),
        ({"context": "4k"}, "context must be a whole number"),
        ({"cpus": []}, "cpus must be a list"),
        ({"cpus": "0-3"}, "cpus must be a list"),
        ({"cpus": [8]}, "may only use [0, 1, 2, 3, 4, 5, 6, 7]"),
        ({"kv": "q4"}, "kv must be one of f16, q8"),
        ({"isa": "mmx"}, "isa must be one of scalar"),
        ({"gpu": True}, "gpu must be one of off, opencl, vulkan"),
        ({"gpu_tile": 3}, "gpu_tile must be one of 1, 2, 4, 8, not 3"),
        ({"prefill": {"gpu": "opencl"}, "decode": {"gpu": "vulkan"}}, "one GPU API"),
        ({"cache": "no"}, "cache must be true or false"),
        ({"quant": 4}, "quant must be a name"),
        ({"engine": "onnx"}, "engine must be one of native, llamacpp"),
        ({"tokenizer": 4}, "tokenizer must be a name or the path"),
    ],
)
def test_bad_keywords(resolve, keywords, message):
    with pytest.raises(SettingsError, match=re.escape(message)):
        resolve(**keywords)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_profile_edited_by_hand(resolve, encoding):
    edited = ("# café\n" + MEASURED + "gpu: off\nkv: Q8\n").replace("\n", "\r\n")
    assert resolve(edited.encode(encoding)) == resolve(MEASURED)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no 'version: 2' line"),
        ("threads: 2\n", "no 'version: 2' line"),
        ("version: 3\n", "version must be the number 1 or 2 in this release, not 3; upgrade Edge"),
        (MEASURED[:-4], "isn't valid YAML"),
        (b"version: 1\n\xff\x00", "isn't valid YAML"),
        (MEASURED + "decode: {threads: 1}\n", "repeats the key `decode`"),
        (MEASURED.replace("decode", "decoed"), "unknown setting 'decoed'"),
        (MEASURED.replace("threads: 2", "threads: two"), "decode.threads must be a whole number"),
        (MEASURED + "Threads:\n", "unknown setting 'Threads' (did you mean 'threads'?)"),
        ("version: 2\nkv:\xa0f16\nbatch: 64\n", "line 3, column 1. It has a no-break space"),
        (MEASURED + "gpu: on\n", "gpu must be one of off, opencl, vulkan"),
        (MEASURED + "batch: 4:7\n", "batch must be a whole number from 1 to 512, not '4:7'"),
        (MEASURED + "measured: {kernal: x}\n", "did you mean 'measured.kernel'"),
        (MEASURED + "board: {threads: 2}\n", "unknown setting 'board'"),
        ("version: 1\nprefill: {gpu: opencl}\ndecode: {gpu: vulkan}\n", "one GPU API"),
        pytest.param(MEASURED + "#" * 70_000, "larger than 64 KiB", id="large"),
        (MEASURED + "quant: Q8_0\n", "quant can't be set here"),
        (MEASURED + "engine: llamacpp\n", "engine can't be set here"),
    ],
)
def test_a_damaged_profile_is_named_with_the_cause(resolve, content, cause):
    with pytest.raises(SettingsError, match=re.escape(cause)) as error:
        resolve(content)
    assert str(profile_file.measured_path(RK3588, HASH)) in str(error.value)


def test_the_type_of_a_setting_decides_what_its_value_means(resolve):
    typed = (
        "version: '2'\nbatch: 064\ncontext: 1e3\ndecode: {threads: '2'}\nmeasured: {edge: 0.10, model: 7}\n"
    )
    assert resolve(typed) == resolve("version: 2\nbatch: 64\ncontext: 1000\ndecode: {threads: 2}\n")
    assert profile_file.parse(typed.encode())["measured"] == {"edge": "0.10", "model": "7"}


def test_every_shipped_profile_suits_its_board():
    parts = {design_of(core).name: core for n in range(0xD00, 0xDA0) if design_of(core := f"0x41/{n:#x}")}
    paths = sorted(profile_file.GENERIC.parent.glob("*.yaml"))
    assert len(paths) == 11
    for path in paths:
        assert "starting points, not measurements" in path.read_text()
        if section := profile_file.read_whole(path).get("board"):
            cores = dict(enumerate(parts[name] for name, n in section["cores"].items() for _ in range(n)))
            for compatible in [(), *((name,) for name in section["compatible"])]:
                board = Board(cores, tuple(cores), compatible=compatible)
                result = resolver.resolve(resolver.check({}), packed(), board=board)
                assert result.origins["prefill.gpu"] == f"shipped profile ({path.stem})"
                assert (result.prefill.cpus, result.prefill.threads) == (board.fast, len(board.fast))


def test_a_boards_profile_stands_between_the_measured_one_and_detection(resolve):
    pi = Board(dict.fromkeys(range(4), "0x41/0xd0b"), (0, 1, 2, 3))
    untuned = resolve(board=pi)
    assert (untuned.prefill.threads, untuned.decode.threads) == (4, 2)
    profile_file.write(profile_file.measured_path(pi, HASH), {"threads": 3}, "")
    assert resolve(board=pi).decode.threads == 3


def test_origins(resolve):
    origins = resolve(MEASURED + "kv: f16\n", board=replace(RK3588, quota=3), decode={"threads": 1}).origins
    expected = {
        "decode.threads": "keywords",
        "decode.cpus": "measured profile",
        "prefill.threads": "measured profile, adjusted from 4",
        "kv": "measured profile",
        "prefill.gpu_layers": "shipped profile (rk3588)",
        "context": "shipped profile (generic)",
        "isa": "detection",
        "speculate": "default",
    }
    assert origins.items() >= expected.items()


def test_the_model_and_its_engine_come_before_shipped_profiles_only(resolve):
    assert resolve(engine="llamacpp").kv == "f16"
    assert resolver.resolve(resolver.check({}), packed(), endless=True).context == 8192
    assert resolve("version: 1\nkv: q8\n", engine="llamacpp").kv == "q8"


ON_GPU = "version: 1\nprefill: {gpu: opencl, gpu_layers: 12, gpu_tile: 8}\ndecode: {gpu: off}\n"


@pytest.mark.parametrize(
    ("measured", "keywords", "api", "layers"),
    [
        (None, {"gpu": "vulkan"}, "vulkan", (30, 30)),
        (None, {"gpu_layers": 5}, ANY_GPU, (5, 5)),
        (None, {"gpu": "opencl", "gpu_layers": 99}, "opencl", (30, 30)),
        (None, {"prefill": {"gpu": "opencl"}}, "opencl", (30, 0)),
        (None, {"gpu": "opencl", "decode": {"gpu_layers": 0}}, "opencl", (30, 0)),
        (None, {"gpu_tile": 2}, "off", (0, 0)),
        (ON_GPU, {}, "opencl", (12, 0)),
        (ON_GPU, {"gpu": "off"}, "off", (0, 0)),
        (ON_GPU, {"gpu_layers": 3}, "opencl", (3, 3)),
        (ON_GPU, {"gpu": "vulkan"}, "vulkan", (30, 30)),
        (ON_GPU, {"decode": {"gpu": "vulkan", "gpu_layers": 2}}, "vulkan", (12, 2)),
    ],
)
def test_gpu_layers_come_from_the_first_source_that_speaks_of_them(resolve, measured, keywords, api, layers):
    result = resolve(measured, **keywords)
    assert (result.prefill.gpu, result.decode.gpu) == (api, api)
    assert (result.prefill.gpu_layers, result.decode.gpu_layers) == layers


def test_gpu_shapes_are_taken_one_by_one(resolve):
    result = resolve(ON_GPU, gpu_layers=3, gpu_group=32)
    assert (result.prefill.gpu_tile, result.prefill.gpu_group, result.decode.gpu_tile) == (8, 32, 4)


@pytest.mark.parametrize(
    ("config", "flags", "expected"),
    [
        ({"decode": {"threads": 2, "batch": 5}}, {"threads": 3}, {"threads": 3, "decode": {"batch": 5}}),
        (
            {"threads": 2},
            {"threads": None, "decode": {"threads": 1}},
            {"threads": 2, "decode": {"threads": 1}},
        ),
        ({"gpu": False}, {"gpu_layers": 4}, {"gpu_layers": 4}),
        ({"decode": {"gpu": "OFF"}}, {"gpu_layers": 4}, {"gpu_layers": 4}),
        ({"gpu_layers": 0}, {"gpu": "vulkan"}, {"gpu": "vulkan"}),
        ({"gpu": "opencl", "gpu_layers": 8}, {"gpu": "vulkan"}, {"gpu": "vulkan", "gpu_layers": 8}),
        ({"gpu": "opencl"}, {"gpu_layers": 4}, {"gpu": "opencl", "gpu_layers": 4}),
    ],
)
def test_flags_go_over_the_config(config, flags, expected):
    assert overlaid(config, flags) == expected


@pytest.mark.parametrize(
    ("content", "remark"),
    [
        (MEASURED + "threads: 3\n", "threads has no effect, since prefill and decode each have their own"),
        (ON_GPU + "gpu: off\n", "gpu has no effect"),
        (MEASURED.replace("[6, 7]", "[7, 8]"), "cpus has 8, but this board's are 0-7"),
        (MEASURED + "batch: 64\n", None),
        ("version: 2\nthreads: 3\ndecode: {threads: 2}\n", None),
    ],
)
def test_an_edit_that_does_nothing_is_pointed_out(resolve, caplog, content, remark):
    resolve(content)
    assert remark in caplog.text if remark else not caplog.text
