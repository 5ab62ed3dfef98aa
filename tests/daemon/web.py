"""An HTTP server in this process, on a socket and a port of its own, and the official clients for it."""

import socket
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import msgspec
import ollama
import openai

from edge.daemon.config import Config
from edge.daemon.http.listeners import tcp_listener, unix_listener
from edge.daemon.http.server import HttpServer
from edge.daemon.service.service import Service
from tests.daemon.parts import DEADLINE, quick_service, short_folder


@dataclass
class Site:
    server: HttpServer
    service: Service
    socket: Path
    port: int

    def openai(self, key="none"):
        direct = openai.DefaultHttpxClient(trust_env=False)
        url = f"http://127.0.0.1:{self.port}/v1"
        return openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=DEADLINE, http_client=direct)

    def ollama(self, path="", key="none"):
        url, headers = f"http://127.0.0.1:{self.port}{path}", {"Authorization": f"Bearer {key}"}
        return ollama.Client(url, headers=headers, timeout=DEADLINE, trust_env=False)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), DEADLINE)

    def fetch(self, route, body=None, headers=None, method=None):
        """Over TCP. The response has `data`."""
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=DEADLINE)) as connection:
            data = msgspec.json.encode(body) if isinstance(body, dict) else body
            connection.request(method or ("GET" if body is None else "POST"), route, data, headers or {})
            response = connection.getresponse()
            response.data = response.read()
            return response

    def call(self, *arguments, **keywords):
        response = self.fetch(*arguments, **keywords)
        return response.status, msgspec.json.decode(response.data)


def config_of(**keys):
    return msgspec.convert(keys, Config)


@contextmanager
def serving(model, /, start=True, **keys):
    config = config_of(**keys)
    with (
        short_folder() as folder,
        quick_service(model, config, start) as service,
        unix_listener(folder / "s") as local,
        tcp_listener("127.0.0.1:0") as port,
        closing(HttpServer([local, port], config, service)) as server,
    ):
        yield Site(server, service, folder / "s", port.getsockname()[1])
