import json
import signal
from contextlib import closing
from pathlib import Path

import pytest

from edge.board.detect import Board
from edge.daemon.server import cpu_limits
from tests.daemon.parts import DEADLINE, ENDLESS, Daemon, Device, call, finished, send


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_the_daemon_and_clients_are_told(number, broker, folder, model_name):
    flags = ["--mqtt", broker.url, "--node", "n", "--prefix", "stopping"]
    config = {"limits": {"drain_seconds": 0.2 if number == signal.SIGTERM else 2 * DEADLINE}}
    with (
        Daemon(folder, model_name, *flags, config=config) as daemon,
        Device(broker, prefix="stopping") as device,
    ):
        device.publish("ask", ENDLESS | {"stream": True})
        device.read()
        with closing(send(daemon.socket, "/v1/completions", ENDLESS)) as waiting:
            daemon.has_requests(2)
            daemon.process.send_signal(number)
            response = waiting.getresponse()
            assert (response.status, json.load(response)["error"]["code"]) == (503, "unavailable")
        assert device.read_to_end()[-1]["error"] == {
            "code": "unavailable",
            "message": "the daemon is stopping",
        }
        assert daemon.process.wait(DEADLINE) == 0
    assert not daemon.socket.exists()
    assert "Traceback" not in daemon.log.read_text()
    with Device(broker, topic="stopping/node/n/status") as watcher:
        assert watcher.read_json()["state"] == "offline"


def test_a_bad_model_is_one_line_and_leaves_no_socket(folder):
    (folder / "bad.gguf").write_bytes(b"not a model")
    daemon = Daemon(folder, str(folder / "bad.gguf"))
    done = finished(*daemon.command)
    *others, last = done.stderr.splitlines()
    assert all(line.startswith(("listening", "the affinity mask", "a CPU quota")) for line in others)
    assert done.returncode == 1 and last.startswith("error: ") and "bad.gguf" in last
    assert not daemon.socket.exists()


def test_only_the_worker_pays_for_numpy(broker, folder, model_name):
    with Daemon(folder, model_name, "--mqtt", broker.url, "--prefix", "lean") as daemon:
        assert call(daemon.socket, "/v1/completions", {"prompt": "a", "max_tokens": 1})[0] == 200
        assert call(daemon.socket, "/api/tags")[0] == 200
        pids = daemon.process.pid, call(daemon.socket, "/status")[1]["worker"]
        assert ["/numpy/" in Path(f"/proc/{pid}/maps").read_text() for pid in pids] == [False, True]


def test_the_log_names_what_limits_the_threads():
    cores = dict.fromkeys(range(4), "0x41/0xd0b")
    assert cpu_limits(Board(cores, (0, 1, 2, 3), quota=4)) == []
    assert cpu_limits(Board(cores, (1, 2, 3), quota=1.5)) == [
        "the affinity mask allows 3 of 4 CPUs: 1, 2, 3",
        "a CPU quota of 1.5 limits the threads to 2, from 3",
    ]
