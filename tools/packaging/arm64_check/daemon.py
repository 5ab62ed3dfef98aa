"""The package's daemon, run in a root folder as its unit would run it, but with no systemd."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tools.packaging.debian_root import Root
from tools.packaging.dist.deb import CONFIG
from tools.packaging.installs import require

_DEADLINE = 1800  # seconds


def as_the_daemon(cpu: str) -> tuple[str, ...]:
    """The variables for a command of the user `edge`. `cpu` is qemu's name for it."""
    return f"QEMU_CPU={cpu}", "EDGE_HOME=/var/lib/edge"


@contextmanager
def serving(root: Root, cpu: str, port: int, node: str, *flags: str) -> Iterator[dict[str, Any]]:
    """Yields its status, once that is ready on the broker at `port`."""
    serve = ["edge", "serve", f"--config={CONFIG}", *flags]
    with subprocess.Popen(root.command(*as_the_daemon(cpu), *serve, user="edge", network=True)) as daemon:
        try:
            deadline = time.monotonic() + _DEADLINE
            while (status := _status(port, node)).get("state") != "ready":
                if daemon.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit("FAILED: the daemon never became ready")
                time.sleep(1)
            yield status
        finally:
            daemon.terminate()
    require(daemon.returncode == 0, "the daemon stops cleanly")


def _status(port: int, node: str) -> dict[str, Any]:
    read = ["mosquitto_sub", "-L", f"mqtt://127.0.0.1:{port}/edge/node/{node}/status", "-C", "1", "-W", "1"]
    status: dict[str, Any] = json.loads(subprocess.run(read, capture_output=True).stdout or "{}")
    return status
