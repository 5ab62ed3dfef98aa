"""What this board is, and how many of its cores this process may use."""

import hashlib
import os
import re
import sys
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from edge.board import cpuinfo
from edge.board.cgroups import cpu_quota
from edge.board.clocks import CPU_FOLDER, policies
from edge.board.clusters import Cluster, clusters, speeds
from edge.board.cores import design_of
from edge.board.sysfs import numbered, parse_cpus, read_line, read_number, read_text

# A fractional quota gets one more thread only if it is this many times its whole part. A smaller gain is lost
# to synchronisation.
WORTH_A_THREAD = 1.1

# Each instruction set, and the CPU features that it needs beyond the one before. The C core tests the same.
_ARM_SETS = {"neon": {"asimd"}, "dotprod": {"asimddp"}, "i8mm": {"i8mm"}}
_X86_SETS = {"avx2": {"avx2", "fma", "f16c"}, "avx512": {"avx512_vnni", "avx512bw", "avx512vl", "avx512dq"}}


@dataclass(frozen=True)
class Board:
    cores: dict[int, str]  # the design of every online CPU, by number
    allowed: tuple[int, ...]  # the affinity mask
    quota: float | None = None  # in CPUs
    name: str = ""
    soc: str = ""
    compatible: tuple[str, ...] = ()  # the device tree's names for it, the most exact first
    features: frozenset[str] = frozenset()
    max_mhz: dict[int, float] = field(default_factory=dict)
    capacity: dict[int, float] = field(default_factory=dict)  # the kernel's idea of each CPU's speed
    offline: tuple[int, ...] = ()
    bits: int = 64
    kernel: str = ""
    root: Path = Path("/")  # the folder that holds its proc/ and sys/

    @property
    def here(self) -> bool:
        """Whether this process runs on it."""
        return self.root == Path("/")

    @property
    def key(self) -> str:
        """Equal on boards with the same cores, whatever the mask and quota.

        Users' profile files are named after it, so the repr of `cores` must never change.
        """
        return hashlib.sha256(repr(sorted(self.cores.items())).encode()).hexdigest()[:12]

    @property
    def clusters(self) -> tuple[Cluster, ...]:
        """Of all the online CPUs, the fastest first."""
        return clusters(self.cores, self.max_mhz, self.capacity)

    @property
    def usable(self) -> tuple[Cluster, ...]:
        """The clusters, cut to the affinity mask."""
        cut = (replace(c, cpus=tuple(cpu for cpu in c.cpus if cpu in self.allowed)) for c in self.clusters)
        return tuple(cluster for cluster in cut if cluster.cpus)

    @property
    def ranked(self) -> tuple[int, ...]:
        """The allowed CPUs, the fastest first."""
        speed = speeds(self.cores, self.max_mhz, self.capacity)
        return tuple(sorted(self.allowed, key=lambda cpu: -speed.get(cpu, 0)))

    @property
    def fast(self) -> tuple[int, ...]:
        """The allowed out-of-order cores, or all the allowed cores if there are none."""
        little = {cpu for cluster in self.clusters if cluster.in_order for cpu in cluster.cpus}
        return tuple(cpu for cpu in self.allowed if cpu not in little) or self.allowed

    @property
    def counts(self) -> dict[str, int]:
        """How many cores of each design are online, the fastest first."""
        return dict(Counter(cluster.core for cluster in self.clusters for _ in cluster.cpus))

    @property
    def summary(self) -> str:
        return " + ".join(f"{count} x {core}" for core, count in self.counts.items())

    @property
    def isas(self) -> list[str]:
        """The instruction sets that all cores have, from "scalar" up. Empty if 32-bit or unknown."""
        if self.bits == 32 or not any(self.cores.values()):
            return []
        features = self.features or self._features_of_designs()
        found = ["scalar"]
        for name, needs in (_X86_SETS if "sse2" in features else _ARM_SETS).items():
            if not needs <= features:
                break
            found.append(name)
        return found

    @property
    def isa(self) -> str | None:
        return self.isas[-1] if self.isas else None

    @property
    def unsupported(self) -> str | None:
        """Why Edge can't run here."""
        if self.bits == 64:
            return None
        designs = [design_of(core) for core in self.cores.values()]
        start = "this is a 32-bit system, and Edge needs 64-bit Linux"
        if any(design and not design.isa for design in designs):
            return f"{start}. Its cores ({self.summary}) can't run that, so it takes another board"
        return f"{start}. Install a 64-bit (arm64) image of the operating system, with a 64-bit Python"

    def threads_on(self, cpus: tuple[int, ...]) -> int:
        """How many threads it takes to use the time that the quota allows on `cpus`.

        A fraction of a CPU gets a thread too. The kernel throttles all the threads at once, so none is left
        waiting for another.
        """
        if self.quota is None:
            return len(cpus)
        whole = int(self.quota)
        return min(len(cpus), whole + (self.quota > whole * WORTH_A_THREAD))

    def _features_of_designs(self) -> frozenset[str]:
        names = list(_ARM_SETS)
        arm = [design_of(core) for core in self.cores.values() if core.startswith("0x")]
        best = min((names.index(each.isa) if each and each.isa else 0 for each in arm), default=-1)
        return frozenset().union(*(_ARM_SETS[name] for name in names[: best + 1]))


def detect(root: Path = Path("/")) -> Board:
    """Describe the machine whose proc/ and sys/ are under `root`, from whatever part of them exists."""
    info = cpuinfo.parse(read_text(root / "proc/cpuinfo"))
    folders = {int(each.name[3:]): each for each in numbered(root / CPU_FOLDER, "cpu[0-9]*")}
    online = parse_cpus(read_line(root / CPU_FOLDER / "online"))
    present = {*parse_cpus(read_line(root / CPU_FOLDER / "present")), *online, *folders, *info.cores}
    offline = {cpu for cpu in present if online and cpu not in online}
    offline |= {cpu for cpu, folder in folders.items() if read_line(folder / "online") == "0"}
    listed = info.cores or {cpu: _identify(root / CPU_FOLDER / f"cpu{cpu}") for cpu in sorted(present)}
    cores = {cpu: core for cpu, core in listed.items() if cpu not in offline}

    here = root == Path("/")
    if here:
        # The main thread's mask is the process's, but a step may be holding that thread on a phase's CPUs.
        # The calling thread is not in a step.
        allowed = tuple(sorted(os.sched_getaffinity(os.getpid()) | os.sched_getaffinity(0)))
    else:
        mask = parse_cpus("".join(re.findall("Cpus_allowed_list:(.*)", read_text(root / "proc/self/status"))))
        allowed = tuple(cpu for cpu in cores if cpu in mask) or tuple(cores)

    compatible = tuple(filter(None, _device_tree(root, "compatible").split("\0")))
    firmware = (read_line(root / "sys/class/dmi/id" / name) for name in ("sys_vendor", "product_name"))
    return Board(
        cores,
        allowed,
        cpu_quota(root),
        name=_device_tree(root, "model") or info.board or " ".join(filter(None, firmware)),
        soc=compatible[-1] if compatible else info.hardware,
        compatible=compatible,
        features=info.features,
        max_mhz={cpu: each.max_mhz for each in policies(root) for cpu in each.cpus if each.max_mhz},
        capacity={cpu: n for cpu, folder in folders.items() if (n := read_number(folder / "cpu_capacity"))},
        offline=tuple(sorted(offline)),
        bits=32 if info.is_32_bit or (here and sys.maxsize < 1 << 32) else 64,
        kernel=read_line(root / "proc/sys/kernel/osrelease"),
        root=root,
    )


def _identify(folder: Path) -> str:
    """A CPU's design from its MIDR register, for when /proc/cpuinfo is missing."""
    try:
        midr = int(read_line(folder / "regs/identification/midr_el1"), 16)
    except ValueError:
        return ""
    return f"{midr >> 24 & 0xFF:#04x}/{midr >> 4 & 0xFFF:#05x}"


def _device_tree(root: Path, name: str) -> str:
    # On a board this is an absolute symlink. In a copied root, following it would read this machine's tree.
    link = root / "proc/device-tree"
    return read_line(root / "sys/firmware/devicetree/base" / name) or (
        "" if link.is_symlink() else read_line(link / name)
    )
