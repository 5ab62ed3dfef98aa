"""Downloads, against a small hub on a loopback port."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading

import pytest

from tests.conftest import ROOT
from tests.formats.samples import tiny_folder

COMMIT = "c" * 40
SCRIPT = """
import sys
from edge.errors import EdgeError
from edge.prepare import prepare
try:
    print(prepare(sys.argv[1]).name)
except EdgeError as error:
    sys.exit(f"{type(error).__name__}: {error}")
"""


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        path = self.path.partition("?")[0]
        name, _, file = path.removeprefix("/api/models").lstrip("/").partition(f"/resolve/{COMMIT}/")
        folder = self.server.root / name
        if name == "owner/gated":
            self.answer(403, b"", {"X-Error-Code": "GatedRepo"})
        elif not folder.is_dir():
            self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif not file:
            siblings = [{"rfilename": entry.name} for entry in folder.iterdir()]
            self.answer(200, json.dumps({"id": name, "sha": COMMIT, "siblings": siblings}).encode(), {})
        elif file in self.server.broken:
            self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
        else:
            body = (folder / file).read_bytes()
            self.answer(200, body, {"X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(body).hexdigest()})

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.root, server.requests, server.broken = tmp_path / "served", [], set()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def pull(hub, tmp_path):
    """In a new process, since huggingface_hub reads its address when it is imported."""

    def run(name, **variables):
        environment = {
            "PYTHONPATH": str(ROOT),
            "PATH": os.environ["PATH"],
            "EDGE_HOME": str(tmp_path / "home"),
            "HF_HOME": str(tmp_path / "hf"),
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            **variables,
        }
        command = [sys.executable, "-c", SCRIPT, name]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, timeout=120)

    return run


@pytest.mark.parametrize("sharded", [False, True])
def test_only_what_is_needed_is_fetched_and_only_once(hub, pull, tmp_path, sharded):
    served = tiny_folder(hub.root / "owner/tiny", sharded=sharded)
    needed = {file.name for file in served.iterdir()}
    for extra in ("pytorch_model.bin", "consolidated.safetensors", "trainer_state.json"):
        (served / extra).write_text("not needed")

    first = pull("owner/tiny")
    assert first.stdout == b"tiny\n", first.stderr
    assert b"owner/tiny is not a file or folder here" in first.stderr
    assert b"safetensors: 100%" in first.stderr
    assert b"\r" not in first.stderr
    assert {path.rpartition("/")[2] for path in hub.requests if "/resolve/" in path} == needed
    assert (tmp_path / "home/cache/hub/owner/tiny/config.json").exists()

    hub.requests.clear()
    second = pull("owner/tiny")
    assert (second.stdout, second.stderr, hub.requests) == (b"tiny\n", b"", [])


def test_an_unfinished_download_is_finished(hub, pull, tmp_path):
    tiny_folder(hub.root / "owner/tiny")
    hub.broken.add("model.safetensors")
    assert b"downloading it from the Hugging Face hub failed: 404" in pull("owner/tiny").stderr
    hub.broken.clear()
    assert pull("owner/tiny").stdout == b"tiny\n"
    (tmp_path / "home/cache/hub/owner/tiny/model.safetensors").unlink()
    assert pull("owner/tiny").stdout == b"tiny\n"


def test_a_local_folder_wins(hub, pull, tmp_path):
    tiny_folder(tmp_path / "owner/tiny")
    assert (pull("owner/tiny").stdout, hub.requests) == (b"tiny\n", [])


@pytest.mark.parametrize(
    ("name", "variables", "cause"),
    [
        ("models/tpyo", {}, "is not a file or folder here, and the Hugging Face hub has no such model"),
        ("owner/gated", {}, "accept its terms"),
        ("owner/ggufs", {}, "download one of its GGUF files"),
        ("owner/ggufs", {"HF_HUB_OFFLINE": "1"}, "downloading it from the Hugging Face hub failed"),
    ],
)
def test_errors(hub, pull, tmp_path, name, variables, cause):
    (hub.root / "owner/ggufs").mkdir(parents=True)
    (hub.root / "owner/ggufs/small.gguf").touch()
    last = pull(name, **variables).stderr.decode().splitlines()[-1]
    assert last.startswith(f"ModelError: {name} ")
    assert cause in last
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize("path", ["models/tpyo.gguf", "./models/tpyo", "models/tpyo/", "tpyo", "a/b/c"])
def test_what_can_only_be_a_path_never_reaches_the_hub(hub, pull, path):
    assert pull(path).stderr.startswith(f"ModelError: {path}: no such file or folder".encode())
    assert not hub.requests
