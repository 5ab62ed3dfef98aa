"""Sends one corrupted request over HTTP or MQTT, and classifies the reply. It raises at a daemon's fault."""

import gzip
import itertools
import json
import queue
import socket
from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPResponse
from pathlib import Path
from random import Random
from typing import NamedTuple

import msgspec
from paho.mqtt.client import Client, MQTTv5
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tools.stress import lineup
from tools.stress.malformed.bodies import ASKS, LIMITS, ROUTES, addressed, corrupted
from tools.stress.malformed.images import damaged_image, valid_images

DEADLINE = 120  # seconds; a request that takes longer has hung
ANSWERED, IGNORED = "answered", "no reply due"
NODE = "target"

_REFUSALS = {
    *("bad_request", "unsupported", "too_large", "context_length_exceeded", "not_found", "conflict"),
    *("forbidden", "wrong_model", "expired"),
}
_PATHS = (b"%ff%00", b"\xff", b"a" * 9000, b"key/%ff/x", b"v1/models/%ed%a0%80", b"/[")
_NAMES = (b"..%2f..%2fx", b"%00", b"\xff", b"a" * 4000)
_LINES = (
    *(b"GET / HTTP/9.9", b"GET", b"\x16\x03\x01\x02\0", b"get / http/1.1", b"PRI * HTTP/2.0"),
    *(b"OPTIONS * HTTP/1.1", b"PUT /api/chat HTTP/1.1", b"GET http://[/ HTTP/1.1", b"CONNECT a:b HTTP/1.1"),
    *(b"GET /%s HTTP/1.1" % path for path in _PATHS),
    *(b"DELETE /v1/conversations/%s HTTP/1.1" % name for name in _NAMES),
    *(b"%s /v1/responses/%s HTTP/1.1" % (method, name) for method in (b"GET", b"DELETE") for name in _NAMES),
)
_HEADERS = (
    *(b"Content-Length: %s" % size for size in (b"-1", b"x", b"9" * 30, b"1, 2", b"99999999999")),
    *(b"Content-Encoding: %s" % name for name in (b"gzip", b"deflate", b"br", b"\xff")),
    *(b"Transfer-Encoding: gzip", b"Expect: \xff", b"Origin: \xff", b"Host: \xff[", b"no colon", b": x"),
    *(b"a: \0", b"a: " + b"b" * 9000, b"\r\n".join([b"a: b"] * 500)),
    b"Upgrade: websocket\r\nConnection: upgrade",
)
_TEXTS = (b"", b" \r\n", b"\xff\xfe?", b"a " * 9000, b"a" * (LIMITS.request_bytes + 1))

_SENSOR = {"ENERGY": {"Power": 1850, "Today": [0.5, 1.5]}, "state": "ON"}
_PROMPTS = {
    "mamba2-experts": "{{ value_json.ENERGY.Power * 2 }} W, {{ value_json.ENERGY.Today | sum }} kWh",
    "qwen3.5-experts": "{% for k, v in value_json.items() %}{{ k }}: {{ v }} {% endfor %}",
    "lfm3": "{{ topic.split('/')[-1] }}: {{ value }}",
} | dict.fromkeys(lineup.SEEING, "What is this?")
RULES = {  # each is named after its model
    name: {"topic": f"readings/{name}/#", "reply_topic": f"answers/{name}/#", "model": name, "prompt": prompt}
    | {"choices": ["a", "b"], "reasoning": False}
    for name, prompt in _PROMPTS.items()
}
_READINGS = {
    name: valid_images()[0] if name in lineup.SEEING else json.dumps(_SENSOR).encode() for name in RULES
}
_LEVELS = ("", "/", " ", "é🙂\u202e", "{{ 1 }}", "$SYS", "..", "a" * 60_000, "a/" * 100)


class Case(NamedTuple):
    kind: str
    data: bytes
    topic: str = ""  # for MQTT, where {} stands for the client's name; for a rule, it starts with its name
    response_topic: str | None = None
    correlation: bytes | None = None


def _refusal_code(code: str, message: str) -> str:
    if code not in _REFUSALS or not message:
        raise RuntimeError(f"the error {code}: {message}")
    return code


def _request(line: bytes, headers: list[bytes], body: bytes) -> bytes:
    usual = [] if any(each.startswith(b"Host") for each in headers) else [b"Host: localhost"]
    if not any(each.startswith((b"Content-Length", b"Transfer-Encoding: chunked")) for each in headers):
        usual.append(b"Content-Length: %d" % len(body))
    return b"\r\n".join([line, *headers, *usual, b"", body])


class Http:
    def __init__(self, path: Path, port: int) -> None:
        self._addresses: Iterator[tuple[int, str | tuple[str, int]]] = itertools.cycle(
            [(socket.AF_UNIX, str(path)), (socket.AF_INET, ("127.0.0.1", port))]
        )

    @staticmethod
    def valid() -> Iterator[Case]:
        for route, bodies in ROUTES.items():
            for body in itertools.chain(*map(addressed, bodies)):
                yield Case(route, _request(f"POST {route} HTTP/1.1".encode(), [], json.dumps(body).encode()))

    @staticmethod
    def case(random: Random) -> Case:
        route = random.choice([route for route, bodies in ROUTES.items() for _ in bodies])
        line, headers = b"POST %s HTTP/1.1" % route.encode(), []
        valid = random.choice(addressed(random.choice(ROUTES[route])))
        kind, body = corrupted(random, valid) if random.random() < 0.8 else ("", json.dumps(valid).encode())
        kind = kind or random.choice(["line", "line", "header", "header", "chunks", "inflating", "cut"])
        if kind == "line":
            line = random.choice(_LINES)
        elif kind == "header":
            headers = [random.choice(_HEADERS)]
        elif kind == "chunks":
            headers = [b"Transfer-Encoding: chunked"]
            body = random.choice([b"zz", b"-1", b"1", b"f" * 30, b"\0"]) + b"\r\n" + body + b"\r\n0\r\n\r\n"
        elif kind == "inflating":
            headers = [b"Content-Encoding: gzip"]
            body = gzip.compress(body + b" " * LIMITS.request_bytes, 1, mtime=0)
        data = _request(line, headers, body)
        return Case(kind, data[: random.randrange(len(data))] if kind == "cut" else data)

    def send(self, case: Case) -> str:
        family, address = next(self._addresses)
        with socket.socket(family) as connection:
            connection.settimeout(DEADLINE)
            connection.connect(address)
            with suppress(ConnectionError):  # a refusal can come before the whole request has left
                connection.sendall(case.data)
            if case.kind == "cut":
                return IGNORED
            with closing(HTTPResponse(connection)) as response:
                response.begin()
                data = response.read()
        if response.status in (400, 417) and "json" not in response.headers["Content-Type"]:
            return "bad HTTP"
        lines = [line.removeprefix(b"data: ") for line in data.splitlines() if line]
        last = {} if lines[-1] == b"[DONE]" else json.loads(lines[-1])
        if last.get("type") in ("response.completed", "response.incomplete"):
            return ANSWERED
        match last.get("response", last) if data.startswith(b"event:") else last:
            case {"error": {"code": code, "message": text}} | {"error": text, "code": code}:
                return _refusal_code(code, text)
            case {"detail": {"type": code, "msg": text}}:
                return _refusal_code(code, text)
        if (
            response.status != 200
            or last.get("done") is False
            or (data.startswith((b"data:", b"event:")) and last)
        ):
            raise RuntimeError(f"status {response.status}, and a reply that ends with {lines[-1][:200]!r}")
        return ANSWERED


class _OnBroker:
    replies: str  # a filter

    def __init__(self, port: int) -> None:
        self._inbox: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        self._names = map(str, itertools.count())
        self._client = client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTv5)
        client.on_message = lambda _, __, message: self._inbox.put((message.topic, bytes(message.payload)))
        client.connect("127.0.0.1", port)
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # type: ignore[union-attr]
        client.subscribe([(self.replies, 1), (f"edge/node/{NODE}/status", 1)])
        client.loop_start()
        while json.loads(self._inbox.get(timeout=DEADLINE)[1])["state"] != "ready":
            pass

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()


class Mqtt(_OnBroker):
    replies = "edge/reply/+"

    @staticmethod
    def valid() -> Iterator[Case]:
        for body in itertools.chain(*map(addressed, ASKS)):
            yield Case("ask", json.dumps(body).encode(), "ask/{}")
        yield from (Case("bare image", image, "ask/{}") for image in valid_images())

    @staticmethod
    def case(random: Random) -> Case:
        kind, data = corrupted(random, random.choice(addressed(random.choice(ASKS))))
        ask, roll = random.choice(["ask/{}", f"node/{NODE}/ask/{{}}"]), random.random()
        if roll < 0.05:
            return Case("text", random.choice(_TEXTS), ask)
        if roll < 0.08:
            topics = ["#", "edge/reply/+", "edge/cancel/x", "$SYS/x", "a/" * 300, "edge/reply/other"]
            return Case("response topic", data, ask, response_topic=random.choice(topics))
        if roll < 0.09:
            return Case("correlation", data, ask, correlation=bytes(60_000))
        if roll < 0.14:
            others = ["cancel/{}", "node/other/status", f"node/{NODE}/pass/{{}}"]
            others += ["node/other/conversations", "node/other/claims", "node/other/answered"]
            packed = msgspec.msgpack.encode({"version": 1, "message": {"topic": 7, "payload": data}})
            return Case(
                "other topic", random.choice([data, packed[: random.randrange(99)]]), random.choice(others)
            )
        if roll < 0.24:
            return Case("bare image", damaged_image(random), ask)
        return Case(kind, data, ask)

    def send(self, case: Case) -> str:
        name = next(self._names)  # a new one each time, so that a late reply can't pass for this one
        properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
        if case.response_topic is not None:
            properties.ResponseTopic = case.response_topic
        if case.correlation is not None:
            properties.CorrelationData = case.correlation
        sent = self._client.publish(f"edge/{case.topic.format(name)}", case.data, 1, properties=properties)
        sent.wait_for_publish(DEADLINE)
        if case.kind == "other topic":
            return IGNORED
        while True:
            topic, payload = self._inbox.get(timeout=DEADLINE)
            if topic.endswith("/status"):
                continue
            if topic != f"edge/reply/{name}":
                raise RuntimeError(f"a reply on {topic} after its last: {payload[:200]!r}")
            if not payload.startswith(b'{"id":'):  # an `internal` error in plain text shows in the log
                return "plain error" if payload.startswith(b"error: ") else ANSWERED
            if (reply := json.loads(payload))["done"]:
                # The message may be cut to nothing, to fit a small packet.
                return (
                    _refusal_code(reply["error"]["code"], str(reply["error"]))
                    if "error" in reply
                    else ANSWERED
                )


class Rules(_OnBroker):
    """A rule sends no errors. So a valid reading follows each, and its answer shows that both are done."""

    replies = "answers/#"

    @staticmethod
    def valid() -> Iterator[Case]:
        return (Case("reading", payload, rule) for rule, payload in _READINGS.items())

    @staticmethod
    def case(random: Random) -> Case:
        rule = random.choice(list(RULES))
        topic = f"{rule}/{random.choice(_LEVELS)}" if random.random() < 0.1 else rule
        if random.random() < (0.9 if rule in lineup.SEEING else 0.05):
            return Case("bare image", damaged_image(random), topic)
        if random.random() < 0.05:
            return Case("text", random.choice(_TEXTS), topic)
        return Case(*corrupted(random, _SENSOR), topic)

    def send(self, case: Case) -> str:
        rule, name = case.topic.partition("/")[0], next(self._names)
        own, marker = f"{case.topic}/{name}", f"{rule}/after/{name}"
        for topic, payload in ((own, case.data), (marker, _READINGS[rule])):
            self._client.publish(f"readings/{topic}", payload, 1).wait_for_publish(DEADLINE)
        outcome = "skipped"
        while True:
            topic, payload = self._inbox.get(timeout=DEADLINE)
            if topic.endswith("/status"):
                continue
            if topic not in (f"answers/{own}", f"answers/{marker}") or payload not in (b"a", b"b"):
                raise RuntimeError(f"the answer {payload[:200]!r} on {topic[:200]!r}")
            if topic == f"answers/{marker}":
                return outcome
            outcome = ANSWERED
