"""A Debian 12 that systemd-nspawn boots, with no network and a root that forgets every change."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from edge.errors import EdgeError

REPOSITORY = Path(__file__).parents[3]
DEADLINE = 600  # seconds

_ROOT = REPOSITORY / "build" / "roots" / "systemd-check"
# python3 brings the libraries that this Python needs.
_PACKAGES = (
    "systemd,systemd-sysv,dbus,procps,python3,curl,mosquitto,mosquitto-clients,libvulkan1,mesa-vulkan-drivers"
)
_OPTIONS = "--quiet --volatile=overlay --private-network --register=no --keep-unit --link-journal=no"
_OPTIONS += " --resolv-conf=off --timezone=off --console=passive --boot"
# The container gets a cgroup, a PID 1 and a /run of its own, so that it asks nothing of this machine's init.
_ENTER = 'echo $$ > "$0/cgroup.procs" && exec unshare --cgroup --pid --kill-child --mount-proc sh -c "$@"'
_MOUNT = 'mount -t cgroup2 none /sys/fs/cgroup && mount -t tmpfs none /run && "$0" "$@"; exit'


def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + DEADLINE
    while not condition():
        if time.monotonic() > deadline:
            raise EdgeError(f"waited in vain for {what}")
        time.sleep(0.2)


class Container:
    def __init__(self, init: int) -> None:
        self._enter = ["nsenter", f"--target={init}", "--all", "env", "-i", "PATH=/usr/sbin:/usr/bin"]
        self.root = Path(f"/proc/{init}/root")

    def start(self, *command: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [*self._enter, *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def attempt(self, *command: str) -> tuple[int, str]:
        """Its exit status, and all that it printed."""
        process = self.start(*command)
        try:
            output = process.communicate(timeout=DEADLINE)[0]
        finally:
            process.kill()
        return process.returncode, output.strip()

    def run(self, *command: str) -> str:
        status, output = self.attempt(*command)
        if status:
            raise EdgeError(f"`{' '.join(command)}` failed: {output}")
        return output

    def write(self, path: str, text: str) -> None:
        self.run("sh", "-c", 'mkdir -p "$(dirname "$0")" && printf %s "$1" > "$0"', path, text)


@contextmanager
def booted(folders: Mapping[Path, str]) -> Iterator[Container]:
    """Boot it, with this Python and repository mounted at their usual paths, and `folders` as mapped."""
    if os.geteuid() != 0:
        raise EdgeError("only root can boot a container")
    subprocess.run([REPOSITORY / "tools" / "need-packages", "mmdebstrap", "systemd-container"], check=True)
    own = {Path(each): str(each) for each in (sys.base_prefix, sys.prefix, REPOSITORY) if each != "/usr"}
    binds = [f"--bind-ro={here}:{there}" for here, there in (own | dict(folders)).items()]
    nspawn = ["systemd-nspawn", f"--directory={_root()}", *_OPTIONS.split(), *binds]
    with _cgroup() as cgroup, subprocess.Popen(["sh", "-c", _ENTER, cgroup, _MOUNT, *nspawn]) as process:
        try:
            init = cgroup / "payload" / "init.scope" / "cgroup.procs"
            until(lambda: process.poll() is not None or (init.exists() and init.read_text()), "systemd")
            if process.poll() is not None:
                raise EdgeError("systemd-nspawn could not boot the container")
            container = Container(min(map(int, init.read_text().split())))
            state = ("systemctl", "is-system-running")
            until(lambda: container.attempt(*state)[1] in ("running", "degraded"), "the end of the boot")
            yield container
        finally:
            process.kill()


def _root() -> Path:
    if not _ROOT.exists():
        partial = _ROOT.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        options = ["--quiet", "--variant=apt", f"--include={_PACKAGES}"]
        subprocess.run(["unshare", "--mount", "mmdebstrap", *options, "bookworm", partial], check=True)
        partial.rename(_ROOT)
    return _ROOT


@contextmanager
def _cgroup() -> Iterator[Path]:
    """A new control group, below this process's own."""
    mounts = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    if (top := next((fields[1] for fields in mounts if fields[2] == "cgroup2"), None)) is None:
        raise EdgeError("this machine has no cgroup2 file system")
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    cgroup = Path(top, own, f"edge-check-{os.getpid()}")
    cgroup.mkdir()
    try:
        yield cgroup
    finally:
        until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "the container's end")
        for folder, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(folder)
