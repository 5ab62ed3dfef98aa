"""An HTTP relay that gives Home Assistant's chat requests a seed and a limit on reply tokens.

Its `ollama` integration has a setting for neither, and `llama_cpp` samples with no seed.
"""

import json
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def _bounded(route: str, body: bytes, max_tokens: int, seed: int) -> bytes:
    request = json.loads(body)
    # With one seed for all requests, the same lucky or unlucky draws would recur in every command.
    said = [message["content"] for message in request["messages"] if message["role"] == "user"]
    seed = zlib.crc32(json.dumps([seed, said, len(request["messages"])]).encode())
    if route == "/api/chat":
        request["options"] = request.get("options", {}) | {"num_predict": max_tokens, "seed": seed}
    else:
        request |= {"max_tokens": min(request.get("max_tokens", max_tokens), max_tokens), "seed": seed}
    return json.dumps(request).encode()


@contextmanager
def relay(port: int, max_tokens: int, seed: int) -> Iterator[str]:
    """Yields a URL that leads to the daemon on `port`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self._forward(None)

        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self._forward(_bounded(self.path, body, max_tokens, seed))

        def _forward(self, body: bytes | None) -> None:
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                connection.request(self.command, self.path, body, {"Content-Type": "application/json"})
                response = connection.getresponse()
                self.send_response(response.status)
                self.send_header("Content-Type", response.headers["Content-Type"])
                self.end_headers()
                while chunk := response.read1():
                    self.wfile.write(chunk)

        def log_message(self, *_: Any) -> None:
            """The default would print a line for each request."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
