import asyncio
import dataclasses
import socket
import threading
from types import MappingProxyType
from typing import Literal

import numpy as np
import pytest

import edge
from tests.daemon.parts import CHAT, Daemon, Mosquitto, short_folder
from tests.protocol.test_asynchronous import all_threads_end

FOREVER = {"max_tokens": None, "ignore_eos": True, "temperature": 2}


@pytest.fixture
def folder():
    with short_folder() as path:
        yield path


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Mosquitto(tmp_path_factory.mktemp("broker")) as running:
        yield running


@pytest.fixture(scope="module")
def daemon(broker, model, model_name):
    flags, config = ("--mqtt", broker.url, "--node", "pi"), {"limits": {"parallel": 1}}
    with short_folder() as path, Daemon(path, model_name, *flags, config=config) as running:
        yield running


@pytest.fixture(params=["socket", "mqtt"])
def where(request, broker, daemon):
    return {"socket": daemon.socket} if request.param == "socket" else {"mqtt": broker.url}


@pytest.mark.parametrize(
    "prompt", [CHAT, "Tea in Japanese is お", [504, 3575, 282]], ids=["chat", "text", "ids"]
)
def test_replies_equal_the_models_own(where, model, prompt):
    options = {"max_tokens": 10, "temperature": 0.7, "seed": 5}
    assert edge.Client(**where).generate(prompt, **options) == model.generate(prompt, **options)


@pytest.mark.parametrize(
    "prompt",
    [np.array([504, 3575]), [np.int32(504)], range(500, 503), [MappingProxyType(CHAT[0])]],
    ids=["array", "scalars", "range", "mapping"],
)
def test_the_types_that_a_model_takes(daemon, model, prompt):
    options = {"max_tokens": np.int64(3), "temperature": np.float32(0.5), "seed": 2**70 + 5}
    assert edge.Client(daemon.socket).generate(prompt, **options) == model.generate(prompt, **options)


@pytest.mark.parametrize(
    "wrong", [{"prompt": b"a"}, {"stop": b"a"}, {"temperature": float("nan")}, {"max_tokens": float("inf")}]
)
def test_what_json_cannot_say_is_refused_not_changed(daemon, wrong):
    with pytest.raises(edge.RequestError, match="can't be written as JSON"):
        edge.Client(daemon.socket).generate(**{"prompt": "a"} | wrong)


def test_the_defaults_are_the_models_own(daemon, model):
    assert edge.Client(daemon.socket).generate("1, 2, 3,") == model.generate("1, 2, 3,")


def test_only_the_last_piece_has_the_ending(where, model):
    *pieces, last = edge.Client(**where).stream(CHAT, stop="Paris")
    expected = model.generate(CHAT, temperature=0, stop="Paris")
    assert "".join(piece.text for piece in [*pieces, last]) == expected.text
    assert {(piece.finish_reason, piece.usage) for piece in pieces} == {(None, None)}
    assert (last.finish_reason, last.usage) == ("stop", expected.usage)


def test_errors_keep_their_class_and_cause(where, model):
    client = edge.Client(**where)
    with pytest.raises(edge.ContextError, match=str(model.context)):
        client.generate([5] * (model.context + 1))
    with pytest.raises(edge.RequestError, match="1048576 bytes") as caught:
        client.generate("a" * 3_000_000)
    assert caught.value.code == "too_large"
    with pytest.raises(edge.RequestError, match="unknown option temprature"):
        client.generate("a", temprature=1)
    with pytest.raises(edge.RequestError, match="JSON"):
        client.generate("\ud800")


def test_a_timeout_and_a_closed_stream_both_cancel(where, daemon):
    endless = edge.Client(**where).stream("a", **FOREVER)
    next(endless)
    with pytest.raises(edge.EdgeError, match=r"sent nothing for 0\.2 s"):
        edge.Client(**where, timeout=0.2).generate("a", **FOREVER)
    with pytest.raises(edge.ContextError):  # without waiting for its turn
        edge.Client(**where).generate([5] * 10_000)
    daemon.has_requests(1)
    endless.close()
    daemon.has_requests(0)


def test_asyncio_gives_the_same_replies(where, model):
    client = edge.Client(**where)

    async def main():
        return await client.agenerate(CHAT), "".join([piece.text async for piece in client.astream(CHAT)])

    expected = model.generate(CHAT)
    assert asyncio.run(main()) == (expected, expected.text)
    with pytest.raises(edge.RequestError, match="unknown option cancel"):
        asyncio.run(client.agenerate(CHAT, cancel=threading.Event()))


def test_cancelling_a_task_cancels_its_request_also_in_the_queue(where, daemon):
    async def main():
        running = edge.Client(**where).astream("a", **FOREVER)
        await anext(running)
        queued = asyncio.create_task(edge.Client(**where).agenerate("a", **FOREVER))
        await asyncio.to_thread(daemon.has_requests, 2)
        queued.cancel()
        await asyncio.to_thread(daemon.has_requests, 1)
        await running.aclose()

    asyncio.run(main())
    daemon.has_requests(0)
    all_threads_end()


def test_types_functions_and_a_continued_message(where, model):
    def light(room: Literal["hall", "attic"]): ...

    city = dataclasses.make_dataclass("City", [("name", Literal["Paris", "Rome"])])
    chat = edge.Client(**where).conversation(f"typed-{next(iter(where))}")
    begun = [*CHAT, {"role": "assistant", "content": '{"name": "R'}]
    assert chat.generate(begun, schema=city, continue_final_message=True).parsed == city("Rome")
    chat.delete()
    options = {"tools": [light], "tool_choice": light}
    assert edge.Client(**where).generate(CHAT, **options) == model.generate(CHAT, **options)


@pytest.mark.parametrize("transport", ["socket", "mqtt"])
def test_a_daemon_that_dies_in_a_reply(transport, broker, folder, model_name):
    with Daemon(folder, model_name, "--mqtt", broker.url, "--prefix", "dying") as dying:
        remote = {"mqtt": broker.url, "prefix": "dying", "patience": 0.2}
        where = {"socket": dying.socket} if transport == "socket" else remote
        pieces = edge.Client(**where).stream("a", **FOREVER)
        next(pieces)
    with pytest.raises(edge.EdgeError, match=r"lost the daemon|before the reply was complete"):
        list(pieces)


def test_a_named_node(broker, daemon):
    assert edge.Client(mqtt=broker.url, node="pi").generate("a", max_tokens=1).finish_reason == "length"
    with pytest.raises(edge.EdgeError, match="no daemon is ready on edge/node/absent/status"):
        edge.Client(mqtt=broker.url, node="absent").generate("a")


def test_nobody_there(folder):
    with pytest.raises(edge.EdgeError, match=r"no daemon answers at .*edge serve"):
        edge.Client(folder / "s").generate("a")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(edge.EdgeError, match="no broker answers"):
            edge.Client(mqtt=f"mqtt://127.0.0.1:{unused.getsockname()[1]}").generate("a")


def test_a_broker_that_wants_a_password(folder, model_name, model):
    with Mosquitto(folder, login=("pi@home", "p@ss:w/rd#%é")) as locked:
        url = locked.url.replace("//", "//pi%40home:p%40ss%3Aw%2Frd%23%25%C3%A9@")
        with Daemon(folder, model_name, config={"mqtt": {"url": url}}) as daemon:
            assert edge.Client(mqtt=url).generate("a", max_tokens=2) == model.generate("a", max_tokens=2)
            assert f"connected to {locked.url} " in daemon.log.read_text()  # without the password
        for wrong in (locked.url, url.replace("p%40ss", "pass")):
            with pytest.raises(edge.EdgeError, match=f"{locked.url} refused the connection: Not authorized"):
                edge.Client(mqtt=wrong).generate("a")


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"socket": "s", "mqtt": "mqtt://a"}, "not both"),
        ({"node": "pi"}, "broker"),
        ({"mqtt": "mqtt://a", "node": "#"}, "node's name"),
        ({"timeout": 0}, "timeout"),
        ({"timeout": None}, "timeout"),
        ({"socket": 5}, "must be a path"),
        ({"mqtt": 1883}, "must be strings"),
        ({"mqtt": "mqtt://a", "node": 1}, "must be strings"),
        ({"mqtt": "mqtt://a", "patience": -1}, "patience"),
        ({"ca_file": "ca.pem"}, "needs a broker"),
        ({"mqtt": "mqtt://a", "ca_file": "ca.pem"}, "needs mqtts://"),
        ({"mqtt": "mqtts://a", "ca_file": "absent.pem"}, "absent.pem.*No such file"),
        ({"mqtt": "mqtts://a", "key_file": "a.key"}, "needs cert_file"),
        ({"mqtt": "mqtt://a", "password_file": "p"}, "needs a user"),
        ({"mqtt": "mqtt://me:pass@a", "password_file": "p"}, "keep one"),
        ({"mqtt": "mqtt://me@a", "password_file": "absent"}, "password from absent: No such file"),
        ({"http": "a:1", "ca_file": "ca.pem"}, "needs https://"),
        ({"http": "https://a", "ca_file": "absent.pem"}, "absent.pem.*No such file"),
        ({"http_key": "k"}, "needs `http`"),
        ({"http": "a:1", "http_key": "k\r\nHost: b"}, "printable ASCII"),
        ({"http": "ftp://a"}, "HOST:PORT"),
        ({"http": "a:1", "socket": "s"}, "not both"),
    ],
)
def test_wrong_settings(keywords, cause):
    with pytest.raises(edge.SettingsError, match=cause):
        edge.Client(**keywords)
