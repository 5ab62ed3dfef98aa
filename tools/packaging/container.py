"""A Debian that systemd-nspawn boots, so that services run in it."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edge.errors import EdgeError
from tools.packaging.debian_root import Root
from tools.packaging.dist import ROOT

DEADLINE = 600  # seconds
PACKAGES = ("systemd", "systemd-sysv", "dbus")  # what a root needs in order to boot

_OPTIONS = "--quiet --register=no --keep-unit --link-journal=no"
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
def booted(root: Root, *options: str) -> Iterator[Container]:
    """`options` are systemd-nspawn's."""
    subprocess.run([ROOT / "tools" / "need-packages", "systemd-container"], check=True)
    nspawn = ["systemd-nspawn", f"--directory={root.path}", *_OPTIONS.split(), *options]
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
