"""Images on every route, with a small random model that sees."""

import base64
import json
import logging
import os
import signal
import threading
from contextlib import closing

import pytest

import edge
from edge.daemon.config import Config, Limits, NamedModel
from edge.daemon.service.service import Service
from edge.formats import images
from edge.protocol.errors import BusyError
from edge.protocol.images import data_url, image_part
from tests.daemon.callers import FOREVER, Caller
from tests.daemon.parts import DEADLINE, quick_service
from tests.daemon.web import serving
from tools.fixtures.pictures import disc, noise, png, saved
from tools.fixtures.temp_daemon import temp_daemon

TEXT = "What is this?"
RED = saved(disc("red"))


def chat(file):
    return [{"role": "user", "content": [image_part(data_url(file)), {"type": "text", "text": TEXT}]}]


def requests(file):
    """Each way to send it: a route, a body, and where the reply has its text."""
    encoded, said = base64.b64encode(file).decode(), {"role": "user", "content": TEXT}
    ollama, few = {"stream": False, "options": {"num_predict": 6}}, {"max_tokens": 6}
    parts = [{"type": "input_image", "image_url": data_url(file)}, {"type": "input_text", "text": TEXT}]
    for body in ({"messages": chat(file)}, {"messages": [said], "images": [encoded]}):
        yield "/v1/chat/completions", body | few, lambda reply: reply["choices"][0]["message"]["content"]
    yield (
        "/v1/responses",
        {"input": [said | {"content": parts}]} | few,
        lambda r: r["output"][0]["content"][0]["text"],
    )
    for body in ({"messages": [said | {"images": [encoded]}]}, {"messages": [said], "images": [encoded]}):
        yield "/api/chat", body | ollama, lambda reply: reply["message"]["content"]
    yield "/api/generate", {"prompt": TEXT, "images": [encoded]} | ollama, lambda reply: reply["response"]


@pytest.fixture(scope="module")
def source(seeing):
    return str(seeing["smolvlm"].folder)


@pytest.fixture(scope="module")
def seer(source):
    with edge.load(source, threads=1) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def site(seer, model):
    with serving(
        {"seer": seer, "blind": model}, model="seer", models={"blind": "blind"}, log_requests=True
    ) as s:
        yield s


def test_every_route_shows_the_model_a_photo_of_more_than_request_bytes(site, seer, caplog):
    caplog.set_level(logging.DEBUG, "edge")
    photo = saved(noise(700, 600))
    expected = seer.generate(chat(photo), max_tokens=6).text
    assert len(photo) > Limits().request_bytes and expected != seer.generate(chat(RED), max_tokens=6).text
    for route, body, text_of in requests(photo):
        assert text_of(site.call(route, body)[1]) == expected
    assert "asked" in caplog.text and max(map(len, caplog.messages)) < 200
    assert "vision" in site.ollama().show(seer.name).capabilities
    assert (
        site.ollama().generate(seer.name, TEXT, images=[photo], options={"num_predict": 6}).response
        == expected
    )


def test_no_route_drops_an_image(site):
    encoded = [base64.b64encode(RED).decode()]
    for route, body, _ in requests(RED):
        response = site.fetch(route, body | {"model": "blind", "stream": True})
        assert response.status == 400 and b"can't see images" in response.data
    assert "vision" not in site.ollama().show("blind").capabilities
    for route, body in {
        "/v1/completions": {"prompt": "a"},
        "/api/generate": {"prompt": "a", "raw": True},
        "/api/v1/generate": {"prompt": "a"},
        "/v1/embeddings": {"input": "a"},
        "/api/embed": {"input": "a"},
    }.items():
        response = site.fetch(route, body | {"images": encoded})
        assert response.status == 400 and b"`images`" in response.data
    assert site.call("/api/generate", {"model": "blind", "images": encoded})[0] == 400


def test_a_bad_image_is_refused_by_name_and_stays_out_of_the_log(site, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "edge")
    (path := tmp_path / "red.png").write_bytes(RED)
    for image, cause in (
        (base64.b64encode(b"secret bytes").decode(), "not a JPEG"),
        (base64.b64encode(RED[:-200]).decode(), "cut off"),
        (str(path), "opens no path"),
        (f"http://127.0.0.1:{site.port}/health", "fetches no URL"),
    ):
        status, reply = site.call("/api/generate", {"prompt": TEXT, "images": [image]})
        assert status == 400 and cause in reply["error"]
    assert "bad_request" in caplog.text and "secret" not in caplog.text
    status, reply = site.call(
        "/api/generate", json.dumps({"prompt": "a" * (1 << 20), "images": ["AA=="]}).encode()
    )
    assert status == 413 and reply["error"].endswith("(limits.request_bytes)")


def test_others_are_answered_while_an_image_is_decoded(seer, monkeypatch):
    began, may_end, decode = threading.Event(), threading.Event(), images.decode
    monkeypatch.setattr(
        images, "decode", lambda *given: (began.set(), may_end.wait(DEADLINE), decode(*given))[2]
    )
    prompt = chat(saved(disc("green")))
    with quick_service(seer, Config(limits=Limits(parallel=3))) as service:
        slow, dropped = Caller(service, prompt, max_tokens=3), Caller(service, prompt, max_tokens=1000)
        assert began.wait(DEADLINE)
        assert len(Caller(service, "Hello", max_tokens=3, ignore_eos=True).reply().tokens) == 3
        service.cancel(dropped.job)
        assert not slow.events
        may_end.set()
        assert slow.reply() == seer.generate(prompt, max_tokens=3)
        assert dropped.reply().finish_reason == "cancelled"


def test_the_queues_images_are_bounded(model):
    config = Config(limits=Limits(parallel=1, image_bytes=len(data_url(RED))))
    with quick_service(model, config) as service:
        Caller(service, **FOREVER, conversation="held").begun()
        for _ in range(4):  # a conversation's turns wait unchecked
            Caller(service, chat(RED), conversation="held")
        with pytest.raises(BusyError, match=r"limits\.image_bytes"):
            Caller(service, chat(RED))


def test_a_reply_survives_a_killed_worker_and_the_budget_counts_the_tower(source, seer):
    options = {"max_tokens": 1500, "ignore_eos": True, "temperature": 1, "seed": 1}
    load = {"threads": 1, "cache_mb": 1}
    models = {"blind": NamedModel(source, {"mmproj": "off"}), "seer": source}
    with closing(Service(Config(models=models, load=load))) as service:
        service.start()
        caller = Caller(service, chat(RED), model="seer", **options)
        caller.job.listener = killing_once(service, caller.job.listener)
        assert caller.reply() == seer.generate(chat(RED), **options)
        assert service.status().counters.worker_restarts == 1

        Caller(service, "a", max_tokens=1).reply()
        blind, seeing = (each.memory for each in service.status().models)
        assert seeing - blind == seer.vision.usual_memory

        service.reload(Config(models=models, load=load, limits=Limits(memory_mb=(2 * blind >> 20) + 1)))
        Caller(service, chat(RED), model="seer", max_tokens=1).reply()
        assert [each.loaded for each in service.status().models] == [False, True]


def killing_once(service, listener):
    worker = [service.status().worker]

    def listen(event):
        if worker:
            os.kill(worker.pop(), signal.SIGKILL)
        listener(event)

    return listen


def test_pillows_warnings_stay_out_of_the_log(seeing):
    """Each has a size in its text, so a camera's damaged frames would each add one."""
    with temp_daemon({"model": str(seeing["smolvlm"].folder)}) as daemon:
        with pytest.raises(edge.RequestError, match="has 10000 x 10000 pixels"):
            edge.Client(daemon.socket).generate(chat(png((10_000, 10_000), 8, 2, [])))
        assert "Warning" not in daemon.log.read_text()
