"""The programs that `make checker` and `make cross` build."""

from pathlib import Path

BUILD = Path(__file__).parents[2] / "build"

ARM_CPUS = {
    "cortex-a53": ["scalar", "neon"],
    "cortex-a76": ["scalar", "neon", "dotprod"],
    "max": ["scalar", "neon", "dotprod", "i8mm"],
}


def built(folder, name):
    path = BUILD / folder / name
    assert path.exists(), "run `make checker cross` first"
    return str(path)


def emulated(cpu, name):
    """The Cortex-A76 has a Raspberry Pi 5's 16 KiB pages."""
    pages = ["-p", "16384"] if cpu == "cortex-a76" else []
    return ["qemu-aarch64", "-cpu", cpu, *pages, built("aarch64", name)]
