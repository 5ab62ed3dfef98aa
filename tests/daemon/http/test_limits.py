"""Requests past a limit, and connections that cost memory."""

import gzip
import json
import os
import random
import select
import socket
from contextlib import ExitStack, closing
from http.client import HTTPResponse

import pytest

from edge.daemon.http import connections as http_connections
from edge.daemon.openai.bodies import decode
from edge.protocol.errors import TooLargeError
from edge.store.prepare import prepare
from tests.daemon.parts import CHAT, DEADLINE, call, send, until
from tests.daemon.web import serving
from tests.scripted import scripted_model

HEAD = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"


@pytest.fixture(scope="module")
def talker(model_name):
    """It says a word, or else talks until its context is full."""
    spec = prepare(model_name, None).text
    return scripted_model(spec, lambda prompt: " on" * 2048 if prompt == "Talk" else "Yes")


def refusal(connection):
    with closing(HTTPResponse(connection)) as response:
        response.begin()
        return response.status, json.load(response)["error"]["message"]


def ended(connections):
    return select.select(connections, [], [], 0)[0]


def test_depth_counts_no_bracket_in_a_string():
    choose = random.Random(0)

    def nest(depth):
        text = "".join(choose.choices('[]{}"\\', k=6))
        return (
            text if depth == 0 else choose.choice([lambda x: [text, x], lambda x: {text: x}])(nest(depth - 1))
        )

    for _ in range(200):
        value = nest(depth := choose.randint(1, 12))
        data = json.dumps(value).encode()
        assert decode(data, object, depth) == value
        with pytest.raises(TooLargeError, match=f"over {depth - 1} levels"):
            decode(data, object, depth - 1)


def test_each_limit_takes_its_value_and_refuses_the_next(talker):
    with serving(talker, limits={"request_bytes": 500, "json_depth": 8, "schema_bytes": 100}) as site:
        for key, body, most in (
            ("request_bytes", lambda size: b'{"prompt": "a"}'.ljust(size), 500),
            (
                "json_depth",
                lambda size: b'{"prompt": "a", "x": %s%s}' % (b"[" * (size - 1), b"]" * (size - 1)),
                8,
            ),
            ("schema_bytes", lambda size: b'{"prompt": "a", "choices": ["%s"]}' % (b"a" * (size - 4)), 100),
        ):
            for pack, headers in (
                (bytes, {}),
                (gzip.compress, {"Content-Encoding": "gzip"}),
                (lambda x: iter([x]), {}),
            ):
                assert site.fetch("/v1/completions", pack(body(most)), headers).status == 200
                status, reply = site.call("/v1/completions", pack(body(most + 1)), headers)
                assert (status, reply["error"]["code"]) == (413, "too_large")
                assert f"limits.{key}" in reply["error"]["message"]
        tools = [{"function": {"name": "a" * 100}}]
        assert "limits.schema_bytes" in site.call("/api/chat", {"messages": CHAT, "tools": tools})[1]["error"]
        with site.connect() as connection:  # before any of the body
            connection.sendall(HEAD % 10**12)
            assert refusal(connection)[0] == 413


def test_a_client_is_an_address_or_a_process(talker, monkeypatch):
    with serving(talker) as site:
        names, submit = [], site.service.submit
        monkeypatch.setattr(site.service, "submit", lambda job: (names.append(job.client), submit(job)))
        site.call("/v1/completions", {"prompt": "a", "user": "other"}, {"X-Forwarded-For": "192.0.2.1"})
        call(site.socket, "/v1/completions", {"prompt": "a"})
    assert names == ["http/127.0.0.1", f"http/{os.getuid()}/{os.getpid()}"]


def test_past_its_rate_a_client_is_told_to_wait(talker):
    with serving(talker, limits={"rate": 0.001, "burst": 1}) as site:
        first, second = (site.fetch("/v1/completions", {"prompt": "a"}) for _ in range(2))
        assert (first.status, second.status, second.headers["Retry-After"]) == (200, 429, "1")
        assert site.fetch("/api/v1/generate", {"prompt": "a"}).status == 503  # KoboldAI's word for it
        assert call(site.socket, "/v1/completions", {"prompt": "a"})[0] == 200


def test_idle_connections_make_way_for_new_ones(talker):
    with serving(talker, limits={"connections": 8}) as site, ExitStack() as stack:
        crowd = [stack.enter_context(site.connect()) for _ in range(40)]
        assert site.fetch("/health").status == 200
        until(lambda: len(ended(crowd)) >= 33)
        assert ended(crowd) == crowd[:33]


def test_a_connection_that_waits_for_its_reply_is_never_dropped(model, monkeypatch):
    monkeypatch.setattr(http_connections, "IDLE_TIMEOUT", 0.5)
    body = json.dumps({"prompt": "Once", "ignore_eos": True, "temperature": 2}).encode()
    with serving(model, limits={"connections": 1}) as site, site.connect() as waiting:
        waiting.sendall(HEAD % len(body) + body)
        until(lambda: site.service.status().running)
        with site.connect() as late:
            assert refusal(late) == (
                503,
                "there are more than 1 connections (limits.connections); ask again later",
            )
        with socket.socket(socket.AF_UNIX) as slow:  # the socket has its own share
            slow.settimeout(DEADLINE)
            slow.connect(str(site.socket))
            slow.sendall(HEAD % 10 + b"{")
            assert refusal(slow) == (503, "the request did not arrive whole within 0.5 s")
        assert not ended([waiting]) and site.service.status().running == 1


def test_half_sent_requests_share_a_budget(talker):
    limits = {"request_bytes": 40_000, "image_bytes": 40_000, "reply_buffer_bytes": 50_000}
    with serving(talker, limits=limits) as site, ExitStack() as stack:
        crowd = [stack.enter_context(site.connect()) for _ in range(40)]
        for connection in crowd:
            connection.sendall(HEAD % 50_000 + b" " * 49_000)
        until(lambda: len(ended(crowd)) == 40 - 17)
        assert "hold more than 850000 bytes" in refusal(ended(crowd)[0])[1]
        assert site.fetch("/v1/completions", {"prompt": "a"}).status == 200


def test_a_stalled_reader_is_dropped_and_a_whole_reply_of_any_size_arrives(talker):
    body = {"prompt": "Talk", "top_logprobs": 20, "max_tokens": 1000}
    with serving(talker, limits={"reply_buffer_bytes": 10_000}) as site:
        with closing(send(site.socket, "/v1/completions", body | {"stream": True})) as stalled:
            hung_up = select.poll()
            hung_up.register(stalled.sock, select.POLLRDHUP)
            assert hung_up.poll(DEADLINE * 1000)
            assert b"[DONE]" not in stalled.sock.makefile("rb").read()
        until(lambda: site.service.status().running == 0)
        assert call(site.socket, "/v1/completions", body)[1]["usage"]["completion_tokens"] == 1000


def test_a_client_that_only_sends_is_dropped(talker):
    with (
        serving(talker, limits={"reply_buffer_bytes": 10_000}) as site,
        socket.socket(socket.AF_UNIX) as deaf,
    ):
        deaf.settimeout(DEADLINE)
        deaf.connect(str(site.socket))
        with pytest.raises(ConnectionError):
            for _ in range(100_000):
                deaf.sendall(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")


def test_a_malformed_request_leaves_nothing_in_the_log(talker, caplog):
    with serving(talker) as site, site.connect() as connection:
        connection.sendall(b"GET / HTTP/1.1\r\nmy secret prompt\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert "secret" not in caplog.text
