"""Rules alone: the test plays the broker, the clock and the engine."""

import json

import pytest

from edge.daemon.config_file import read
from edge.daemon.mqtt import backlog
from edge.daemon.mqtt.membership import Membership
from edge.daemon.mqtt.rules import SETTLE, TAKEOVER, Rules
from edge.errors import RequestError, SettingsError
from edge.protocol.errors import BusyError
from edge.protocol.images import data_url
from edge.protocol.mqtt.packets import Message
from edge.protocol.reply import Piece, Usage
from edge.protocol.status import ModelStatus, Status

HEAT = {"topic": "in/+", "prompt": "{{ value_json.t }}", "reply_topic": "out/+"}
JPEG = b"\xff\xd8\xff\xe0 and so on"


@pytest.fixture
def config(tmp_path):
    def of(**rules):
        (tmp_path / "edge.yaml").write_text(json.dumps({"mqtt": {"rules": rules}}))
        return read(tmp_path / "edge.yaml")

    return of


class Board:
    def __init__(self, fleet, node, config):
        self.fleet, self.state, self.full = fleet, "ready", False
        self.jobs, self.cancelled = [], []
        self.membership = Membership(node, lambda: fleet.now)
        self.rules = Rules(self, config, self.membership, self.publish, lambda: None, lambda: fleet.now)
        self.rules.connected()

    def submit(self, job):
        if self.full:
            raise BusyError("the queue is full")
        self.jobs.append(job)

    def cancel(self, job):
        self.cancelled.append(job)

    def publish(self, message):
        if message.topic.endswith("/answered"):
            for other in self.fleet.boards - {self}:
                other.rules.receive_answered(message.payload)
        else:
            self.fleet.answers.append((message.topic, message.payload.decode()))

    def step(self):
        self.rules.step(ready=self.state == "ready", congested=False)
        status = Status(state=self.state, room=True, running=0, waiting=0, models=[ModelStatus(name="m")])
        if announcement := self.membership.step(status).announcement:
            for board in self.fleet.boards:
                board.membership.receive(announcement, retained=False)


class Fleet:
    def __init__(self):
        self.now, self.boards, self.answers = 0.0, set(), []

    def add(self, config, *nodes):
        new = [Board(self, node, config) for node in nodes or "a"]
        self.boards.update(new)
        self.wait(0)
        self.wait(SETTLE)
        return new[0]

    def kill(self, board):
        self.boards.remove(board)
        for other in self.boards:
            del other.membership.peers[board.membership.node]
        self.wait(0)

    def wait(self, seconds):
        self.now += seconds
        for board in 3 * sorted(self.boards, key=lambda board: board.membership.node):
            board.step()

    def send(self, topic, payload, **more):
        payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        for board in self.boards:
            board.rules.receive(Message(topic, payload, **more))
        self.wait(0.001)

    def answer(self, count=10_000):
        """Each job gets its own prompt as its answer."""
        while count and (board := next((each for each in self.boards if each.jobs), None)):
            job, count = board.jobs.pop(0), count - 1
            job.listener(Piece(job.request.prompt[-1]["content"], [], "stop", Usage(1, 0, 1)))
            self.wait(0.001)
        answers, self.answers = self.answers, []
        return answers

    @property
    def leader(self):
        [board] = [each for each in self.boards if each.membership.leads]
        return board


@pytest.fixture
def fleet():
    return Fleet()


TASMOTA = b'{"Time":"2026-03-13T09:20:26","DS18B20-1":{"Temperature":4.8},"ENERGY":{"Power":[860,2]}}'
EVENT = "{% if value_json.type == 'new' %}{{ value_json.after.current_zones }}{% endif %}"


@pytest.mark.parametrize(
    ("prompt", "payload", "asked"),
    [
        ("{{ value_json['DS18B20-1'].Temperature }} {{ value_json.ENERGY.Power[0] }}", TASMOTA, "4.8 860"),
        ("{{ value_json.occupancy }}", b'\xef\xbb\xbf {"occupancy": false}\r\n\0', "false"),
        ("{{ value_json.update.state }}", {"update": {"state": "idle"}}, "idle"),
        ("{{ value_json.t | default('unknown') }}", {"t": None}, "unknown"),
        ("{{ value_json }}", {"é": None}, '{"é":null}'),
        ("{{ topic.split('/')[1] }}: {{ value }}", b"{{ 7 * 7 }} <b>", "x: {{ 7 * 7 }} <b>"),
        ("{{ value_json.t }}", {"t": "{{ topic }}", "reply_topic": "a", "topic": "b"}, "{{ topic }}"),
        (EVENT, {"type": "new", "after": {"current_zones": ["yard"]}}, '["yard"]'),
    ],
)
def test_a_payload_becomes_a_prompt(fleet, config, prompt, payload, asked):
    fleet.add(config(r=HEAT | {"prompt": prompt}))
    fleet.send("in/x", payload, response_topic="elsewhere")
    assert fleet.answer() == [("out/x", asked)]


@pytest.mark.parametrize(
    ("prompt", "payload", "logged"),
    [
        ("{{ value_json.t }}", {"battery": 97}, "has no value for 't'"),
        ("{{ value_json.t }}", {"t": None}, "has no value for 't'"),
        ("{{ value_json.t }} {{ value_json.update }}", {"t": 1}, "has no value for 'update'"),
        ("{{ value_json.t }}", b"online", "is not JSON"),
        ("{{ value_json.t }}", b"[" * 100_000, "is not JSON"),
        ("{{ value_json.t }}", b"caf\xe9", "not UTF-8"),
        ("{{ value_json.t }}", b" " * 2_000_000, "request_bytes"),
        ("{{ value_json.t }}", JPEG, "it is an image"),
        ("{{ value_json.t + 1 }}", {"t": "warm"}, "can't be filled in"),
        ("{{ value_json.t }}", b"", None),
        ("{% if value_json.t %}Yes?{% endif %}", {"t": 0}, None),
    ],
    ids=range(11),
)
def test_a_message_that_gives_no_prompt_replaces_no_other(fleet, config, caplog, prompt, payload, logged):
    board = fleet.add(config(r=HEAT | {"prompt": prompt}))
    board.full = True
    fleet.send("in/x", {"t": 5, "update": 1})
    for _ in range(3):
        fleet.send("in/x", payload)
    board.full = False
    fleet.wait(1)
    assert len(fleet.answer()) == 1
    assert [logged in each.message for each in caplog.records] == ([True] if logged else [])


def test_an_image_and_the_rules_own_settings(fleet, config, caplog):
    rule = {"topic": "frigate/+/#", "reply_topic": "seen/+/#", "prompt": "Who is there?", "detail": "high"}
    board = fleet.add(config(r=rule | {"system": "Be brief.", "choices": ["a", "b"]}))
    fleet.send("frigate/door/person", b"1")
    assert not board.jobs and "it is not an image" in caplog.text
    fleet.send("frigate/door/person/snapshot", JPEG)
    [job] = board.jobs
    assert job.request.options["choices"] == ["a", "b"]
    assert [message["content"] for message in job.request.prompt] == [
        "Be brief.",
        [
            {"type": "image_url", "image_url": {"url": data_url(JPEG), "detail": "high"}},
            {"type": "text", "text": "Who is there?"},
        ],
    ]
    job.listener(Piece("a", [], "stop", Usage(1, 0, 1)))
    fleet.wait(0)
    assert fleet.answers == [("seen/door/person/snapshot", "a")]


@pytest.mark.parametrize(
    ("event", "logged"),
    [
        (RequestError("it can't see"), "it can't see"),
        (Piece("O", [], "length", Usage(1, 0, 1)), "too long for max_tokens"),
        (Piece("", [], "stop", Usage(1, 0, 0)), "said nothing"),
    ],
)
def test_a_device_never_gets_an_error_or_half_a_command(fleet, config, caplog, event, logged):
    board = fleet.add(config(r=HEAT | {"regex": "(ON)?"}))
    fleet.send("in/x", {"t": 1})
    fleet.send("in/x", {"t": 2})
    board.jobs.pop().listener(event)
    fleet.wait(0)
    assert fleet.answer() == [("out/x", "2")] and logged in caplog.text


def test_retained_and_expired_messages_and_odd_topics_get_no_answer(fleet, config):
    fleet.add(config(r=HEAT | {"reply_topic": "+/the/answer"}))
    fleet.send("in/old", {"t": 1}, retained=True)
    fleet.send("in/$SYS", {"t": 2})
    fleet.send("in/first", {"t": 3})
    fleet.send("in/late", {"t": 4}, expires_in=1)
    fleet.wait(2)
    assert fleet.answer() == [("first/the/answer", "3")]


def test_topics_take_turns_with_their_newest_messages(fleet, config):
    fleet.add(config(r=HEAT))
    for number in range(100):
        fleet.send("in/x" if number % 10 else "in/y", {"t": number})
    assert fleet.answer() == [("out/y", "0"), ("out/x", "99"), ("out/y", "90")]


@pytest.mark.parametrize(("padding", "kept"), [(0, backlog.MAX_TOPICS), (1_000_000, 8)])
def test_any_number_of_topics_takes_bounded_memory(fleet, config, caplog, padding, kept):
    fleet.add(config(r=HEAT))
    for number in range(3 * kept):
        fleet.send(f"in/{number}", {"t": number, "more": " " * padding})
    assert [int(text) for _, text in fleet.answer()] == [0, *range(2 * kept, 3 * kept)]
    assert caplog.text.count("the oldest messages are dropped") == 1


def test_a_device_that_reports_back_does_not_start_a_loop(fleet, config):
    fleet.add(config(r=HEAT))
    for wait, reading, answers in ((0, 1, 1), (0.5, 1, 0), (backlog.ECHO, 1, 1), (0, 2, 1), (0, 1, 1)):
        fleet.wait(wait)
        fleet.send("in/x", {"t": reading, "linkquality": fleet.now})
        assert len(fleet.answer()) == answers


def test_an_interval_delays_the_newest_message_of_its_topic_alone(fleet, config):
    fleet.add(config(r=HEAT | {"interval": 100}))
    for number, name in enumerate("xxxy"):
        fleet.send(f"in/{name}", {"t": number})
    assert fleet.answer() == [("out/x", "0"), ("out/y", "3")]
    fleet.wait(100)
    assert fleet.answer() == [("out/x", "2")]


def test_a_reload_keeps_changes_and_ends_rules(fleet, config):
    same, changed, gone = ({"reply_topic": f"{name}/+"} for name in ("same", "changed", "gone"))
    board = fleet.add(config(a=HEAT | same, b=HEAT | changed, c=HEAT | gone))
    fleet.send("in/x", {"t": 1})
    fleet.send("in/y", {"t": 2})
    board.rules.reload(config(a=HEAT | same, b=HEAT | changed | {"prompt": "new {{ value_json.t }}"}))
    assert board.cancelled == board.jobs[1:]
    assert sorted(fleet.answer()) == [
        ("changed/x", "new 1"),
        ("changed/y", "new 2"),
        ("same/x", "1"),
        ("same/y", "2"),
    ]


def test_one_board_answers_and_another_takes_over_what_it_left(fleet, config):
    fleet.add(config(r=HEAT), "a", "b", "c")
    leader = fleet.leader
    fleet.add(config(r=HEAT), *"defgh")
    assert fleet.leader is leader
    for number, name in enumerate("xyzz"):
        fleet.send(f"in/{name}", {"t": number})
    assert fleet.answer(1) == [("out/x", "0")]
    fleet.kill(leader)
    assert fleet.answer() == [("out/y", "1"), ("out/z", "3")]
    fleet.send("in/x", {"t": 4})
    fleet.wait(TAKEOVER + 1)
    fleet.kill(fleet.leader)
    assert fleet.answer() == []


def test_a_draining_leader_ends_its_answer_first(fleet, config):
    fleet.add(config(r=HEAT), "a", "b")
    leader = fleet.leader
    fleet.send("in/x", {"t": 1})
    leader.state = "draining"
    fleet.send("in/x", {"t": 2})
    assert fleet.leader is leader
    assert fleet.answer() == [("out/x", "1"), ("out/x", "2")] and fleet.leader is not leader


def test_a_board_that_may_not_subscribe_does_not_lead(fleet, config):
    fleet.add(config(r=HEAT), "a", "b")
    leader = fleet.leader
    leader.rules.refused("in/+")
    fleet.wait(0)
    assert fleet.leader is not leader


def test_rules_of_two_boards_that_would_trigger_each_other_are_stopped(fleet, config, caplog):
    fleet.add(config(there=HEAT), "a")
    other = fleet.add(config(back=HEAT | {"topic": "out/+", "reply_topic": "in/+"}), "b")
    fleet.send("in/x", {"t": 1})
    assert fleet.answer() == [] and "rules back, there would trigger each other" in caplog.text
    fleet.kill(other)
    assert fleet.answer() == [("out/x", "1")]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"reply_topic": "in/answer"}, "a rule would trigger itself: r reads in/"),
        ({"topic": "z/#", "reply_topic": "z/plug/set"}, "trigger itself"),
        ({"topic": "first/+", "reply_topic": "second"}, "rules would trigger each other: r .*; b .*; c "),
        ({"topic": "#", "reply_topic": "a"}, "mqtt.rules.r: its topic # overlaps edge/ask/#"),
        ({"reply_topic": "edge/ask/+"}, "its reply_topic edge/ask/. overlaps"),
        ({"topic": "in/a+"}, "whole levels"),
        ({"reply_topic": "out/+/+"}, "wildcards"),
        ({"reply_topic": "out/{{ value }}"}, "can't be a template"),
        ({"prompt": "{{ temperature }}"}, "unknown name `temperature`"),
        ({"prompt": "It is {temperature}"}, "would stay as it is"),
        ({"prompt": "{{ value "}, "not a valid template"),
        ({"prompt": "{{ value | nothing }}"}, "not a valid template"),
        ({"model": "absent"}, "mqtt.rules.r.model"),
        ({"conversation": "c"}, "conversation"),
    ],
)
def test_a_wrong_rule_is_refused_by_name(config, changes, cause):
    chain = {
        "b": HEAT | {"topic": "second", "reply_topic": "third"},
        "c": HEAT | {"topic": "third", "reply_topic": "first/x"},
    }
    assert len(config(r=HEAT, **chain).mqtt.rules) == 3
    with pytest.raises(SettingsError, match=cause):
        config(r=HEAT | changes, **chain)
