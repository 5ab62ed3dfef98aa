"""Reasoning through a real daemon, broker and clients. Only the engine follows a script."""

import json
import sys

import httpx2
import openai
import pytest

import edge
from tests.daemon.parts import CHAT, EDGE, QUESTION, Daemon, Device, call, finished, short_folder
from tests.scripted import ANSWER, THOUGHT

SCRIPTED = [sys.executable, "-m", "tests.scripted"]
PREFIX = "thinks"
OFF = [{"reasoning_effort": "none"}, {"chat_template_kwargs": {"enable_thinking": False}}]


def scripted_daemon(folder, model_name, *flags, **config):
    daemon = Daemon(folder, model_name, *flags, config=config)
    daemon.command[: len(EDGE)] = SCRIPTED
    return daemon


@pytest.fixture(scope="module")
def thinker(broker, model_name):
    clients = {
        "short": {"max_tokens": 8},
        "tiny": {"max_tokens": 8, "max_bytes": 16},
        "direct": {"max_tokens": 20, "reasoning": False},
    }
    mqtt = {"url": broker.url, "prefix": PREFIX, "node": "pi", "clients": clients}
    load = {"engine": "native", "tokenizer": "world"}
    with short_folder() as path, scripted_daemon(path, model_name, mqtt=mqtt, load=load) as running:
        yield running


@pytest.fixture
def sdk(thinker):
    http = httpx2.Client(transport=httpx2.HTTPTransport(uds=str(thinker.socket)))
    with openai.OpenAI(base_url="http://localhost/v1", api_key="none", http_client=http) as client:
        yield client


def test_the_config_passes_engine_and_tokenizer_on(thinker):
    keywords = json.loads(thinker.log.read_text().partition("loaded with")[2].splitlines()[0])
    assert keywords == {"engine": "native", "tokenizer": "world", "threads": 1}


def test_openai_messages_and_deltas(sdk):
    whole = sdk.chat.completions.create(model="any", messages=CHAT)
    message = whole.choices[0].message
    assert (message.reasoning_content, message.content, whole.engine) == (THOUGHT, ANSWER, "scripted")
    chunks = list(sdk.chat.completions.create(model="any", messages=CHAT, stream=True))
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == THOUGHT
    assert "".join(delta.content for delta in deltas) == ANSWER
    assert {chunk.engine for chunk in chunks} == {"scripted"}
    for fields in OFF:
        message = (
            sdk.chat.completions.create(model="any", messages=CHAT, extra_body=fields).choices[0].message
        )
        assert message.to_dict() == {"role": "assistant", "content": ANSWER}


def test_reasoning_goes_back_in(sdk):
    earlier = {"role": "assistant", "content": None, "reasoning_content": THOUGHT}
    reply = sdk.chat.completions.create(
        model="any", messages=[{"role": "user", "content": "Recall"}, earlier]
    )
    assert reply.choices[0].message.content == "True"


def test_the_model_and_the_status_name_the_engine(sdk, thinker, broker):
    assert sdk.models.retrieve("tests/scripted").engine == "scripted"
    assert call(thinker.socket, "/v1/models/tests/scripted") == (200, sdk.models.list().data[0].to_dict())
    with pytest.raises(openai.NotFoundError, match="this daemon serves tests/scripted"):
        sdk.models.retrieve("gpt-4o")
    assert call(thinker.socket, "/health")[1]["engine"] == "scripted"
    with Device(broker, topic=f"{PREFIX}/node/pi/status") as watcher:
        assert watcher.read_json()["engine"] == "scripted"


def test_mqtt_json(thinker, broker):
    with Device(broker, prefix=PREFIX) as device:
        reply = json.loads(device.ask({"prompt": QUESTION}))
        assert (reply["reasoning"], reply["text"], reply["engine"]) == (THOUGHT, ANSWER, "scripted")
        for fields in OFF:
            reply = json.loads(device.ask({"prompt": QUESTION} | fields))
            assert reply["text"] == ANSWER and "reasoning" not in reply


@pytest.mark.parametrize(
    ("client", "reply"),
    [
        ("any", ANSWER),
        ("direct", ANSWER),
        ("short", "error: no answer: the model met the token limit while reasoning"),
        ("tiny", "error: no answer"),
    ],
)
def test_a_plain_device_gets_the_answer_alone(thinker, broker, client, reply):
    with Device(broker, client, PREFIX) as device:
        assert device.ask(QUESTION).decode() == reply


def test_the_client(thinker, broker):
    for client in (edge.Client(thinker.socket), edge.Client(mqtt=broker.url, prefix=PREFIX)):
        for reasoning, thought in ((None, THOUGHT), (False, "")):
            reply = client.generate(CHAT, reasoning=reasoning)
            assert (reply.reasoning, reply.text, reply.engine) == (thought, ANSWER, "scripted")


def test_the_daemons_default_yields_to_a_request(folder, model_name):
    with scripted_daemon(folder, model_name, "--no-reasoning", reasoning=True) as daemon:
        client = edge.Client(daemon.socket)
        assert client.generate(CHAT).reasoning == ""
        assert client.generate(CHAT, reasoning=True).reasoning == THOUGHT


@pytest.mark.parametrize("command", ["run", "ask"])
def test_the_commands_show_reasoning_on_stderr(thinker, model_name, command):
    line = {
        "run": [*SCRIPTED, "run", model_name, "--prompt", QUESTION],
        "ask": [*EDGE, "ask", QUESTION, "--socket", thinker.socket],
    }[command]
    shown, direct = finished(*line), finished(*line, "--no-reasoning")
    assert shown.stdout == direct.stdout == ANSWER + "\n"
    assert f"[reasoning]\n{THOUGHT}\n[answer]\n" in shown.stderr
    assert "[reasoning]" not in direct.stderr
    assert direct.stderr.endswith(", scripted engine]\n")
