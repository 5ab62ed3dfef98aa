"""Real daemons, each with a state folder of its own, on a real broker."""

import json
import uuid
from contextlib import ExitStack

import pytest

import edge
from edge.cli.main import main
from edge.protocol.reply import reply_from
from tests.daemon.parts import ENDLESS, QUESTION, Device, Mosquitto, short_folder, until
from tools.fixtures.real_models import MINILM
from tools.fixtures.temp_daemon import temp_daemon
from tools.stress.chaos.cases import cases_of, rule_of
from tools.stress.chaos.fleet import fleet_of
from tools.stress.chaos.storm import CORRECT, storm

QUICK = {"prompt": "a", "raw": True, "max_tokens": 1}
LONG = {"max_tokens": 120, "ignore_eos": True, "temperature": 1, "seed": 3, "stop": " the last"}


class Pair:
    """Two boards that take one request at a time."""

    def __init__(self, stack, folder, model_name):
        self.broker = stack.enter_context(Mosquitto(folder))
        self.daemons, self._stack, self._model_name = {}, stack, model_name

    def whole(self):
        for node in "ab":
            if node not in self.daemons or self.daemons[node].process.poll() is not None:
                config = {
                    "model": self._model_name,
                    "load": {"threads": 1},
                    "limits": {"parallel": 1, "queue": 0, "drain_seconds": 0},
                    "mqtt": {"url": self.broker.url, "node": node},
                }
                self.daemons[node] = self._stack.enter_context(temp_daemon(config))
        self.has_room(a=True, b=True)
        return self

    def client(self, **keywords):
        return edge.Client(mqtt=self.broker.url, **keywords)

    def has_room(self, **wanted):
        for node, room in wanted.items():
            with Device(self.broker, topic=f"edge/node/{node}/status") as watcher:
                while watcher.read_json()["room"] != room:
                    pass

    def at_work(self):
        [node] = [node for node, daemon in self.daemons.items() if daemon.get("/status")["running"]]
        return node

    def kill(self, node):
        self.daemons[node].process.kill()
        self.daemons[node].process.wait()


@pytest.fixture(scope="module")
def boards(model, model_name):
    with short_folder() as folder, ExitStack() as stack:
        yield Pair(stack, folder, model_name)


@pytest.fixture
def pair(boards):
    return boards.whole()


@pytest.fixture(scope="module")
def long_reply(model):
    return model.generate("Once upon a time", **LONG)


def test_a_full_board_leaves_only_while_another_has_room(pair):
    with Device(pair.broker) as hog, Device(pair.broker) as device:
        hog.publish("node/a/ask", ENDLESS)
        pair.has_room(a=False)
        assert json.loads(device.ask(QUICK, "node/a/ask"))["error"]["code"] == "busy"
        # Until it has left, it passes on what it is dealt. With both in the group, that is every second one.
        with Device(pair.broker, topic="edge/node/b/pass/+") as passes:

            def none_is_passed():
                assert [json.loads(device.ask(QUICK))["node"] for _ in range(2)] == ["b", "b"]
                passes.publish("node/b/pass", b"end")
                return not list(iter(passes.read, b"end"))

            until(none_is_passed)
        hog.publish("node/b/ask", ENDLESS)
        pair.has_room(b=False)
        # Both are back in the group, and neither is silent.
        refusers = set()
        while len(refusers) < 2:
            reply = json.loads(device.ask(QUICK))
            assert reply["error"]["code"] == "busy"
            refusers.add(reply["node"])
        hog.publish("cancel", b"")


def test_a_repeat_is_not_computed_again_whichever_board_it_is_dealt_to(pair):
    def computed():
        return sum(each.get("/status")["counters"]["completion_tokens"] for each in pair.daemons.values())

    before = computed()
    with Device(pair.broker) as device:
        replies = {device.ask(QUICK | {"id": 1, "temperature": 2}) for _ in range(4)}
    assert len(replies) == 1 and computed() == before + 1


def test_edge_status(pair, model, capsys):
    assert main(["status", "--mqtt", pair.broker.url, "--json"]) == 0
    a, b = json.loads(capsys.readouterr().out)
    assert (a["node"], b["node"], b["fingerprint"]) == ("a", "b", model.fingerprint)
    assert a["settings"]["decode"]["threads"] == 1
    assert main(["status", "--mqtt", pair.broker.url, "--node", "b"]) == 0
    _, _, row, _, _ = capsys.readouterr().out.splitlines()
    assert all(part in row for part in ("| b ", "ready", model.name, model.fingerprint[:12], "1 / 1"))
    daemon = pair.daemons["a"]
    for where in (f"--socket={daemon.socket}", f"--http=127.0.0.1:{daemon.port}"):
        assert main(["status", where]) == 0
        out = capsys.readouterr().out
        assert out.startswith("ready: 0 running") and model.name in out and "decode: threads 1" in out
    assert main(["status", "--mqtt", pair.broker.url, "--prefix", "nobody"]) == 1


def test_a_conversation_is_found_on_its_board(pair):
    with Device(pair.broker) as device:
        turn = {"conversation": "c", "prompt": QUESTION, "max_tokens": 1}
        topics = ["node/b/ask", "ask", "ask", "node/a/ask"]
        assert {
            json.loads(device.ask(turn | {"id": n}, topic))["node"] for n, topic in enumerate(topics)
        } == {"b"}
        assert json.loads(device.ask(turn | {"id": 0}, "node/a/ask"))["node"] == "b"  # and is not taken twice
        json.loads(device.ask(turn | {"conversation": "d"}, "node/a/ask"))
        client = pair.client(name=device.name)
        assert client.conversations() == ["c", "d"] and len(client.conversation("c").messages) == 8
        with pytest.raises(edge.EdgeError, match="already is a conversation 'd', on the board a"):
            client.conversation("c").fork("d")
        client.conversation("c").delete()
        assert json.loads(device.ask(turn, "node/a/ask"))["node"] == "a"


def test_a_reply_and_a_turn_outlast_the_broker(pair, model, long_reply):
    chat = pair.client(name=uuid.uuid4().hex, node="a").conversation("c")
    streams = [pair.client(node="b").stream("Once upon a time", **LONG), chat.stream("Go on", **LONG)]
    firsts = [next(stream) for stream in streams]
    pair.broker.__exit__()
    pair.broker.__enter__()
    reply, turn = (reply_from([first, *stream]) for first, stream in zip(firsts, streams, strict=True))
    assert reply == long_reply
    assert chat.messages == [{"role": "user", "content": "Go on"}, turn.message]
    assert turn.tokens == model.generate(chat.messages[:1], **LONG).tokens


def test_another_board_continues_a_reply_but_not_a_conversation(pair, long_reply):
    client = pair.client(name=uuid.uuid4().hex, patience=60)
    pieces = client.stream("Once upon a time", **LONG)
    first, node = next(pieces), pair.at_work()
    [other] = set("ab") - {node}
    before = pair.daemons[other].get("/status")["counters"]["requests"].get("length", 0)
    pair.kill(node)
    assert reply_from([first, *pieces]) == long_reply
    assert pair.daemons[other].get("/status")["counters"]["requests"]["length"] == before + 1

    pair.whole()
    with Device(pair.broker) as device:
        turn = {"conversation": "c", "prompt": "Hello", "max_tokens": 1}
        device.ask(turn, f"node/{node}/ask")
        pair.kill(node)
        pair.has_room(**{node: False})
        error = json.loads(device.ask(turn))["error"]
    assert error == {
        "code": "unavailable",
        "message": f"the conversation is on the board {node}, which is offline",
    }


def test_a_small_storm(model, model_name, seeing):
    """A short run of `make chaos`."""
    models = {"real": model_name, "qwen3.5": str(seeing["qwen3.5"].folder), "minilm": MINILM}
    with edge.load(models["qwen3.5"]) as qwen, edge.load(MINILM) as minilm:
        cases = [*cases_of("real", model, 4, 16), *cases_of("qwen3.5", qwen, 2, 64)]
        cases += cases_of("minilm", minilm, 1, 0)
        rules = [rule_of("qwen3.5", qwen, 2)]
    with fleet_of(models, rules, clients=12) as fleet:
        tally = storm(fleet, cases, rules, clients=12, requests=60, rounds=1)
        assert not fleet.tracebacks()
    assert tally.passed and tally.ended == 60 and len(tally.outcomes) == 5
    assert sum(tally.outcomes[kind][CORRECT] for kind in {case.kind for case in cases}) >= 45
    assert tally.resumed.total()
