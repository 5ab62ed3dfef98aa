"""The real model in a real worker, which really crashes and hangs."""

import os
import signal
import uuid
from contextlib import closing, contextmanager
from functools import partial

import pytest

from edge.daemon.config import Config, Limits
from edge.daemon.service import process, supervisor
from edge.daemon.service.service import Service
from edge.errors import ModelError
from edge.protocol.errors import CrashError, UnavailableError
from tests.daemon import faulty
from tests.daemon.callers import FOREVER, Caller
from tests.daemon.parts import CHAT, until

STORY = {"prompt": "Once upon a time", "max_tokens": 40, "ignore_eos": True}
LAMP = {"type": "object", "properties": {"room": {"enum": ["hall", "attic"]}, "on": {"type": "boolean"}}}
LAMP |= {"required": ["room", "on"], "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "set_lamp", "parameters": LAMP}}]


@pytest.fixture(autouse=True)
def faults(tmp_path, monkeypatch):
    (tmp_path / "faults").touch()
    monkeypatch.setenv("EDGE_FAULTS", str(tmp_path / "faults"))
    monkeypatch.setattr(supervisor, "LONGEST_PAUSE", 0.1)
    return tmp_path / "faults"


@contextmanager
def served(source, load=None, models=None, **limits):
    load = {"threads": 1} | (load or {})
    config = Config(model=source, load=load, models=models or {}, limits=Limits(**limits))
    with closing(Service(config, partial(process.spawn, program=faulty.PROGRAM))) as service:
        service.start()
        yield service


def restarts(service):
    return service.status().counters.worker_restarts


def test_replies_of_every_kind_go_on_through_crashes(model, model_name, faults):
    name = uuid.uuid4().hex
    asked = [
        STORY | {"temperature": 1.5, "repeat_penalty": 1.3, "top_logprobs": 2},
        {"prompt": CHAT, "schema": LAMP, "temperature": 1, "max_tokens": 40},
        {"prompt": CHAT, "tools": TOOLS, "tool_choice": "required", "parallel_tool_calls": False},
        {"prompt": [{"role": "user", "content": "Tell a story."}], "max_tokens": 30, "temperature": 1},
    ]
    faults.write_text("9 9 9")
    with served(model_name, {"draft": f"{model_name}:Q4_0"}, parallel=4) as service:
        callers = [Caller(service, **each) for each in asked[:3]]
        callers.append(Caller(service, conversation=name, **asked[3]))
        for caller, options in zip(callers, asked, strict=True):
            reply, pinned = caller.reply(), caller.job.pinned
            assert reply == model.generate(
                **{"max_tokens": None} | options, seed=pinned.seed, date=pinned.date
            )
        assert restarts(service) == 3
    assert callers[2].reply().tool_calls
    assert model.conversation(name).messages == [*asked[3]["prompt"], callers[3].reply().message]


def test_a_request_that_always_crashes_fails_alone(model, model_name):
    with served(model_name, parallel=4) as service:
        before = Caller(service, **STORY).begun()
        poison, after = Caller(service, [5, faulty.CRASHES]), Caller(service, **STORY)
        with pytest.raises(CrashError, match=r"3 times in a row.*Segmentation fault"):
            poison.reply()
        assert before.reply() == after.reply() == model.generate(**STORY)
        assert restarts(service) == 3


def test_a_hang_is_noticed_whether_it_sleeps_or_spins(model, model_name, monkeypatch, caplog):
    with served(model_name) as service:
        story = Caller(service, **STORY).begun()
        monkeypatch.setattr(supervisor, "IDLE_HANG", 1)
        os.kill(service.status().worker, signal.SIGSTOP)
        assert story.reply() == model.generate(**STORY)
        assert "using no CPU for 1 s" in caplog.text

        service.reload(Config(model=model_name, load={"threads": 1}, limits=Limits(hang_seconds=1.5)))
        spinning = Caller(service, [5, faulty.SPINS])
        until(lambda: "no progress for 1.5 s (limits.hang_seconds)" in caplog.text)
        service.cancel(spinning.job)
        assert spinning.last().finish_reason == "cancelled"


def test_a_gpu_that_keeps_crashing_is_left_out_until_a_reload(model, model_name):
    with served(model_name, {"gpu": "vulkan"}) as service:
        assert service.status().default.settings["gpu"] == "vulkan"
        assert Caller(service, **STORY).reply() == model.generate(**STORY)
        status = service.status()
        assert (status.gpu_disabled, status.default.settings["gpu"], restarts(service)) == (True, "off", 2)
        service.reload(Config(model=model_name, load={"threads": 1, "gpu": "vulkan"}))
        assert service.status().default.settings["gpu"] == "vulkan"


def test_a_model_that_crashes_its_load_fails_only_its_own_requests(model_name, answer):
    with served(model_name, {"gpu": "off"}, {"bad": faulty.CRASHES_AT_LOAD}) as service:
        with pytest.raises(ModelError, match="while loading bad 3 times"):
            Caller(service, model="bad").reply()
        assert Caller(service).reply() == answer


def test_a_model_that_is_gone_at_a_restart(model_folder, answer, tmp_path, monkeypatch):
    """Clients are told, the watchdog goes hungry, and all is well once it is back."""
    monkeypatch.setattr("edge.daemon.service.dispatcher.RETRY", 0.2)
    link = tmp_path / "model"
    link.symlink_to(model_folder)
    with served(str(link)) as service:
        running = Caller(service, **FOREVER).begun()
        link.unlink()
        os.kill(service.status().worker, signal.SIGKILL)
        assert isinstance(running.last(), ModelError)
        with pytest.raises(UnavailableError, match=r"can't load its model.*no such file"):
            Caller(service)
        assert service.is_alive()
        with monkeypatch.context() as patch:
            patch.setattr(service._dispatcher, "config", Config(limits=Limits(hang_seconds=0.5)))
            until(lambda: not service.is_alive())
        link.symlink_to(model_folder)
        until(lambda: service.status().state == "ready")
        assert Caller(service).reply() == answer
        assert service.is_alive()
