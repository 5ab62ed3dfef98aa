"""The units, and the daemon's side of systemd's protocols. `make systemd-check` boots a real systemd."""

import json
import os
import re
import signal
import socket
import subprocess
from contextlib import closing, contextmanager

import pytest

from edge.cli.main import main
from edge.daemon.systemd import install
from edge.errors import SettingsError
from tests.daemon.parts import CHAT, DEADLINE, EDGE, call, finished, output_of, send, until


class Manager:
    """What systemd hears on its notification socket."""

    def __init__(self, link):
        self.link = link
        self.heard = []

    def wait_for(self, line):
        while True:
            self.heard.append(message := self.link.recv(4096).decode().splitlines())
            if line in message:
                return message


@contextmanager
def activated(folder, config):
    """systemd's own tool holds the socket, and starts the daemon at the first connection."""
    (folder / "edge.yaml").write_text(json.dumps(config | {"load": {"threads": 1}}))
    path, notify = folder / "passed.sock", str(folder / "notify")
    variables = [f"NOTIFY_SOCKET={notify}", "WATCHDOG_USEC=400000", f"EDGE_HOME={os.environ['EDGE_HOME']}"]
    variables += [name for name in os.environ if name.startswith(("HF_", "SSL_", "REQUESTS_"))]
    command = ["systemd-socket-activate", f"--listen={path}", *(f"--setenv={each}" for each in variables)]
    command += [*EDGE, "serve", f"--config={folder / 'edge.yaml'}"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link, (folder / "log").open("w") as log:
        link.bind(notify)
        link.settimeout(DEADLINE)
        with subprocess.Popen(command, stderr=log) as process:
            try:
                until(lambda: "Listening on" in (folder / "log").read_text())
                yield process, path, Manager(link)
            finally:
                process.kill()


def text_of(connection):
    return json.load(connection.getresponse())["choices"][0]["message"]["content"]


def test_from_activation_through_reloads_to_draining(folder, model_name, answer):
    with activated(folder, {"model": model_name}) as (process, path, manager):
        with closing(send(path, "/v1/chat/completions", {"messages": CHAT})) as first:
            assert "with a context of" in manager.wait_for("READY=1")[1]
            assert manager.heard[0] == ["STATUS=loading the model"]
            assert text_of(first) == answer.text
        manager.wait_for("WATCHDOG=1")

        def reload(**changes):
            config = {"model": model_name, "load": {"threads": 1}} | changes
            (folder / "edge.yaml").write_text(json.dumps(config))
            process.send_signal(signal.SIGHUP)
            manager.wait_for("RELOADING=1")
            return manager.wait_for("READY=1")[1], call(path, "/status")[1]["limits"]["queue"]

        limits = {"queue": 3, "drain_seconds": DEADLINE}
        assert reload(limits=limits)[1] == 3
        said, queue = reload(limits={"queue": 5}, modle="a")
        assert "the reload failed" in said and "modle" in said and queue == 3

        worker = call(path, "/status")[1]["worker"]
        os.kill(worker, signal.SIGSTOP)  # so that the request is still open at the signal
        with closing(send(path, "/v1/chat/completions", {"messages": CHAT})) as accepted:
            until(lambda: call(path, "/health")[1]["requests"] == 1)
            process.terminate()
            manager.wait_for("STOPPING=1")
            until(lambda: call(path, "/health") == (503, {"state": "draining"}))
            assert call(path, "/v1/chat/completions", {"messages": CHAT})[0] == 503
            os.kill(worker, signal.SIGCONT)
            assert text_of(accepted) == answer.text
        assert process.wait(DEADLINE) == 0
    assert path.exists(), "the socket is systemd's"
    assert "France" not in (folder / "log").read_text()


def test_the_watchdog_starves_while_the_engine_gets_nowhere(folder, model_folder):
    (link := folder / "model").symlink_to(model_folder)
    config = {"model": str(link), "limits": {"hang_seconds": 2}}
    with activated(folder, config) as (process, path, manager):
        worker = call(path, "/status")[1]["worker"]
        manager.wait_for("READY=1")
        manager.wait_for("WATCHDOG=1")
        link.unlink()
        os.kill(worker, signal.SIGKILL)
        manager.link.settimeout(2)
        with pytest.raises(TimeoutError):
            for _ in range(10 * DEADLINE):
                manager.wait_for("WATCHDOG=1")
        assert process.poll() is None and call(path, "/health") == (503, {"state": "loading"})


def test_the_installed_units_are_sound_and_hardened(tmp_path):
    assert main(["service", "install", "--root", str(tmp_path)]) == 0
    units = [tmp_path / "etc/systemd/system" / name for name in ("edge.service", "edge.socket")]
    verified = finished("systemd-analyze", "verify", *units)
    assert (verified.returncode, verified.stdout, verified.stderr) == (0, "", "")
    report = output_of("systemd-analyze", "security", "--offline=true", units[0])
    assert float(re.search(r"exposure level for \S+: ([0-9.]+)", report)[1]) <= 2.5

    config = tmp_path / install.CONFIG
    assert output_of(*EDGE, "serve", "--config", config, "--check").endswith("the config is sound\n")
    config.write_text("model: mine\n")
    assert main(["service", "install", "--root", str(tmp_path)]) == 0
    assert main(["service", "remove", "--root", str(tmp_path)]) == 0
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [config]
    assert config.read_text() == "model: mine\n"


def test_paths_stay_paths_in_a_unit():
    unit = install.files(["/home/me/my env/100%/python"], ["/home/me/my env", "/home/me/my env/lib", "/opt"])
    lines = unit["edge.service"].splitlines()
    assert 'ExecStart="/home/me/my env/100%%/python" serve --config /etc/edge/edge.yaml' in lines
    assert [line for line in lines if line.startswith("Bind")] == ['BindReadOnlyPaths="/home/me/my env"']
    for path in ("/opt/$HOME", "/opt/a\nUser=root"):
        with pytest.raises(SettingsError, match="can't be given the path"):
            install.files([path])


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"model": "./missing.gguf"}, "missing.gguf"),
        ({"models": {"a": "owner/model", "b": "./missing.gguf"}}, "models.b"),
        ({"http": "0.0.0.0:8080"}, "needs a key"),
        ({"mqtt": {"url": "mqtt://me@localhost", "password_file": "missing"}}, "missing"),
        ({"mqtt": {"url": "mqtt://localhost", "plain_text": {"regex": "("}}}, "mqtt.plain_text"),
        ({"mqtt": {"url": "mqtt://localhost", "clients": {"a": {"schema": {"type": "text"}}}}}, "clients.a"),
    ],
)
def test_the_check_finds_what_would_stop_a_start(config, cause, tmp_path):
    (tmp_path / "edge.yaml").write_text(json.dumps(config))
    done = finished(*EDGE, "serve", "--config", tmp_path / "edge.yaml", "--check")
    assert done.returncode == 1 and cause in done.stderr


def test_the_check_knows_the_memory_budget(model_folder, tmp_path):
    (tmp_path / "edge.yaml").write_text(
        json.dumps({"model": str(model_folder), "limits": {"memory_mb": 100}})
    )
    done = finished(*EDGE, "serve", "--config", tmp_path / "edge.yaml", "--check")
    assert done.returncode == 1 and "only 100 MiB (limits.memory_mb)" in done.stderr
