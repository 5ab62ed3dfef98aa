import json

import pytest

from edge.cli import doctor_gpu
from edge.cli.main import main
from edge.config import profile_saving
from edge.store.prepare import prepare
from tests.board.sysroots import A53, A76, CPU, RK3588, cpuinfo, policy, write, zone


@pytest.fixture
def doctor(capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def doctor(*arguments, files=None, status=0):
        if files is not None:
            arguments += ("--sysroot", write(tmp_path / "root", files))
        arguments = ["doctor", *map(str, arguments)]
        assert main(arguments) == status
        text = capsys.readouterr().out
        assert main([*arguments, "--json"]) == status
        return json.loads(capsys.readouterr().out), " ".join(text.split())

    return doctor


@pytest.fixture
def no_gpus(monkeypatch):
    for name in ("gather", "advise"):
        monkeypatch.setattr(doctor_gpu, name, lambda *arguments: [])


def test_a_board_from_its_files(doctor, tmp_path):
    facts, text = doctor(files=RK3588 | zone(45, ("passive", 85)) | policy([4, 5, 6, 7], 2400))
    assert (facts["isa"], facts["soc"], facts["gpus"], facts["advice"]) == (
        "dotprod",
        "rockchip,rk3588",
        [],
        [],
    )
    assert [(each["core"], each["cpus"]) for each in facts["clusters"]] == [
        ("Cortex-A76", [4, 5, 6, 7]),
        ("Cortex-A55", [0, 1, 2, 3]),
    ]
    assert facts["settings"]["prefill"]["cpus"] == [4, 5, 6, 7]
    assert "cpu-thermal: 45 °C, throttles at 85 °C" in text and "RK3588, matched by its device tree" in text
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        (policy([4, 5], 2400, "powersave", now=408), "CPUs 4-5 have the governor powersave"),
        (policy([4, 5], 2400, limit=1200), "held to 1200 of 2400 MHz"),
        (zone(83, ("passive", 85)), "fit a heat sink"),
        ({f"{CPU}/online": "0-6"}, "CPUs 7 are offline"),
        ({"proc/self/status": "Cpus_allowed_list:\t0-3"}, "off CPUs 4-7"),
        ({"sys/fs/cgroup/cpu.max": "200000 100000"}, "allows 2 CPUs' worth"),
        ({"sys/class/hwmon/hwmon1/name": "rpi_volt", "sys/class/hwmon/hwmon1/in0_lcrit_alarm": 1}, "voltage"),
        (cpuinfo([A76, 0xDFE]), "0x41/0xdfe is unknown"),
        ({"proc/cpuinfo": ""}, "names no cores"),
    ],
)
def test_what_to_fix(doctor, files, advice):
    facts, text = doctor(files=RK3588 | files)
    [found] = facts["advice"]
    assert advice in found and advice in text


def test_the_kernels_gpus_show_without_a_driver_to_ask(doctor):
    files = {
        "sys/class/misc/mali0/device/uevent": "DRIVER=mali\nOF_NAME=gpu\nOF_COMPATIBLE_0=arm,mali-bifrost",
        "sys/class/misc/mali0/device/gpuinfo": "Mali-G610 4 cores r0p0 0xA867",
        "sys/class/drm/renderD128/device/uevent": "DRIVER=rockchip-drm\nOF_NAME=display-subsystem",
        "sys/class/drm/renderD129/device/uevent": "DRIVER=v3d\nOF_NAME=v3d\nOF_COMPATIBLE_0=brcm,2712-v3d",
    }
    facts, text = doctor(files=RK3588 | files)
    assert [gpu["node"] for gpu in facts["kernel_gpus"]] == ["/dev/mali0", "/dev/dri/renderD129"]
    assert "Mali-G610 4 cores r0p0 0xA867, kernel driver mali" in text and "brcm,2712-v3d" in text


def test_a_32_bit_system(doctor):
    facts, text = doctor(files=cpuinfo([A53], features="thumb vfp neon"), status=1)
    assert facts["isa"] is None and "32-bit system" in facts["errors"][0] and "arm64" in text


def test_a_sysroot_that_is_none(capsys, tmp_path):
    assert main(["doctor", "--sysroot", str(tmp_path)]) == 1
    assert "has neither proc/ nor sys/" in capsys.readouterr().err


def test_flags_then_config_then_profiles(doctor, no_gpus, small_folder, tmp_path):
    config = tmp_path / "edge.yaml"
    config.write_text(f"model: {small_folder}\nload: {{kv: f16, decode: {{threads: 3, batch: 5}}}}\n")
    assert "has not been run here yet" in doctor("--config", config)[1]
    path = profile_saving.save(prepare(small_folder), {"prefill": {"batch": 7}, "decode": {"batch": 9}})

    facts, text = doctor("--config", config, "--threads", 1)
    assert not facts["advice"] and facts["measured_profiles"][0]["path"] == str(path)
    for row in ("decode.threads 1 flags", "decode.batch 5 config", "prefill.batch 7 measured profile"):
        assert row in text
    assert (facts["origins"]["kv"], facts["origins"]["decode.cpus"]) == ("config", "detection")
    facts, _ = doctor(small_folder, "--no-profile")
    assert facts["origins"]["prefill.batch"].startswith("shipped profile")

    path.write_text(path.read_text().replace("edge: ", "edge: before-"))
    assert "stale: Edge's version changed" in doctor(small_folder)[1]
    path.write_text("version: 1\ngpu: metal\n")
    [error] = doctor(small_folder, status=1)[0]["errors"]
    assert str(path) in error and "gpu must be one of off, opencl, vulkan" in error


def test_a_model_that_does_not_fit(doctor, no_gpus, small_folder, monkeypatch):
    monkeypatch.setenv("EDGE_MEMORY", "1M")
    assert "EDGE_MEMORY allows 1 MiB" in doctor(small_folder, status=1)[0]["errors"][0]


def test_an_adapter_that_is_missing(doctor, no_gpus, small_folder, tmp_path):
    errors = doctor(small_folder, "--adapter", tmp_path / "kitchen", status=1)[0]["errors"]
    assert errors[0].startswith(f"{tmp_path / 'kitchen'}: no such file or folder; an adapter is")


def test_this_machines_gpus_are_listed(doctor):
    facts, text = doctor()
    assert {gpu["api"] for gpu in facts["gpus"]} == {"opencl", "vulkan"}
    assert all(" ".join(gpu["name"].split()) in text for gpu in facts["gpus"])
