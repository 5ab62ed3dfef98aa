"""How much of some CPUs other programs take."""

import os
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from edge.board.sysfs import read_text


class Usage(NamedTuple):
    """Running totals, in seconds."""

    busy: float  # of all those CPUs, with what a hypervisor withheld
    passed: float  # on one of them
    own: float  # of this process


def usage(cpus: Collection[int], root: Path = Path("/")) -> Usage | None:
    rows = []
    for line in read_text(root / "proc/stat").splitlines():
        name, *fields = line.split()[:9] or [""]
        if name[:3] == "cpu" and name[3:].isdecimal() and int(name[3:]) in cpus and len(fields) == 8:
            rows.append([int(field) / os.sysconf("SC_CLK_TCK") for field in fields])
    if not rows:
        return None
    user, nice, system, idle, waiting, irq, softirq, stolen = map(sum, zip(*rows, strict=True))
    busy = user + system + irq + softirq + stolen
    # Work at a lower priority gives way by itself, unless ours is low too.
    counted = busy + nice if os.getpriority(os.PRIO_PROCESS, 0) > 0 else busy
    return Usage(counted, (busy + nice + idle + waiting) / len(rows), time.process_time())


def others(before: Usage | None, after: Usage | None) -> float | None:
    """The CPUs' worth that other programs used in between."""
    if before is None or after is None or after.passed <= before.passed:
        return None
    return max(0.0, (after.busy - before.busy - (after.own - before.own)) / (after.passed - before.passed))
