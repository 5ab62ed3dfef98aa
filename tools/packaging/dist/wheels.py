"""An abi3 wheel for each machine. The aarch64 one is cross-built."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from zipfile import ZipFile

from tools.packaging.dist import DIST, PYTHON, ROOT, WORK
from tools.packaging.dist.debian_packages import unpacked

POLICY = "manylinux_2_34"  # Ubuntu 22.04 has glibc 2.35


def build(machine: str) -> Path:
    """auditwheel picks the manylinux tag itself, since it refuses a named one for another architecture."""
    settings: dict[str, object] = {"build-dir": WORK / machine, "cmake.define.EDGE_WERROR": "ON"}
    if machine == "aarch64":
        headers = unpacked(machine) / f"libpython{PYTHON}-dev" / "usr" / "include"
        settings |= {
            "cmake.toolchain-file": ROOT / "native" / "aarch64.cmake",
            "cmake.define.Python_INCLUDE_DIR": headers / f"python{PYTHON}",
            "cmake.define.CMAKE_C_FLAGS": f"-idirafter {headers}",
        }
    with tempfile.TemporaryDirectory() as folder:
        plain = pip_wheel(Path(folder), settings, machine)
        repair = ["repair", "--plat=auto", "--only-plat", f"--wheel-dir={DIST}", str(plain)]
        subprocess.run([sys.executable, "-m", "auditwheel", *repair], check=True)
    wheel = find(machine)
    if lacking := missing(wheel):
        wheel.unlink()
        raise SystemExit(f"{wheel.name} was built without {', '.join(lacking)}")
    return wheel


def find(machine: str) -> Path:
    if (wheel := next(DIST.glob(f"*-abi3-{POLICY}_{machine}.whl"), None)) is None:
        raise SystemExit(f"{DIST} has no wheel for {POLICY}_{machine}, but {sorted(os.listdir(DIST))}")
    return wheel


def pip_wheel(folder: Path, settings: dict[str, object], machine: str = os.uname().machine) -> Path:
    """`settings` are scikit-build-core's."""
    options = [f"--config-settings={key}={value}" for key, value in settings.items()]
    pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--no-build-isolation"]
    environment = os.environ | {"_PYTHON_HOST_PLATFORM": f"linux-{machine}"}
    subprocess.run([*pip, *options, f"--wheel-dir={folder}", str(ROOT)], env=environment, check=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


def missing(wheel: Path) -> list[str]:
    """The parts that the wheel lacks, of those that a build can leave out without failing."""
    with ZipFile(wheel) as archive:
        names, core = archive.namelist(), archive.read("edge/_core.abi3.so")
    endings = {Path(name).suffix for name in names if name.startswith("edge/kernels/")}
    has = {
        "OpenCL": b"libOpenCL.so" in core and ".cl" in endings,
        "Vulkan": b"libvulkan.so" in core and ".spv" in endings,
        "the boards' profiles": _has_all(names, "edge/boards"),
        "the units": _has_all(names, "edge/daemon/systemd/units"),
    }
    return [name for name, there in has.items() if not there]


def _has_all(names: list[str], folder: str) -> bool:
    return all(f"{folder}/{each.name}" in names for each in (ROOT / folder).iterdir() if each.is_file())
