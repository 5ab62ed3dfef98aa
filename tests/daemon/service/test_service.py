"""The service on the real model, with no transport, and a thread for its worker."""

import json
import logging
import threading

import pytest

from edge.daemon.config import Config, Limits
from edge.daemon.logs import Formatter
from edge.daemon.mqtt.parsing import parse_request
from edge.daemon.requests import Job, Request
from edge.daemon.service.rate_limit import MAX_CLIENTS, RateLimiter
from edge.errors import ContextError, RequestError
from edge.protocol.errors import BusyError, InternalError, RateLimitError, UnavailableError, WrongModelError
from tests.daemon.callers import FOREVER, Caller
from tests.daemon.parts import CHAT, DEADLINE, quick_service, until


@pytest.fixture
def service(model):
    with quick_service(model, Config(limits=Limits(queue=1, parallel=1))) as running:
        yield running


def test_a_full_queue_refuses_and_cancelling_makes_room(service, answer):
    rooms = []
    service.watch(lambda: rooms.append(service.status().room))
    running, waiting = Caller(service, **FOREVER).begun(), Caller(service)
    with pytest.raises(BusyError, match="queue is 1"):
        Caller(service)
    until(lambda: False in rooms)
    service.cancel(waiting.job)
    assert waiting.last().finish_reason == "cancelled"
    until(lambda: rooms[-1])
    later = Caller(service)
    service.cancel(running.job)
    assert (running.reply().finish_reason, later.reply()) == ("cancelled", answer)
    counters = service.status().counters
    assert counters.requests == {"busy": 1, "cancelled": 2, "stop": 1}
    assert counters.completion_tokens == len(running.reply().tokens) + len(answer.tokens)
    assert service.status().decode_speed > 0


def test_a_wrong_request_is_refused_while_the_engine_is_busy(service, model):
    Caller(service, **FOREVER).begun()
    with pytest.raises(ContextError, match=f"has {model.context + 1} tokens.* holds {model.context}"):
        Caller(service, prompt=[5] * (model.context + 1)).reply()
    with pytest.raises(RequestError, match="temperature"):
        Caller(service, temperature=-1).reply()
    with pytest.raises(WrongModelError, match=model.fingerprint):
        Caller(service, fingerprint="0").reply()
    assert (service.status().running, service.status().waiting) == (1, 0)


def test_faults_end_only_their_own_job_and_log_no_prompt(service, answer, model, monkeypatch, caplog):
    with monkeypatch.context() as patch, pytest.raises(InternalError, match="KeyError"):
        patch.setattr(model, "stream_unsaved", lambda prompt, *_: {}[prompt[0]["content"]])
        Caller(service).reply()
    [record] = [each for each in caplog.records if each.levelno == logging.ERROR]
    lines = Formatter(journal=True).format(record)
    assert "KeyError" in lines and "France" not in lines
    assert all(line.startswith("<3>") for line in lines.splitlines())
    service.submit(Job(Request(CHAT, {"max_tokens": None, "ignore_eos": True}), lambda event: 1 / 0))
    assert Caller(service).reply() == answer


def test_draining_and_closing(service):
    running, waiting = Caller(service, **FOREVER), Caller(service)
    service.drain()
    assert service.status().state == "draining"
    with pytest.raises(UnavailableError, match="stopping"):
        Caller(service)
    heard = len(running.events)
    until(lambda: len(running.events) > heard)
    service.close()
    assert isinstance(running.last(), UnavailableError)
    assert isinstance(waiting.last(), UnavailableError)


def test_what_is_pinned_makes_the_same_reply_elsewhere(service, model):
    first = Caller(service, "Once upon a time", temperature=1.5, max_tokens=12)
    whole, pinned = first.reply(), first.job.pinned
    assert (pinned.model, pinned.fingerprint) == (model.name, model.fingerprint)
    again = {"temperature": 1.5, "max_tokens": 12, "seed": pinned.seed, "date": pinned.date}
    assert model.generate("Once upon a time", **again) == whole
    assert (
        Caller(service, "Once upon a time", sent=whole.tokens[:1], **again).reply().tokens == whole.tokens[1:]
    )


def test_clients_take_turns_and_a_hog_gives_up_its_last_place(model):
    with quick_service(model, Config(limits=Limits(queue=6, parallel=1))) as service:
        order = []

        def ask(client):
            return Caller(service, "a", client, lambda each: order.append(each.job.client), max_tokens=1)

        first = Caller(service, client="hog", **FOREVER)
        hogs = [ask("hog") for _ in range(6)]
        others = [ask("b"), ask("b"), ask("c")]
        with pytest.raises(BusyError):
            ask("hog")
        assert all(isinstance(each.last(), BusyError) for each in hogs[3:])
        order.clear()
        service.cancel(first.job)
        assert all(each.reply().finish_reason == "length" for each in hogs[:3] + others)
        assert order == ["b", "c", "hog", "b", "hog", "hog"]


def test_the_rate_limit_is_for_each_client(model):
    with quick_service(model, Config(limits=Limits(rate=0.001, burst=2))) as service:
        for client in "aab":
            Caller(service, "a", client, max_tokens=1)
        with pytest.raises(RateLimitError, match=r"limits\.rate"):
            Caller(service, "a", "a")
        service.perform({"action": "list"}, "b")
        with pytest.raises(RateLimitError):
            service.perform({"action": "list"}, "b")


def test_a_bucket_refills_and_their_number_is_bounded():
    rates = RateLimiter()
    for now in (0, 0, 0.5, 1, 100, 100):
        rates.take("a", 2, 2, now)
    with pytest.raises(RateLimitError, match="in 1 s"):
        rates.take("a", 2, 2, 100.4)
    for client in range(2 * MAX_CLIENTS):
        rates.take(str(client), 2, 2, 101)
    assert len(rates._buckets) == MAX_CLIENTS


def test_a_model_that_is_loading_holds_up_only_its_own_jobs(model, answer):
    class Slow(dict):
        def __missing__(self, source):
            assert source == "quick" or loaded.wait(DEADLINE)
            return model

    loaded, order = threading.Event(), []
    config = Config(model="quick", models={"other": "slow"}, limits=Limits(parallel=1))
    with quick_service(Slow(), config) as service:
        waiting = [Caller(service, model="other", on_end=order.append) for _ in range(3)]
        assert [Caller(service).reply() for _ in range(2)] == [answer] * 2
        loaded.set()
        assert [each.reply() for each in waiting] == [answer] * 3 and order == waiting


def test_a_boards_default_for_reasoning_is_pinned(model):
    with quick_service(model, Config(reasoning=False)) as service:
        first = Caller(service, max_tokens=1)
        first.reply()
    resume = first.job.pinned._asdict() | {"tokens": []}
    assert (
        parse_request(json.dumps({"messages": CHAT, "resume": resume}).encode()).options["reasoning"] is False
    )
