"""Finds the control groups that limit this process."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def group_folders(root: Path, controller: str) -> Iterator[Path]:
    """The process's groups and their ancestors, whose limits bind it too."""
    groups: dict[str, PurePosixPath] = {}  # by the file system's type
    for line in read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            groups["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            groups["cgroup"] = PurePosixPath(path)

    for line in read_text(root / "proc/self/mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        kind = system.partition(" ")[0]
        if kind not in groups or (kind == "cgroup" and controller not in system.split()[-1].split(",")):
            continue
        # A container's mount may start part of the way down the hierarchy.
        top, mount_point = mount.split()[3:5]
        group = groups[kind].relative_to(top) if groups[kind].is_relative_to(top) else PurePosixPath()
        for folder in (group, *group.parents):
            yield root / mount_point.lstrip("/") / folder


def read_text(path: Path) -> str:
    """Which of these files exist depends on the kernel and on the controllers that are enabled."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
