"""What `make run` shows: fetch a model, start a daemon, ask it something, and say what to try next."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from socket import AF_UNIX, socket

from edge.cli.main import guarded
from edge.config.schema import DEFAULT_MODEL, check
from edge.errors import EdgeError
from edge.store.locate import locate
from edge.store.prepare import pack
from edge.store.verdict import check_fit

FIRST_MODEL = "ibm-granite/granite-4.0-350m"  # the best of its size at tools and choices: see docs/speed.md
EDGE = [sys.executable, "-m", "edge"]
QUESTION = "Why is the sky blue? Answer in two sentences."

NEXT = """
That daemon has stopped. To start one that stays, and ask it from another terminal:

  {serve}
  {edge} ask 'What is the capital of France?'

To ask over MQTT, install a broker (Debian starts it for you), and start the daemon with its URL:

  sudo apt install mosquitto mosquitto-clients
  {serve} --mqtt mqtt://localhost

Then publish to edge/ask/NAME and read edge/reply/NAME. mosquitto_rr does both:

  mosquitto_rr -t edge/ask/me -e edge/reply/me -m 'What is the capital of France?'
  mosquitto_rr -t edge/ask/me -e edge/reply/me -m '{{"id": "1", "prompt": "Name a colour."}}'

docs/mqtt.md has the protocol, and examples/edge.yaml is a config to start from."""


def is_healthy(path: Path) -> bool:
    connection = HTTPConnection("localhost")
    with socket(AF_UNIX) as connection.sock:
        try:
            connection.sock.connect(str(path))
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False


@contextmanager
def daemon(model: str) -> Iterator[Path]:
    """On a socket of its own, so that a daemon which is already running is left alone."""
    with tempfile.TemporaryDirectory(prefix="edge-") as folder:
        path = Path(folder, "edge.sock")
        # In its own session, so that Ctrl-C reaches it once, by way of `terminate`.
        command = [*EDGE, "serve", f"--model={model}", f"--socket={path}"]
        with subprocess.Popen(command, start_new_session=True) as process:
            try:
                while not is_healthy(path):
                    if process.poll() is not None:
                        raise EdgeError("the daemon did not start; its own message is above")
                    time.sleep(0.1)
                yield path
            finally:
                process.terminate()


def demonstrate(model: str) -> int:
    print(f"Preparing {model} (only the first time takes long)", file=sys.stderr)
    files = locate(model)
    check_fit(files, check({}))
    pack(files)
    with daemon(model) as path:
        print(f"\n> {QUESTION}\n", flush=True)
        status = subprocess.call([*EDGE, "ask", QUESTION, f"--socket={path}", "--max-tokens=200"])
    if status == 0:
        edge = shlex.quote(os.path.relpath(Path(sys.executable).with_name("edge")))
        serve = f"{edge} serve" if model == DEFAULT_MODEL else f"{edge} serve --model {shlex.quote(model)}"
        print(NEXT.format(edge=edge, serve=serve))
    return status


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=FIRST_MODEL)
    arguments = parser.parse_args()
    sys.exit(guarded(lambda: demonstrate(arguments.model)))
