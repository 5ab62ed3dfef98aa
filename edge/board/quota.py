"""The CPU time that this process's control groups allow."""

from pathlib import Path

from edge.board.files import read_text
from edge.board.groups import group_folders


def cpu_quota(root: Path) -> float | None:
    """The tightest quota, in CPUs, or None if there is none. `root` holds proc/ and sys/."""
    return min(filter(None, map(_quota, group_folders(root, "cpu"))), default=None)


def _quota(folder: Path) -> float | None:
    fields = read_text(folder / "cpu.max").split() or [
        read_text(folder / name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
    ]
    # No limit is "max" in version 2, and -1 in version 1.
    if len(fields) != 2 or not all(field.isdecimal() and int(field) for field in fields):
        return None
    return int(fields[0]) / int(fields[1])
