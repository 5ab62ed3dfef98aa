"""The HTTP transport, against a server that sends the chunks that a test gives it."""

import json
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count, repeat

import numpy as np
import pytest

import edge
from edge.client import http
from edge.client.wire import encode, request_body
from edge.protocol.reply_json import encode_usage
from tests.daemon.parts import CHAT, output_of

EMPTY = {"choices": [{"delta": {"role": "assistant", "content": ""}, "tokens": [], "finish_reason": None}]}
REPLY = [
    {"choices": [{"delta": {"content": "Hi"}, "tokens": [7]}]},
    {"choices": [{"delta": {}, "finish_reason": "stop"}], "engine": "native", "warnings": ["Cut."]},
    {"choices": [], "usage": encode_usage(edge.Usage(3, 0, 1))},
]


@contextmanager
def serving(chunks, tls=None):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response_only(200)
            self.end_headers()
            with suppress(OSError):
                for chunk in chunks:
                    self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_empty_chunks_give_no_piece():
    with serving([each for chunk in REPLY for each in (EMPTY, chunk)]) as address:
        first, last = edge.Client(http=address).stream(CHAT)
    assert (first.text, last.finish_reason, last.warnings) == ("Hi", "stop", ["Cut."])


def test_empty_chunks_do_not_put_off_the_timeout(monkeypatch):
    monkeypatch.setattr(http, "monotonic", count().__next__)  # a second for each chunk
    with serving(repeat(EMPTY, 100)) as address, pytest.raises(edge.EdgeError, match="sent nothing for 60 s"):
        edge.Client(http=address, timeout=60).generate(CHAT)


def test_tls(tmp_path):
    key, certificate = tmp_path / "board.key", tmp_path / "board.crt"
    new = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=board -addext subjectAltName=IP:127.0.0.1"
    output_of(*new.split(), "-keyout", key, "-out", certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(REPLY, tls) as address:
        assert edge.Client(http=f"https://{address}", ca_file=certificate).generate(CHAT).text == "Hi"
        with pytest.raises(edge.EdgeError, match=r"certificate of .* was refused \(self-signed.*ca_file"):
            edge.Client(http=f"https://{address}").generate(CHAT)
        misnamed = f"https://{address}".replace("127.0.0.1", "localhost")
        with pytest.raises(edge.EdgeError, match="Hostname mismatch"):
            edge.Client(http=misnamed, ca_file=certificate).generate(CHAT)
        with pytest.raises(edge.EdgeError, match="if it uses TLS, give https://"):
            edge.Client(http=address).generate(CHAT)


def test_numpys_token_ids_may_be_keys():
    sent = json.loads(encode(request_body("a", {"logit_bias": {np.int64(7): np.float32(-2), 8: 1}})))
    assert sent["logit_bias"] == {"7": -2, "8": 1}
