"""What a load opens, compiles and says."""

import os
import subprocess
import sys

import pytest

from edge.board.gpu_advice import advice
from edge.board.gpus import Found, Gpu, patience
from edge.daemon.systemd import install
from edge.errors import SettingsError
from tests.conftest import ROOT
from tests.engines.gpu import scenes

LOADERS = ("libOpenCL", "libvulkan")


@pytest.mark.parametrize(
    "keywords", [{}, {"gpu": "opencl", "gpu_layers": 0}, {"gpu": "off", "gpu_layers": 2}]
)
def test_no_layers_open_no_driver_in_any_process(apart, tiny, tmp_path, keywords):
    trace = {"LD_DEBUG": "files", "LD_DEBUG_OUTPUT": tmp_path / "trace"}
    assert apart(scenes.ask, tiny, keywords, **trace).warnings == ""
    opened = "".join(path.read_text() for path in tmp_path.glob("trace.*"))
    assert "_core.abi3.so" in opened and not any(name in opened for name in LOADERS)


def test_software_is_used_only_by_name(apart, tiny):
    outcome = apart(scenes.ask, tiny, {"gpu_layers": 2})
    assert outcome.gpu == "off" and "is software, which is used only if gpu is opencl" in outcome.warnings


def test_a_second_start_compiles_nothing(apart, api, tiny, tmp_path):
    def start(name):
        outcome = apart(scenes.ask, tiny, {"gpu": api, "gpu_tile": 1}, SHIM_LOG=tmp_path / name)
        assert (outcome.gpu, outcome.warnings) == (api, "")
        return outcome.answer, (tmp_path / name).read_text().split()

    answer, first = start("first")
    again, second = start("second")
    assert "compiled" in first and set(second) == {"loaded"} and again == answer

    damaged = next(tmp_path.glob("home/cache/gpu/*/product*.bin"))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    again, third = start("third")
    assert sorted(third) == ["compiled", *second[1:]] and again == answer


@pytest.fixture
def no_loaders(tmp_path):
    """Empty files come before the real loaders, so that opening one fails as it does where there is none."""
    for name in LOADERS:
        (tmp_path / f"{name}.so.1").touch()
    return {"LD_LIBRARY_PATH": tmp_path}


def test_a_machine_with_neither_loader(apart, api, tiny, no_loaders):
    outcome = apart(scenes.ask, tiny, {"gpu": api}, **no_loaders)
    assert (outcome.answer, outcome.gpu) == (scenes.ask(tiny, {}).answer, "off")
    assert "loader is missing; install it with" in outcome.warnings


def test_pyopencl_sees_the_driver_behind_a_missing_loader(apart, no_loaders):
    gpus, text = apart(scenes.doctor, **no_loaders)
    assert gpus == {} and "ocl-icd-libopencl1`; pyopencl's own loader finds pthread" in text


def test_loaders_with_no_driver(apart, api, tiny, tmp_path):
    (tmp_path / "none").mkdir()
    none = {"OCL_ICD_VENDORS": tmp_path / "none", "VK_ICD_FILENAMES": tmp_path / "none"}
    outcome = apart(scenes.ask, tiny, {"gpu": api}, **none)
    assert outcome.gpu == "off" and ("finds no GPU" in outcome.warnings or "no driver" in outcome.warnings)


def test_a_build_without_a_shader_compiler(tmp_path):
    configure = ["cmake", "-S", ROOT / "native", "-B", tmp_path, "-GNinja", "-DEDGE_WERROR=ON", "-DGLSLC=OFF"]
    assert (
        "Vulkan is left out" in subprocess.run(configure, capture_output=True, text=True, check=True).stderr
    )
    subprocess.run(["cmake", "--build", tmp_path, "-t", "gpu"], check=True)
    assert b"Vulkan was left out" in (tmp_path / "libgpu.a").read_bytes()
    header = tmp_path / "edge.i"
    preprocess = ["cc", "-E", "-P", "-DEDGE_FOR_CFFI", ROOT / "native/include/edge.h", "-o", header]
    subprocess.run(preprocess, check=True)
    assemble = [sys.executable, ROOT / "native/gpu/assemble.py", header, tmp_path / "kernels"]
    subprocess.run(assemble, check=True)
    assert {path.suffix for path in (tmp_path / "kernels").iterdir()} == {".cl", ""}


def add_device(root, name, uevent):
    node = root / "dev" / name
    facts = root / "sys/class" / ("drm" if "dri" in name else "misc") / node.name / "device/uevent"
    for path in (node, facts):
        path.parent.mkdir(parents=True, exist_ok=True)
    node.touch(0o600)
    facts.write_text(uevent)
    return node


@pytest.mark.parametrize(
    ("driver", "compatible", "opencl", "vulkan"),
    [
        ("panthor", "arm,mali-valhall-csf", "install mesa-opencl-icd", "Debian 12's has no PanVK"),
        ("panfrost", "arm,mali-bifrost", "RUSTICL_ENABLE=panfrost", "PAN_I_WANT_A_BROKEN_VULKAN_DRIVER=1"),
        ("panfrost", "arm,mali-t860", "RUSTICL_ENABLE=panfrost", "so use OpenCL"),
        ("v3d", "brcm,2712-v3d", "leave gpu off", "leave gpu off"),
    ],
)
def test_advice_follows_the_kernels_driver(tmp_path, driver, compatible, opencl, vulkan):
    add_device(
        tmp_path, "dri/renderD129", f"DRIVER={driver}\nOF_COMPATIBLE_0=a,b\nOF_COMPATIBLE_1={compatible}"
    )
    assert opencl in advice("opencl", Found(), tmp_path)
    assert advice("vulkan", Found(), tmp_path).count(vulkan) == 1


def test_advice_on_rusticl_agrees_with_the_unit(tmp_path, monkeypatch):
    add_device(tmp_path, "dri/renderD128", "DRIVER=panthor")
    (tmp_path / "etc/OpenCL/vendors").mkdir(parents=True)
    (tmp_path / "etc/OpenCL/vendors/rusticl.icd").touch()
    monkeypatch.setenv("RUSTICL_ENABLE", "llvmpipe")
    assert "is installed, but offers no GPU until you set RUSTICL_ENABLE=panfrost" in advice(
        "opencl", Found(), tmp_path
    )
    assert "\nEnvironment=RUSTICL_ENABLE=panfrost\n" in install.files(["/usr/bin/edge"])["edge.service"]
    monkeypatch.setenv("RUSTICL_ENABLE", "llvmpipe,panfrost")
    assert "too old" in advice("opencl", Found(), tmp_path)


def test_advice(tmp_path, monkeypatch):
    mali = Gpu("opencl", 0, "Mali-G610", "r1", False, True, ("plain",), False, 256, 1 << 30)
    assert advice("opencl", Found([mali]), tmp_path) == ""
    assert "the kernel has no driver" in advice("opencl", Found(), tmp_path)
    assert "install glslc" in advice("vulkan", Found(problem="Vulkan was left out of this build"), tmp_path)
    add_device(tmp_path, "dri/renderD128", "DRIVER=RKNPU\nOF_NAME=npu")
    assert "the kernel has no driver" in advice("opencl", Found(), tmp_path)
    node = add_device(tmp_path, "mali0", "DRIVER=mali")
    assert "/etc/OpenCL/vendors" in advice("opencl", Found(), tmp_path)
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may open anything
    assert f'may not open {node}; add the udev rule `KERNEL=="mali0"' in advice("vulkan", Found(), tmp_path)


@pytest.mark.parametrize("text", ["0", "-1", "soon", "nan", "inf"])
def test_a_bad_time_limit(text, monkeypatch):
    monkeypatch.setenv("EDGE_GPU_TIMEOUT", text)
    with pytest.raises(SettingsError, match="EDGE_GPU_TIMEOUT must be a positive number"):
        patience()
