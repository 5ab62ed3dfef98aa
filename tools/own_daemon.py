"""A daemon and a broker that a tool starts for itself, on addresses and state of their own."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from edge.errors import EdgeError
from edge.paths import cache_dir
from tools.demo import EDGE, is_healthy

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class OwnDaemon:
    process: subprocess.Popen[bytes]
    socket: Path
    port: int
    log: Path

    def fetch(self, route: str, body: object = None) -> bytes:
        """Over a new TCP connection."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=600)) as connection:
            connection.request(*(("GET", route) if body is None else ("POST", route, json.dumps(body))))
            response = connection.getresponse()
            if response.status != 200:
                raise EdgeError(f"{route} gave {response.status}: {response.read().decode()}")
            return response.read()

    def get(self, route: str) -> Any:
        return json.loads(self.fetch(route))


@contextmanager
def own_daemon(config: dict[str, Any]) -> Iterator[OwnDaemon]:
    """It shares this user's downloads and packed models, but no conversations or profiles."""
    with tempfile.TemporaryDirectory(prefix="edge-") as name:
        folder, port = Path(name), _free_port()
        cache_dir().mkdir(parents=True, exist_ok=True)
        (folder / "cache").symlink_to(cache_dir())
        path, file, log = folder / "edge.sock", folder / "edge.yaml", folder / "edge.log"
        file.write_text(json.dumps(config | {"socket": str(path), "http": f"127.0.0.1:{port}"}))
        with _running([*EDGE, "serve", f"--config={file}"], log, lambda: is_healthy(path)) as process:
            yield OwnDaemon(process, path, port, log)


@contextmanager
def own_broker(port: int | None = None) -> Iterator[int]:
    """Gives its port, which a later one can take over."""
    if (program := shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")) is None:
        raise EdgeError("mosquitto is not installed")
    with tempfile.TemporaryDirectory(prefix="edge-") as name:
        file, port = Path(name, "mosquitto.conf"), port or _free_port()
        file.write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nset_tcp_nodelay true\n")
        log = file.with_suffix(".log")
        with _running([program, "-c", str(file)], log, lambda: " running" in log.read_text()):
            yield port


@contextmanager
def _running(
    command: list[str], log: Path, is_ready: Callable[[], bool]
) -> Iterator[subprocess.Popen[bytes]]:
    environment = os.environ | {"EDGE_HOME": str(log.parent)}
    with log.open("wb") as output, subprocess.Popen(command, stderr=output, env=environment) as process:
        try:
            while not is_ready():
                if process.poll() is not None:
                    raise EdgeError(f"{command[0]} did not start:\n{log.read_text()}")
                time.sleep(0.05)
            yield process
        finally:
            process.terminate()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
