"""This board's cores, and how many of them this process may use."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path

from edge.board.quota import cpu_quota

# Neither a CPU's number nor its clock says whether it is a little core, but its design does.
# Keys are /proc/cpuinfo's "CPU implementer" and "CPU part".
IN_ORDER_CORES = {
    "0x41/0xd02",  # Cortex-A34
    "0x41/0xd03",  # Cortex-A53
    "0x41/0xd04",  # Cortex-A35
    "0x41/0xd05",  # Cortex-A55
    "0x41/0xd46",  # Cortex-A510
    "0x41/0xd80",  # Cortex-A520
    "0x41/0xd88",  # Cortex-A520AE
    "0x51/0x801",  # Kryo 2xx Silver
    "0x51/0x803",  # Kryo 3xx Silver
    "0x51/0x805",  # Kryo 4xx Silver
}


@dataclass(frozen=True)
class Board:
    cores: dict[int, str]  # the design of every online CPU, by number
    allowed: tuple[int, ...]  # the affinity mask
    quota: float | None = None  # in CPUs

    @property
    def key(self) -> str:
        """Equal on boards with the same cores, whatever the mask and quota."""
        return hashlib.sha256(repr(sorted(self.cores.items())).encode()).hexdigest()[:12]

    @property
    def fast(self) -> tuple[int, ...]:
        """The allowed out-of-order cores, or all the allowed cores if there are none."""
        return tuple(cpu for cpu in self.allowed if self.cores.get(cpu) not in IN_ORDER_CORES) or self.allowed

    def threads_on(self, cpus: tuple[int, ...]) -> int:
        """How many threads can run on `cpus` without waiting for each other's turn."""
        return len(cpus) if self.quota is None else min(len(cpus), max(1, int(self.quota)))


def detect(root: Path = Path("/")) -> Board:
    """Describe the machine whose proc/ and sys/ are under `root`."""
    cores = read_cores((root / "proc/cpuinfo").read_text(errors="replace"))
    # The process's mask, not the calling thread's, which may be held on a phase's CPUs.
    return Board(cores, tuple(sorted(os.sched_getaffinity(os.getpid()))), cpu_quota(root))


def read_cores(cpuinfo: str) -> dict[int, str]:
    """Each CPU's design: implementer and part on ARM, the model's name elsewhere."""
    cores = {}
    for paragraph in re.split(r"\n\s*\n", cpuinfo):
        pairs = (line.partition(":") for line in paragraph.splitlines())
        fields = {key.strip(): value.strip() for key, _, value in pairs}
        if "processor" not in fields:
            continue
        if "CPU part" in fields:
            cores[int(fields["processor"])] = f"{fields['CPU implementer']}/{fields['CPU part']}"
        else:
            cores[int(fields["processor"])] = fields.get("model name", "")
    return cores
