"""Reads files in /sys and /proc. Any of them may be missing, and a sensor may fail at any time."""

import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path


def read_text(path: Path) -> str:
    """Empty if it can't be read."""
    try:
        return (path.read_bytes() or b"").decode(errors="replace")  # None from a sensor that is powered down
    except OSError:
        return ""


def read_line(path: Path) -> str:
    """Without surrounding white space, or the zero byte that ends a device tree's strings."""
    return read_text(path).strip(" \t\r\n\0")


def read_number(path: Path, per_unit: float = 1) -> float | None:
    try:
        return int(read_text(path)) / per_unit
    except ValueError:
        return None


def numbered(folder: Path, pattern: str) -> list[Path]:
    """In the order of their numbers, so that zone 10 follows zone 9."""
    return sorted(folder.glob(pattern), key=lambda path: (len(str(path)), path))


def parse_cpus(text: str) -> tuple[int, ...]:
    """From either of the kernel's forms: `0-3,6` and `0 1 2 3 6`."""
    spans = re.findall(r"(\d{1,4})(?:-(\d{1,4}))?", text)
    return tuple(cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1))


def show_cpus(cpus: Iterable[int]) -> str:
    """In the form that `taskset -c` takes: `0-3,6`."""
    runs = ([cpu for _, cpu in run] for _, run in groupby(enumerate(sorted(cpus)), lambda x: x[1] - x[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
