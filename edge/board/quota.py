"""The CPU time that this process's control groups allow."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def cpu_quota(root: Path) -> float | None:
    """The tightest quota, in CPUs, or None if there is none. `root` holds proc/ and sys/."""
    return min(filter(None, map(_quota, _group_folders(root))), default=None)


def _group_folders(root: Path) -> Iterator[Path]:
    """The process's groups and their ancestors, whose quotas bind it too."""
    groups: dict[str, PurePosixPath] = {}  # by the file system's type
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = PurePosixPath(path)
        elif "cpu" in controllers.split(","):
            groups["cgroup"] = PurePosixPath(path)

    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        kind = system.partition(" ")[0]
        if kind not in groups or (kind == "cgroup" and "cpu" not in system.split()[-1].split(",")):
            continue
        # A container's mount may start part of the way down the hierarchy.
        top, mount_point = mount.split()[3:5]
        group = groups[kind].relative_to(top) if groups[kind].is_relative_to(top) else PurePosixPath()
        for folder in (group, *group.parents):
            yield root / mount_point.lstrip("/") / folder


def _quota(folder: Path) -> float | None:
    fields = _read(folder / "cpu.max").split() or [
        _read(folder / name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
    ]
    if not all(field.isdigit() for field in fields):  # no limit is "max" in version 2, and -1 in version 1
        return None
    return int(fields[0]) / int(fields[1])


def _read(path: Path) -> str:
    """Which of these files exist depends on the kernel and on the controllers that are enabled."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
