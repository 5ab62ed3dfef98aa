import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from tests.daemon.parts import CHAT, DEADLINE, ENDLESS, QUESTION, Daemon, Device, Mosquitto, call, output_of


def test_mosquitto_pub_gets_the_greedy_answer(broker, device, answer):
    publish = ["mosquitto_pub", *broker.flags, "-t", f"edge/ask/{device.name}", "-m"]
    output_of(*publish, QUESTION)
    assert device.read().decode() == answer.text
    for body in ({"prompt": QUESTION}, {"messages": CHAT}):
        output_of(*publish, json.dumps(body | {"id": "q"}))
        reply = device.read_json()
        assert (reply["id"], reply["text"], reply["done"], reply["node"]) == ("q", answer.text, True, "first")
        assert reply["usage"]["prompt_tokens"] == answer.usage.prompt_tokens


def test_mosquitto_rr_asks_one_node(broker, daemon, answer):
    topics = ["-t", "edge/node/first/ask/me", "-e", "edge/reply/me"]
    assert output_of("mosquitto_rr", *broker.flags, *topics, "-m", QUESTION) == answer.text + "\n"


def test_a_stream_is_numbered(device, answer):
    device.publish("ask", {"prompt": QUESTION, "stream": True})
    messages = device.read_to_end()
    assert len(messages) > 1
    assert [message["seq"] for message in messages] == list(range(len(messages)))
    assert "".join(message["text"] for message in messages) == answer.text
    assert messages[0].keys() == {"id", "seq", "text", "done"}


def test_a_small_device_gets_a_cut_reply(broker, daemon, answer):
    with Device(broker, "tiny") as tiny:
        assert tiny.ask(QUESTION) == answer.text.encode()[:16]


def test_bad_requests_and_then_a_good_one(device, answer, model):
    assert device.ask(b"\xff\xfe").startswith(b"error: the request is not UTF-8")
    too_long = device.ask("a " * model.context).decode()
    assert too_long.startswith("error: ") and str(model.context) in too_long
    for payload, code in ((b"{", "bad_request"), (b'{"a":' * 10_000, "too_large")):
        assert json.loads(device.ask(payload))["error"]["code"] == code
    assert device.ask(QUESTION).decode() == answer.text


def test_cancelling_a_waiting_and_a_running_request(device):
    device.publish("ask", ENDLESS | {"id": "running"})
    device.publish("ask", ENDLESS | {"id": "waiting"})
    for identifier in ("waiting", "running"):
        reply = json.loads(device.ask(identifier, "cancel"))
        assert (reply["id"], reply["finish_reason"]) == (identifier, "cancelled")


def test_one_of_two_boards_answers_and_a_dead_one_goes_offline(broker, device, folder, model_name, model):
    with Daemon(folder, model_name, "--mqtt", broker.url, "--node", "second"):
        quick = {"prompt": "a", "raw": True, "max_tokens": 1}
        replies = [json.loads(device.ask(quick | {"id": number})) for number in range(4)]
        # A second answer to any of those would come before these.
        replies += [json.loads(device.ask(quick | {"id": n}, f"node/{n}/ask")) for n in ("first", "second")]
        assert [reply["id"] for reply in replies] == [0, 1, 2, 3, "first", "second"]
        assert {reply["node"] for reply in replies[:4]} == {"first", "second"}
        assert [reply["node"] for reply in replies[4:]] == ["first", "second"]
        watcher = Device(broker, topic="edge/node/second/status")
    with watcher:
        status = watcher.read_json()
        assert (status["state"], status["fingerprint"]) == ("ready", model.fingerprint)
        assert watcher.read_json()["state"] == "offline"


def test_a_retained_request_is_not_answered(broker, folder, model_name):
    flags = ["--mqtt", broker.url, "--node", "n", "--prefix", "home/ai"]
    with Device(broker, prefix="home/ai") as device:
        for kind in ("ask", "node/n/ask"):
            device.publish(kind, {"id": "old", "prompt": "a", "max_tokens": 1}, retain=True)
        with Daemon(folder, model_name, *flags):
            assert json.loads(device.ask({"id": "new", "prompt": "a", "max_tokens": 1}))["id"] == "new"


def test_a_broker_that_comes_late_and_restarts(folder, model_name, answer):
    broker = Mosquitto(folder)
    with Daemon(folder, model_name, "--mqtt", broker.url, "--node", "n") as daemon:
        assert "can't be reached" in daemon.log.read_text()
        for _ in range(2):
            with broker, Device(broker, topic="edge/node/n/status") as watcher, Device(broker) as device:
                assert watcher.read_json()["state"] == "ready"
                assert device.ask(QUESTION).decode() == answer.text


def test_health_waits_for_the_first_attempt_at_the_broker(folder, model_name):
    """Otherwise a script that waits for /health would publish to nobody."""
    with socket.create_server(("127.0.0.1", 0)) as slow, ThreadPoolExecutor() as pool, ExitStack() as stack:
        slow.settimeout(DEADLINE)
        daemon = Daemon(folder, model_name, "--mqtt", f"mqtt://127.0.0.1:{slow.getsockname()[1]}")
        starting = pool.submit(stack.enter_context, daemon)
        with slow.accept()[0]:
            health = call(daemon.socket, "/health")
        slow.close()
        starting.result()
    assert health == (503, {"state": "loading"})
