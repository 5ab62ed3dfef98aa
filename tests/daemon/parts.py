"""Real parts for tests: a Mosquitto, a daemon in its own process, and a device. Deadlines only end hangs."""

import json
import os
import pwd
import queue
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import closing, contextmanager
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

from edge.daemon.config import Config
from edge.daemon.service.service import Service
from edge.daemon.worker.loader import Loader
from edge.daemon.worker.messages import Size
from edge.daemon.worker.worker import Worker
from edge.protocol.mqtt.broker import Broker
from tests.conftest import ROOT

DEADLINE = 120
EDGE = [sys.executable, "-m", "edge"]
QUESTION = "What is the capital of France?"
CHAT = [{"role": "user", "content": QUESTION}]
# Takes far longer than any test waits: it only ever ends by being cancelled.
ENDLESS = {"prompt": "Once upon a time", "raw": True, "ignore_eos": True, "temperature": 2}


def until(condition):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def finished(*command, **keywords):
    return subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE, cwd=ROOT, **keywords)


def output_of(*command, **keywords):
    done = finished(*command, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout


@contextmanager
def short_folder():
    """pytest's own folders can be too long for a socket's path."""
    with tempfile.TemporaryDirectory(prefix="edge-") as folder:
        yield Path(folder)


class _Lender(Loader):
    def __init__(self, model):
        self._model = model

    def load(self, source, keywords):
        return self._model[source] if isinstance(self._model, dict) else self._model

    def measure(self, source, keywords, budget=None):
        model = self.load(source, keywords)
        return Size(0, 0, model.context, model.context, 0)

    def close(self, model):
        pass


class WorkerThread(threading.Thread):
    """Stands in for the worker's process."""

    def __init__(self, loader, pipe):
        super().__init__(target=Worker(pipe, loader).run, daemon=True)
        self.pid = os.getpid()
        self._pipe = pipe
        self.start()

    def kill(self):
        pass

    def wait(self, timeout=None):
        self.join(timeout)
        self._pipe.close()
        return 0


@contextmanager
def quick_service(model, config=None, start=True):
    """A service whose worker is a thread of this process, on a loaded or scripted model, which stays open.

    `model` may also be a dict, from the sources that the config names to models.
    """
    with closing(Service(config or Config(), partial(WorkerThread, _Lender(model)))) as service:
        if start:
            service.start()
        yield service


class Mosquitto:
    def __init__(self, folder, login=None):
        """With a `login`, a user's name and password, nobody else may connect."""
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.flags = ["-h", "127.0.0.1", "-p", str(self.port)]
        self._config = folder / f"mosquitto-{self.port}.conf"
        lines = [f"listener {self.port} 127.0.0.1", f"allow_anonymous {str(login is None).lower()}"]
        if login is not None:
            passwords = self._config.with_suffix(".passwords")
            output_of("mosquitto_passwd", "-c", "-b", passwords, *login)
            # Started by root, it would otherwise become a user who can't read the file.
            lines += [f"password_file {passwords}", f"user {pwd.getpwuid(os.getuid()).pw_name}"]
        self._config.write_text("\n".join(lines) + "\n")

    def __enter__(self):
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "mosquitto is not installed"
        self._process = subprocess.Popen([program, "-c", self._config], stderr=subprocess.DEVNULL)
        until(self._listens)
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def _listens(self):
        assert self._process.poll() is None, "mosquitto has exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Daemon:
    """`edge serve`, ready once entered."""

    def __init__(self, folder, model, *flags, config=None, threads=1, environment=None):
        self._environment = os.environ | (environment or {})
        self.socket = folder / "edge.sock"
        self.log = folder / "edge.log"
        self.command = [
            *EDGE,
            "serve",
            "--model",
            model,
            "--socket",
            str(self.socket),
            *(["--threads", str(threads)] if threads else []),
            *flags,
        ]
        if config is not None:
            # A daemon that many tests share would otherwise hash every model that they have.
            (folder / "edge.yaml").write_text(json.dumps({"verify_hours": 0} | config))
            self.command += ["--config", str(folder / "edge.yaml")]

    def __enter__(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(self.command, stderr=log, cwd=ROOT, env=self._environment)
        try:
            until(self._is_ready)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def _is_ready(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return call(self.socket, "/health")[0] == 200
        except (FileNotFoundError, ConnectionError):
            return False

    def has_requests(self, count):
        until(lambda: call(self.socket, "/health")[1]["requests"] == count)


def send(path, route, body=None, headers=None):
    """Send a request and leave its response unread. Bytes and iterators go as they are."""
    connection = HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.settimeout(DEADLINE)
    try:
        connection.sock.connect(str(path))
        data = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", route, data, headers or {})
    except OSError:
        connection.close()
        raise
    return connection


def call(path, route, body=None, headers=None):
    with closing(send(path, route, body, headers)) as connection:
        response = connection.getresponse()
        return response.status, json.load(response)


class Device:
    """An MQTT 3.1.1 client that reads its own replies, or some other topic."""

    def __init__(self, broker, name=None, prefix="edge", topic=None):
        self.name = name or uuid.uuid4().hex
        self._prefix = prefix
        self._inbox = queue.SimpleQueue()
        self._client = Broker.parse(broker.url).client("")
        self._client.on_message = lambda client, userdata, message: self._inbox.put(bytes(message.payload))
        self._client.on_subscribe = lambda *_: self._inbox.put(None)
        self._client.connect("127.0.0.1", broker.port)
        self._client.subscribe(topic or f"{prefix}/reply/{self.name}", 1)
        self._client.loop_start()
        assert self.read() is None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()

    def publish(self, kind, payload, retain=False):
        payload = json.dumps(payload) if isinstance(payload, dict) else payload
        self._client.publish(f"{self._prefix}/{kind}/{self.name}", payload, 1, retain).wait_for_publish(
            DEADLINE
        )

    def read(self):
        return self._inbox.get(timeout=DEADLINE)

    def read_json(self):
        return json.loads(self.read())

    def read_to_end(self):
        messages = [self.read_json()]
        while not messages[-1]["done"]:
            messages.append(self.read_json())
        return messages

    def ask(self, payload, kind="ask"):
        self.publish(kind, payload)
        return self.read()
