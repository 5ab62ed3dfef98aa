"""A small hub on a loopback port, and commands that use it."""

import hashlib
import http.server
import json
import os
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from unittest import mock

import pytest

from edge.store.catalogue import entry_for
from edge.store.hub import hub_folder
from tests.conftest import ROOT
from tests.formats.rewrite import with_keys
from tools.fixtures.random_model import write
from tools.fixtures.shapes import Shape

COMMIT = "c" * 40
TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}:"
SCRIPT = """
import sys
from edge.errors import EdgeError
from edge.store.prepare import prepare
try:
    print(prepare(sys.argv[1]).name)
except EdgeError as error:
    sys.exit(f"{type(error).__name__}: {error}")
"""


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        path = self.path.partition("?")[0].replace("/resolve/main/", f"/resolve/{COMMIT}/")
        name, _, file = path.removeprefix("/api/models").lstrip("/").partition(f"/resolve/{COMMIT}/")
        folder = self.server.root / name
        if name == "owner/gated":
            self.answer(403, b"", {"X-Error-Code": "GatedRepo"})
        elif not folder.is_dir():
            self.answer(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif not file:
            siblings = [
                {"rfilename": str(entry.relative_to(folder)), "size": entry.stat().st_size}
                for entry in folder.rglob("*.*")
            ]
            self.answer(200, json.dumps({"id": name, "sha": COMMIT, "siblings": siblings}).encode(), {})
        elif file in self.server.broken:
            self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
        else:
            self.send_file(file, (folder / file).read_bytes())

    def send_file(self, file, whole):
        server = self.server
        headers = {"X-Repo-Commit": COMMIT, "ETag": server.etag(file, whole)}
        if self.command == "GET" and server.spoilt[file]:
            server.spoilt[file] -= 1
            whole = whole[: len(whole) // 2].ljust(len(whole), b"\0")
        if span := self.headers["Range"]:
            first, last = span.removeprefix("bytes=").split("-")
            server.requests[-1] += " (start)" if last else ""
            body = whole[int(first) : int(last or len(whole)) + 1]
            headers["Content-Range"] = f"bytes {first}-{int(first) + len(body) - 1}/{len(whole)}"
        else:
            body = whole
        if self.command == "GET":
            server.sent[file] += len(body[: server.stall_after])
        self.answer(206 if span else 200, body, headers)

    do_HEAD = do_GET

    def answer(self, status, body, headers):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: self.server.stall_after])
            if self.server.stall_after and self.server.stall_after < len(body):
                with suppress(ConnectionError):
                    self.rfile.read()  # until the client has gone

    def log_message(self, *arguments):
        pass


def real_etag(file, content):
    if file.endswith((".gguf", ".safetensors")):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root, self.requests, self.broken = folder / "served", [], set()
        self.etag, self.stall_after = real_etag, None
        self.sent = Counter()  # bytes of each file
        self.spoilt = Counter()  # how many more times each file is sent with zeros for its second half
        # For a new process, since huggingface_hub reads its address when it is imported.
        self.environment = {
            "EDGE_HOME": str(folder / "home"),
            "HF_HOME": str(folder / "hf"),
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "OLLAMA_MODELS": str(folder / "ollama"),
        }

    def publish(self, short_name):
        """Serve the catalogue's files: the real ones of safetensors, or a tiny chat model as GGUF."""
        entry = entry_for(short_name)
        folder = self.root / entry.repo
        if entry.file:
            return tiny_chat(folder / entry.file)
        real = hub_folder(entry.repo)
        for file in real.rglob("*.*"):
            if not (inside := file.relative_to(real)).parts[0].startswith("."):
                (folder / inside).parent.mkdir(parents=True, exist_ok=True)
                (folder / inside).symlink_to(file)
        return folder


def tiny_chat(path):
    """Its weights are random, so limit its replies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write(path, Shape(256, 256, 1, 4, 2, 275, "Q4_K_M"))
    return with_keys(path, path, tokenizer__chat_template=TEMPLATE)


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def in_process(hub, monkeypatch, tmp_path):
    """This process uses the hub too."""
    from huggingface_hub import constants, hf_api

    address = f"http://127.0.0.1:{hub.server_port}"
    monkeypatch.setenv("EDGE_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(hf_api.api, "endpoint", address)
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


@pytest.fixture
def pull(hub, tmp_path):
    def run(*arguments, program=("-c", SCRIPT), **variables):
        environment = {"PYTHONPATH": str(ROOT), "PATH": os.environ["PATH"], **hub.environment, **variables}
        command = [sys.executable, *program, *arguments]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, timeout=120)

    return run


@pytest.fixture
def command(pull):
    def run(*arguments, status=0, **variables):
        done = pull(*arguments, program=("-m", "edge"), **variables)
        assert done.returncode == status, done.stderr
        return (done.stderr if status else done.stdout).decode()

    return run


@contextmanager
def offline():
    """For this process."""
    with mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True):
        yield


def fetched(hub):
    return {path.partition(f"{COMMIT}/")[2] for path in hub.requests if "/resolve/" in path}
