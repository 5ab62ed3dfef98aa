"""The service on the real model, with no transport. A listener that waits holds the engine still."""

import queue
import threading

import pytest

from edge.daemon.config import Config, Limits
from edge.daemon.errors import BusyError, InternalError, UnavailableError
from edge.daemon.requests import Job, Request
from edge.errors import ContextError, EdgeError, RequestError
from tests.daemon.parts import CHAT, DEADLINE, quick_service


class Caller:
    def __init__(self, service, held=False, prompt=CHAT, **options):
        self.heard = threading.Event()
        self.resume = threading.Event()
        self.text = ""
        self._held = held
        self._last = queue.SimpleQueue()
        self.job = Job(Request(prompt, {"temperature": 0, "max_tokens": None} | options), self._listen)
        service.submit(self.job)
        assert not held or self.heard.wait(DEADLINE)

    def _listen(self, event):
        self.heard.set()
        if self._held:
            self.resume.wait(DEADLINE)
        if not isinstance(event, EdgeError):
            self.text += event.text
        if isinstance(event, EdgeError) or event.finish_reason:
            self._last.put(event)

    def last(self):
        self.resume.set()
        return self._last.get(timeout=DEADLINE)


@pytest.fixture
def service(model):
    with quick_service(model, Config(limits=Limits(queue=1, parallel=1))) as running:
        yield running


def test_a_full_queue_refuses_and_cancelling_makes_room(service, answer):
    running, waiting = Caller(service, held=True), Caller(service)
    with pytest.raises(BusyError, match="queue is 1"):
        Caller(service)
    service.cancel(waiting.job)
    assert waiting.last().finish_reason == "cancelled"  # while the engine is still held
    later = Caller(service)
    assert (running.last().finish_reason, later.last().finish_reason) == ("stop", "stop")
    assert running.text == later.text == answer.text


def test_cancelling_the_running_job(service, answer):
    running = Caller(service, held=True)
    service.cancel(running.job)
    last = running.last()
    assert last.finish_reason == "cancelled"
    assert last.usage.completion_tokens < answer.usage.completion_tokens


def test_a_wrong_request_is_refused_while_the_engine_is_busy(service, model):
    running = Caller(service, held=True)
    with pytest.raises(ContextError, match=f"has {model.context + 1} tokens.* holds {model.context}"):
        Caller(service, prompt=[5] * (model.context + 1))
    with pytest.raises(RequestError, match="temperature"):
        Caller(service, temperature=-1)
    assert service.status().running == 1
    assert running.last().finish_reason == "stop"


def test_faults_end_only_their_own_job(service, answer, model, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InternalError, match="ZeroDivisionError"):
        patch.setattr(model, "stream", lambda prompt, **options: 1 / 0)
        Caller(service)
    service.submit(Job(Request(CHAT, {"max_tokens": None, "ignore_eos": True}), lambda event: 1 / 0))
    after = Caller(service)
    assert (after.last().finish_reason, after.text) == ("stop", answer.text)


def test_closing_tells_every_job(service):
    running, waiting = Caller(service, ignore_eos=True), Caller(service)
    service.close()
    assert isinstance(running.last(), UnavailableError)
    assert isinstance(waiting.last(), UnavailableError)
    with pytest.raises(UnavailableError, match="stopping"):
        Caller(service)
