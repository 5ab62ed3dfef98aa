"""The protocol alone: the test plays the engine's part, so it chooses every piece."""

import json
import re
import time
from types import SimpleNamespace

import pytest

from edge.daemon.config import Config, Limits
from edge.daemon.mqtt import dedup
from edge.daemon.mqtt.membership import Membership
from edge.daemon.mqtt.request_handler import RequestHandler
from edge.daemon.mqtt_config import Mqtt, PlainText
from edge.daemon.requests import Progress
from edge.protocol.errors import BusyError
from edge.protocol.mqtt.packets import Message
from edge.protocol.reply import Piece, Usage
from edge.protocol.status import ModelStatus, Status

END = Piece("", [], "stop", Usage(3, 0, 2))


class Rig:
    def __init__(self):
        self.jobs, self.cancelled, self.messages, self.full, self.congested = [], [], [], False, False
        clients = {"tiny": PlainText(max_bytes=16), "bare": PlainText(system="", max_tokens=3)}
        clients["meter"] = PlainText(payload="text")
        clients |= {"formal": PlainText(max_bytes=32, regex="a+"), "esp": PlainText(max_packet=128)}
        mqtt = Mqtt(
            prefix="home/ai",
            node="pi",
            plain_text=PlainText("Be brief.", 50),
            clients=clients,
            response_prefixes=["answers/{client}", "home"],
        )
        config = Config(mqtt=mqtt, limits=Limits(request_bytes=1000, schema_bytes=100))
        self.handler = RequestHandler(
            self, config, Membership("pi"), self.messages.append, lambda: self.congested
        )

    @property
    def sent(self):
        return [(message.topic, message.payload) for message in self.messages]

    @property
    def replies(self):
        return [json.loads(message.payload) for message in self.messages]

    def status(self):
        model = ModelStatus(name="m", default=True, engine="native")
        return Status(state="ready", room=not self.full, running=0, waiting=0, models=[model])

    def submit(self, job):
        if self.full:
            raise BusyError("the queue is full")
        self.jobs.append(job)

    def cancel(self, job):
        self.cancelled.append(job)

    def receive(self, topic, payload, **more):
        payload = json.dumps(payload).encode() if isinstance(payload, dict) else payload
        self.handler.receive(Message(f"home/ai/{topic}", payload, **more))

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


def test_a_client_may_send_json_as_plain_text(rig):
    rig.receive("ask/meter", b'{"power": 1850}')
    assert rig.jobs[0].request.prompt[-1] == {"role": "user", "content": '{"power": 1850}'}
    rig.play(Piece("High", [1]), END)
    assert rig.sent == [("home/ai/reply/meter", b"High")]


def test_a_top_level_system_is_obeyed_and_ignored_fields_are_named(rig):
    rig.receive("ask/any", {"id": 1, "expires_in": 9, "system": "Be rude.", "prompt": "hi", "tone": "dry"})
    rig.receive("ask/any", {"query": "a", "documents": ["b", "c"], "top_n": 1})
    chat, ranking = (job.request for job in rig.jobs)
    assert chat.prompt[0] == {"role": "system", "content": "Be rude."}
    assert [re.findall("`(.*?)`", *each.warnings) for each in (chat, ranking)] == [["tone"], ["top_n"]]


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
        pytest.param(b'{"id": "a", "prompt": "", "regex": "%s"}' % (b"x" * 200), "a", "too_large", id="form"),
        pytest.param(b'{"id": "a", "x": %s}' % (b"[" * 99 + b"]" * 99), "a", "too_large", id="deep"),
        (b'{"id": "a", "prompt": "hi", "max_packet": 9}', "a", "bad_request"),
        (b'{"id": "a", "prompt": "hi", "expires_at": 1700000000}', "a", "expired"),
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


def test_a_cancel_also_takes_the_ids_under_its_own(rig):
    for identifier in ("7/1", "7/2", "70", "/x"):
        rig.receive("ask/a", {"id": identifier, "prompt": "hi"})
    rig.receive("cancel/a", b"7")
    rig.receive("cancel/a", b"")
    assert rig.cancelled == rig.jobs[:2]


@pytest.mark.parametrize(
    "topic", ["home/ai/reply/a", "home/ai/reply/a/7", "answers/a", "answers/a/x", "home/b"]
)
def test_a_response_topic_that_is_allowed(rig, topic):
    rig.receive("ask/a", b"hi", response_topic=topic, correlation=b"\0\xff")
    rig.play(Piece("yes", [1]), END)
    assert rig.messages == [Message(topic, b"yes", correlation=b"\0\xff")]


@pytest.mark.parametrize(
    "topic",
    [
        *("", "door/open", "answers/b", "answers/ab", "answers/a/#", "answers/a/+", "answers/a/\0", "$SYS/a"),
        *("home/ai/reply/b", "home/ai/reply/ab", "home/ai/ask/b", "home/ai/node/pi/status"),
        pytest.param("answers/a" + "/x" * 300, id="levels"),
    ],
)
def test_any_other_is_refused_on_the_usual_topic(rig, topic):
    rig.receive("ask/a", {"id": 1, "prompt": "hi"}, response_topic=topic, correlation=b"c")
    [message] = rig.messages
    assert (rig.jobs, message.topic, message.correlation) == ([], "home/ai/reply/a", b"c")
    assert "response topic" in rig.replies[0]["error"]["message"]


def test_huge_correlation_data_is_not_sent_back(rig):
    rig.receive("ask/a", b"hi", correlation=b"c" * 1025)
    [message] = rig.messages
    assert message.correlation is None and message.payload.startswith(b"error: the correlation data")


def test_a_clients_packet_size_cuts_plain_text_and_spreads_json(rig):
    rig.receive("ask/esp", b"hi", correlation=b"c" * 20)
    rig.play(Piece("é" * 200, [1]))
    [plain] = rig.messages
    assert 127 <= plain.size <= 128 and set(plain.payload.decode()) == {"é"}
    rig.messages.clear()
    rig.receive("ask/esp", {"id": 1, "prompt": "hi"})
    rig.play(Piece("é" * 200, [1]), END)
    assert max(message.size for message in rig.messages) <= 128
    assert "".join(reply["text"] for reply in rig.replies) == "é" * 200
    assert (rig.replies[-1]["finish_reason"], rig.replies[-1]["node"]) == ("stop", "pi")


def test_a_request_expires_only_while_it_waits(rig, monkeypatch):
    rig.receive("ask/a", {"id": "begun", "prompt": "hi", "expires_in": 50})
    rig.play(Progress(1, 9))
    rig.receive("ask/a", {"id": "waiting", "prompt": "hi", "expires_at": time.time() + 50})
    rig.receive("ask/a", b"plain", expires_in=50)
    rig.receive("ask/a", {"id": "later", "prompt": "hi"}, expires_in=500)
    rig.handler.expire()
    assert rig.cancelled == rig.sent == []
    later = SimpleNamespace(monotonic=lambda: time.monotonic() + 60)
    monkeypatch.setattr("edge.daemon.mqtt.request_handler.time", later)
    rig.handler.expire()
    assert rig.cancelled == rig.jobs[1:3]
    assert [(reply["id"], reply["error"]["code"]) for reply in rig.replies] == [("waiting", "expired")]


def test_a_repeated_id_is_answered_without_computing(rig):
    request = {"id": 1, "prompt": "hi", "stream": True}
    rig.receive("ask/a", request)
    rig.play(Piece("a", [1]))
    rig.receive("node/pi/ask/a", request, correlation=b"again")
    rig.play(END)
    rig.receive("ask/a", request)
    assert len(rig.jobs) == 1 and [reply["seq"] for reply in rig.replies] == [0, 0, 1, 0, 1]
    assert [message.correlation for message in rig.messages] == [None, b"again", b"again", None, None]
    assert rig.sent[1:3] == rig.sent[3:]


def test_what_is_not_a_repeat(rig):
    request = {"id": 1, "prompt": "hi"}
    rig.receive("ask/a", request)
    rig.play(BusyError("pushed out"))
    others = [
        ("a", request),
        ("b", request),
        ("a", request | {"prompt": "ho"}),
        *[("a", {"prompt": "hi"})] * 2,
    ]
    for client, payload in others:
        rig.receive(f"ask/{client}", payload)
        rig.play(END)
    assert len(rig.jobs) == 6


def test_remembered_replies_are_bounded_and_a_turn_is_never_taken_twice(rig, monkeypatch):
    monkeypatch.setattr(dedup, "MAX_ENTRIES", 8)
    monkeypatch.setattr(dedup, "MAX_BYTES", 5000)

    def ask(number, **more):
        before = len(rig.jobs)
        rig.receive("ask/a", {"id": number, "prompt": "hi"} | more)
        if computed := len(rig.jobs) > before:
            rig.play(Piece("x" * 700, [1]), END)
        return computed

    assert ask(0, conversation="c") and all(ask(number) for number in range(20))
    assert not ask(0, conversation="c") and rig.replies[-1]["text"] == "x" * 700
    assert [ask(number) for number in (19, 13, 0)] == [False, True, True]  # kept; too many bytes; too old
    assert all(ask(number, conversation="c") for number in range(1, 7))
    assert not ask(0, conversation="c") and rig.replies[-1]["error"]["code"] == "conflict"


def test_a_broker_that_is_behind_ends_streams_and_gets_nothing_new(rig):
    rig.receive("ask/a", {"id": "whole", "prompt": "hi"})
    rig.receive("ask/a", {"id": "stream", "prompt": "hi", "stream": True})
    rig.congested = True
    rig.receive("ask/a", {"id": "new", "prompt": "hi"})
    for job in rig.jobs:
        for piece in (Piece("a", [1]), END):
            job.listener(piece)
    whole, stream = rig.replies
    assert (len(rig.jobs), whole["text"], stream["error"]["code"]) == (2, "a", "unavailable")
