"""The protocol alone: the test plays the engine's part, so it chooses every piece."""

import json

import pytest

from edge.daemon.errors import BusyError
from edge.daemon.mqtt_config import Mqtt, PlainText
from edge.daemon.mqtt_protocol import MqttProtocol
from edge.daemon.status import ModelStatus, Status
from edge.generation.reply import Piece, Usage

END = Piece("", [], "stop", Usage(3, 0, 2))


class Rig:
    def __init__(self):
        self.jobs, self.cancelled, self.sent, self.full = [], [], [], False
        clients = {"tiny": PlainText(max_bytes=16), "bare": PlainText(system="", max_tokens=3)}
        clients["formal"] = PlainText(max_bytes=32, regex="a+")
        config = Mqtt(prefix="home/ai", node="pi", plain_text=PlainText("Be brief.", 50), clients=clients)
        self.protocol = MqttProtocol(self, config, 1000, lambda *message: self.sent.append(message))

    def status(self):
        model = ModelStatus(name="m", default=True, engine="native")
        return Status(state="ready", room=not self.full, running=0, waiting=0, models=[model])

    def submit(self, job):
        if self.full:
            raise BusyError("the queue is full")
        self.jobs.append(job)

    def cancel(self, job):
        self.cancelled.append(job)

    def receive(self, topic, payload, retained=False):
        self.protocol.receive(f"home/ai/{topic}", payload, retained=retained)

    def play(self, *pieces):
        for piece in pieces:
            self.jobs[-1].listener(piece)


@pytest.fixture
def rig():
    return Rig()


def test_plain_text_takes_its_settings_from_the_config(rig):
    rig.receive("ask/any", "\ufeff[é] {x}".encode())
    rig.receive("node/pi/ask/bare", b"hi")
    default, bare = (job.request for job in rig.jobs)
    assert default.prompt == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "[é] {x}"},
    ]
    assert default.options == {"temperature": 0, "max_tokens": 50}
    assert (bare.prompt, bare.options["max_tokens"]) == ([{"role": "user", "content": "hi"}], 3)
    rig.play(Piece("a", [1]), Piece("b", [2]), END)
    assert rig.sent == [("home/ai/reply/bare", b"ab")]


def test_the_byte_limit_cuts_between_characters_and_stops_the_job(rig):
    rig.receive("ask/tiny", b"hi")
    rig.play(Piece("a😀😀", [1]), Piece("😀😀", [2]))
    assert rig.cancelled == rig.jobs
    rig.play(Piece("late", [3], "cancelled", END.usage))
    assert rig.sent == [("home/ai/reply/tiny", "a😀😀😀".encode())]


@pytest.mark.parametrize(
    ("client", "payload", "reply"),
    [
        ("any", b" \n", b"error: the request is empty"),
        ("any", b"caf\xe9", b"error: the request is not UTF-8, from byte 3"),
        (
            "any",
            b"a" * 1001,
            b"error: the request is larger than the limit of 1000 bytes (limits.request_bytes)",
        ),
        ("tiny", b"", b"error: the reque"),
    ],
    ids=["empty", "latin-1", "large", "cut"],
)
def test_plain_errors(rig, client, payload, reply):
    rig.receive(f"ask/{client}", payload)
    assert (rig.jobs, rig.sent) == ([], [(f"home/ai/reply/{client}", reply)])


@pytest.mark.parametrize(
    ("reasoning", "finish_reason", "reply"),
    [
        ("", "length", b"error: no answer: the model met the token limit"),
        ("Hm", "stop", b"error: no answer: the model stopped while reasoning"),
        ("", "stop", b""),
    ],
)
def test_a_plain_reply_is_empty_only_if_the_model_chose_so(rig, reasoning, finish_reason, reply):
    rig.receive("ask/any", b"hi")
    rig.play(Piece("", [1], finish_reason, END.usage, reasoning))
    assert rig.sent == [("home/ai/reply/any", reply)]


@pytest.mark.parametrize(
    ("length", "finish_reason", "reply"),
    [
        (32, "stop", b"a" * 32),
        (33, "stop", b"error: too long for max_bytes"),
        (9, "length", b"error: too long for max_tokens"),
    ],
)
def test_a_plain_device_never_gets_a_part_of_a_form(rig, length, finish_reason, reply):
    rig.receive("ask/formal", b"hi")
    rig.play(Piece("a" * length, [1]), Piece("", [], finish_reason, END.usage))
    assert rig.sent == [("home/ai/reply/formal", reply)]


def test_a_json_reply(rig):
    rig.receive("ask/tiny", b'\xef\xbb\xbf\r\n {"id": 7, "prompt": "hi"}')
    assert rig.jobs[0].request.prompt == [{"role": "user", "content": "hi"}]
    rig.play(Piece("a", [1]), Piece("b", [2]), END)
    [(_, payload)] = rig.sent
    reply = json.loads(payload)
    assert reply.pop("usage")["total_tokens"] == 5
    assert reply.pop("engine") == "native"
    assert reply == {"id": 7, "seq": 0, "text": "ab", "done": True, "node": "pi", "finish_reason": "stop"}


@pytest.mark.parametrize(
    ("payload", "identifier", "code"),
    [
        (b'{"id": "a", "prompt": ', None, "bad_request"),
        (b'{"id": ["a"], "prompt": "hi"}', None, "bad_request"),
        (b'{"prompt": 5, "id": "a"}', "a", "bad_request"),
        (b'{"id": "a", "prompt": "hi", "n": 2}', "a", "unsupported"),
        pytest.param(b'{"id": "a", "prompt": "%s"}' % (b"x" * 1000), "a", "too_large", id="large"),
        (b'{"id": "a", "prompt": "hi"}', "a", "busy"),
    ],
)
def test_json_errors_keep_the_id_where_it_can_be_read(rig, payload, identifier, code):
    rig.full = True
    rig.receive("ask/any", payload)
    [(_, sent)] = rig.sent
    reply = json.loads(sent)
    assert (reply["id"], reply["done"], reply["node"], reply["error"]["code"]) == (
        identifier,
        True,
        "pi",
        code,
    )


def test_a_cancel_reaches_only_that_clients_request(rig):
    rig.receive("ask/a", b'{"id": 1, "prompt": "hi"}')
    rig.receive("ask/a", b'{"id": "2", "prompt": "hi"}')
    rig.receive("ask/b", b'{"id": 1, "prompt": "hi"}')
    rig.receive("ask/a", b"hi")
    rig.receive("cancel/a", b"\xff")
    rig.receive("cancel/a", b"1\n")
    rig.receive("cancel/a", b"")
    assert rig.cancelled == [rig.jobs[0], rig.jobs[3]]
    rig.play(Piece("half", [1], "cancelled", END.usage))
    assert rig.sent == [("home/ai/reply/a", b"error: cancelled")]


def test_retained_requests_and_huge_names_are_dropped(rig):
    rig.receive("ask/a", b"hi", retained=True)
    rig.receive("ask/" + "a" * 257, b"hi")
    assert rig.jobs == rig.sent == []
