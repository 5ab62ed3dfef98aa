"""Measures how much CPU time other programs use."""

import os
import time
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from edge.board.sysfs import read_text


class Usage(NamedTuple):
    """Running totals, in seconds."""

    busy: float  # summed over the CPUs, including time stolen by a hypervisor
    passed: float  # wall time
    own: float  # of this process, and of its children that have ended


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
    # Niced programs yield to this process, so their time counts only if it is niced too.
    counted = busy + nice if os.getpriority(os.PRIO_PROCESS, 0) > 0 else busy
    children = os.times()
    own = time.process_time() + children.children_user + children.children_system
    return Usage(counted, (busy + nice + idle + waiting) / len(rows), own)


def others(before: Usage | None, after: Usage | None) -> float | None:
    """How many CPUs other programs kept busy, on average, between the two readings."""
    if before is None or after is None or after.passed <= before.passed:
        return None
    return max(0.0, (after.busy - before.busy - (after.own - before.own)) / (after.passed - before.passed))
