"""Conversations, forms, tools and progress through a real daemon, with real clients."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Literal

import httpx2
import jsonschema
import openai
import pydantic
import pytest

import edge
from edge.cli.main import main
from edge.generation.conversations.file_names import digest
from edge.generation.conversations.management import perform
from edge.generation.conversations.turn import Turn
from tests.daemon.parts import CHAT, ENDLESS, QUESTION, Daemon, Device, call, finished, send
from tests.text.chat.test_tools import ASKED, LAMP, TOOLS


@pytest.fixture(params=["socket", "mqtt"])
def client(request, daemon, broker):
    return edge.Client(daemon.socket) if request.param == "socket" else edge.Client(mqtt=broker.url)


@pytest.fixture
def name():
    return uuid.uuid4().hex


@pytest.fixture
def official(daemon):
    with httpx2.Client(transport=httpx2.HTTPTransport(uds=str(daemon.socket))) as http:
        yield openai.OpenAI(base_url="http://localhost/v1", api_key="none", http_client=http, max_retries=0)


@pytest.mark.parametrize(
    ("prompt", "options"),
    [
        (ASKED, {"schema": LAMP, "top_logprobs": 2}),
        (ASKED, {"tools": TOOLS, "tool_choice": TOOLS[0], "logprobs": True}),
        ("2 + 2 =", {"regex": " [0-9]é", "top_logprobs": 1}),
    ],
)
def test_a_client_gets_what_the_model_gives(client, model, prompt, options):
    seen = []
    reply = client.generate(prompt, progress=lambda *counts: seen.append(counts), **options)
    assert reply == model.generate(prompt, **options)
    assert seen[-1] == (reply.usage.prompt_tokens,) * 2


def test_a_clients_conversation(client, name):
    chat = client.conversation(name)
    first = chat.generate(QUESTION)
    copy = chat.fork(f"{name}/copy")
    assert "Rome" in chat.generate("And of Italy?").text
    copy.rollback()
    copy.edit(0, "What is the capital of Spain?")
    assert "Madrid" in copy.generate().text
    assert chat.messages[:2] == [*CHAT, first.message]
    chat.delete()
    assert [each for each in client.conversations() if name in each] == [copy.name]
    with pytest.raises(edge.NotFoundError):
        chat.rollback()


def test_a_device_has_its_own_conversations_and_its_turns_keep_their_order(broker, daemon, device):
    for number, text in enumerate((QUESTION, "And of Italy?")):
        device.publish("ask", {"id": number, "conversation": "c", "prompt": text})
    first, second = device.read_json(), device.read_json()
    assert "Paris" in first["text"] and "Rome" in second["text"] and second["dropped_messages"] == 0
    assert json.loads(device.ask({"action": "list"}))["conversations"] == ["c"]
    with Device(broker) as other:
        assert json.loads(other.ask({"action": "list"}))["conversations"] == []
        for theirs, code in (("c", "not_found"), (f"../{device.name}/c", "bad_request")):
            assert json.loads(other.ask({"action": "show", "conversation": theirs}))["error"]["code"] == code

    route = f"/v1/conversations/{device.name}/c"
    assert call(daemon.socket, route)[1]["length"] == 4
    assert f"{device.name}/c" in call(daemon.socket, "/v1/conversations")[1]["conversations"]
    with httpx2.Client(transport=httpx2.HTTPTransport(uds=str(daemon.socket))) as http:
        assert [http.delete(f"http://localhost{route}").status_code for _ in range(2)] == [200, 404]


def test_a_request_that_is_delivered_twice_counts_once(device):
    turn = {"id": 1, "conversation": "c", "prompt": QUESTION}
    rollback = {"id": 2, "conversation": "c", "action": "rollback"}
    assert json.loads(device.ask(rollback))["error"]["code"] == "not_found"
    assert device.ask(turn) == device.ask(turn)
    assert [json.loads(device.ask(rollback))["length"] for _ in range(2)] == [1, 1]


def test_an_action_does_not_overtake_a_turn(daemon, device):
    device.publish("ask", {"id": 1, "conversation": "c", "prompt": "Go on", "ignore_eos": True})
    assert json.loads(device.ask({"conversation": "c", "action": "delete"}))["error"]["code"] == "conflict"
    assert json.loads(device.ask("1", "cancel"))["finish_reason"] == "cancelled"


def test_a_form_in_the_config_is_checked_at_the_start(folder, broker, model_name):
    config = {"mqtt": {"url": broker.url, "clients": {"a": {"schema": {"uniqueItems": True}}}}}
    done = finished(*Daemon(folder, model_name, config=config).command)
    assert done.returncode == 1 and "mqtt.clients.a" in done.stderr and "uniqueItems" in done.stderr


def test_a_limit_the_write_budget_and_a_long_list_of_conversations(folder, broker, model_name, name, capsys):
    for number in range(100):
        Turn(f"{name}/{number}", None, 0, CHAT).save()
    mqtt = {"url": broker.url, "prefix": name, "node": "a"}
    with Daemon(folder, model_name, config={"limits": {"conversation_messages": 4}, "mqtt": mqtt}) as daemon:
        chat = edge.Client(daemon.socket).conversation(name)
        for text in "abc":
            chat.generate(text, max_tokens=1)
        assert [each["content"] for each in chat.messages[::2]] == ["c"]
        with Device(broker, topic=f"{name}/node/a/changes") as peer:
            assert peer.read_json()["added"] == [digest(name)]
        with Device(broker, topic=f"{name}/node/a/status") as peer:
            assert peer.read_json()["write_budget"]["daily"] == 128 << 20
        assert main(["status", "--socket", str(daemon.socket)]) == 0
        assert " left, 128 MiB a day" in capsys.readouterr().out
    for number in range(100):
        perform({"action": "delete", "conversation": f"{name}/{number}"})


def test_a_plain_device_gets_a_memory_or_a_choice_from_the_config(broker, daemon, model):
    with Device(broker, "speaker") as speaker, Device(broker, "chooser") as chooser:
        assert b"Paris" in speaker.ask(QUESTION) and b"Rome" in speaker.ask("And of Italy?")
        assert chooser.ask(QUESTION) == b"Paris"
    assert len(model.conversation("speaker/chat").messages) == 4


def test_progress_over_mqtt(device, name):
    device.publish("ask", {"prompt": name + " word" * 600, "max_tokens": 1, "progress": True})
    *reports, last = device.read_to_end()
    total = last["usage"]["prompt_tokens"]
    assert reports[0]["progress"]["read"] < total and reports[-1]["progress"] == {
        "read": total,
        "total": total,
    }
    assert [message["seq"] for message in (*reports, last)] == list(range(len(reports) + 1))


def test_progress_and_a_conversation_in_the_terminal(daemon, name, capsys, monkeypatch):
    monkeypatch.setattr("edge.cli.terminal.FIRST_PROGRESS", 0)
    flags = ["--socket", str(daemon.socket), "--conversation", name, "--choice", "yes"]
    assert main(["ask", name + " word" * 600, *flags]) == 0
    out, err = capsys.readouterr()
    assert out == "yes\n" and err.count("Reading the prompt: ") >= 2
    assert main(["conversations", name]) == 0
    assert json.loads(capsys.readouterr().out)[1] == {"role": "assistant", "content": "yes"}
    assert main(["conversations", name, "--delete"]) == main(["conversations"]) == 0
    assert name not in capsys.readouterr().out


def test_the_openai_client_parses_a_schema(official):
    class Capital(pydantic.BaseModel):
        city: Literal["Paris", "Rome"]
        sure: bool

    reply = official.chat.completions.parse(model="", messages=CHAT, response_format=Capital, logprobs=True)
    [choice] = reply.choices
    assert choice.message.parsed.city == "Paris"
    assert "".join(each.token for each in choice.logprobs.content) == choice.message.content
    [choice] = official.completions.create(model="", prompt="1, 2, 3,", max_tokens=2, logprobs=2).choices
    assert choice.logprobs.tokens == [" ", "4"] and len(choice.logprobs.top_logprobs[1]) == 2


def test_the_openai_client_calls_a_tool_and_sends_its_result(official):
    request = {"model": "", "tools": TOOLS, "max_tokens": 3000}
    forced = request | {
        "messages": ASKED,
        "tool_choice": {"type": "function", "function": {"name": "set_lamp"}},
    }
    [choice] = official.chat.completions.create(**forced).choices
    [made] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    jsonschema.validate(json.loads(made.function.arguments), LAMP)
    chunks = [chunk.choices[0] for chunk in official.chat.completions.create(**forced, stream=True)]
    [[whole]] = [chunk.delta.tool_calls for chunk in chunks if chunk.delta.tool_calls]
    assert (whole.index, whole.id, whole.function.arguments) == (0, made.id, made.function.arguments)
    messages = [*ASKED, choice.message, {"role": "tool", "tool_call_id": made.id, "content": "done"}]
    request |= {"messages": messages, "tool_choice": "none", "max_tokens": 9}
    assert official.chat.completions.create(**request).choices[0].message.content


def test_replies_share_steps_and_a_restart_keeps_a_long_prompt(folder, model, model_name, answer, name):
    system = {"role": "system", "content": name + " Keep to the house rules." * 60}
    with Daemon(folder, model_name) as daemon:
        client = edge.Client(daemon.socket)
        with closing(send(daemon.socket, "/v1/completions", ENDLESS)), ThreadPoolExecutor() as pool:
            daemon.has_requests(1)
            replies = list(pool.map(lambda _: client.generate(CHAT), range(5)))
            assert call(daemon.socket, "/health")[1]["requests"] == 1
        assert [reply.text for reply in replies] == [answer.text] * 5
        first = client.conversation(name).generate([system, *CHAT], max_tokens=9)
        daemon.process.terminate()
        daemon.process.wait()
    with Daemon(folder, model_name) as daemon:
        second = edge.Client(daemon.socket).conversation(name).generate("And of Italy?", max_tokens=9)
    assert second.usage.cached_tokens >= first.usage.prompt_tokens
    assert second.tokens == model.generate(model.conversation(name).messages[:-1], max_tokens=9).tokens
