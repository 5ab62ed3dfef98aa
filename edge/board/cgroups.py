"""Finds the control groups that limit this process, and their CPU quota."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from edge.board.sysfs import read_text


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


def group_folders(root: Path, controller: str) -> Iterator[Path]:
    """The process's groups and their ancestors, whose limits bind it too."""
    groups: dict[str, PurePosixPath] = {}  # by the file system's type
    for controllers, path in re.findall(r"(?m)^\d+:(.*?):(.*)", read_text(root / "proc/self/cgroup")):
        if not controllers:
            groups["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            groups["cgroup"] = PurePosixPath(path)

    mounts = read_text(root / "proc/self/mountinfo").splitlines()
    if not mounts:  # a partial copy of a board's files may lack mountinfo, so try the usual mount points
        for kind, name in (("cgroup2", ""), ("cgroup", controller)):
            yield from _upwards(root / "sys/fs/cgroup" / name, groups.get(kind, PurePosixPath("/")), "/")
    for line in mounts:
        mount, _, system = line.partition(" - ")
        kind = system.partition(" ")[0]
        if kind not in groups or (kind == "cgroup" and controller not in system.split()[-1].split(",")):
            continue
        top, mount_point = mount.split()[3:5]
        yield from _upwards(root / mount_point.lstrip("/"), groups[kind], top)


def _upwards(mount_point: Path, group: PurePosixPath, top: str) -> Iterator[Path]:
    """A container's mount may start part of the way down the hierarchy, at `top`."""
    below = group.relative_to(top) if group.is_relative_to(top) else PurePosixPath()
    return (mount_point / folder for folder in (below, *below.parents))
