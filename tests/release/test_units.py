"""The commands in the release's systemd units still work. An upgrade by pip leaves the old unit in place."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import edge
from tests.release.released import DATA, DEADLINE, run


def lines_of(unit, home):
    """A unit's settings as (key, words), with the board's paths replaced by this test's."""
    paths = {
        "/usr/bin/edge": Path(sys.executable).with_name("edge"),
        "/opt/edge/bin/python": sys.executable,
        "/etc/edge/edge.yaml": home / "edge.yaml",
        "EDGE_HOME=/var/lib/edge": f"EDGE_HOME={home}",
    }
    lines = (line.partition("=") for line in unit.read_text().splitlines() if not line.startswith("#"))
    return [(key, [str(paths.get(word, word)) for word in shlex.split(value)]) for key, _, value in lines]


def wait_for(notifications, line):
    while line not in notifications.recv(4096).decode().splitlines():
        pass


@pytest.mark.parametrize("installer", ["pip", "debian"])
def test_a_unit_starts_answers_reloads_and_stops(installer, home, model_name):
    lines = lines_of(DATA / "units" / installer / "edge.service", home)
    start, environment = dict(lines)["ExecStart"], dict(lines)["Environment"]
    check, signal = (words for key, words in lines if key == "ExecReload")
    config = (DATA / "config" / "installed.yaml").read_text()
    (home / "edge.yaml").write_text(config.replace("HuggingFaceTB/SmolLM2-360M-Instruct", model_name))
    shutil.copytree(DATA / "conversations", home / "state" / "conversations")

    # systemd's own tool stands in for edge.socket. It passes on only the variables that it is told to.
    environment += [f"NOTIFY_SOCKET={home / 'notify'}"]
    environment += [name for name in os.environ if name.startswith(("HF_", "SSL_", "REQUESTS_"))]
    activate = ["systemd-socket-activate", f"--listen={home / 'passed.sock'}"]
    activate += [f"--setenv={each}" for each in environment]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notifications:
        notifications.bind(str(home / "notify"))
        notifications.settimeout(DEADLINE)
        with subprocess.Popen([*activate, *start], cwd=home, stderr=subprocess.PIPE, text=True) as daemon:
            try:
                assert "Listening on" in daemon.stderr.readline()
                client = edge.Client(home / "passed.sock", timeout=DEADLINE)
                chat = client.conversation("capitals")
                assert "Athens" in chat.generate("What is the capital of Greece?", temperature=0).text
                assert len(chat.messages) == 21
                wait_for(notifications, "READY=1")

                assert model_name in run(*check, cwd=home)
                run(*signal, env=os.environ | {"MAINPID": str(daemon.pid)})
                wait_for(notifications, "RELOADING=1")
                wait_for(notifications, "READY=1")

                daemon.terminate()
                assert daemon.wait(DEADLINE) == 0
            finally:
                daemon.kill()
