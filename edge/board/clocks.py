"""The clocks of the CPUs and the GPU, and the governors that set them."""

import re
from pathlib import Path
from typing import NamedTuple

from edge.board.sysfs import numbered, parse_cpus, read_line, read_number

CPU_FOLDER = "sys/devices/system/cpu"


class Policy(NamedTuple):
    """CPUs that share a clock."""

    cpus: tuple[int, ...]
    governor: str
    mhz: float | None  # now
    max_mhz: float | None  # of the hardware
    limit_mhz: float | None  # lower, if a setting or heat holds it back
    self_governed: bool = False  # the CPU picks its clock, and the governor is only a hint


class GpuClock(NamedTuple):
    name: str
    governor: str
    mhz: float | None
    max_mhz: float | None


def policies(root: Path = Path("/")) -> list[Policy]:
    top = root / CPU_FOLDER
    folders = numbered(top, "cpufreq/policy*") or numbered(top, "cpu[0-9]*/cpufreq")
    found: dict[tuple[int, ...], Policy] = {}
    for folder in folders:
        listed = read_line(folder / "related_cpus") or read_line(folder / "affected_cpus")
        cpus = parse_cpus(listed or str(folder.relative_to(top)))  # or the number in the folder's name
        names = ("scaling_cur_freq", "cpuinfo_max_freq", "scaling_max_freq")
        now, most, limit = (read_number(folder / name, 1000) or None for name in names)
        hinted = (folder / "energy_performance_preference").exists()
        found[cpus] = Policy(cpus, read_line(folder / "scaling_governor"), now, most, limit, hinted)
    return list(found.values())


def gpu_clocks(root: Path = Path("/")) -> list[GpuClock]:
    return [
        GpuClock(
            folder.name,
            read_line(folder / "governor"),
            read_number(folder / "cur_freq", 1e6),
            read_number(folder / "max_freq", 1e6),
        )
        for folder in numbered(root / "sys/class/devfreq", "*")
        if re.search("gpu|mali", folder.name)
    ]
