"""Named models, the memory budget and larger contexts, in a real worker."""

from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from edge.daemon.config import Config, Limits, NamedModel
from edge.daemon.service.catalogue import ServedModel
from edge.daemon.service.service import Service
from edge.errors import ContextError, ModelError, SettingsError
from tests.bench.fixtures import TINY, tiny_model
from tests.daemon.callers import FOREVER, Caller
from tests.daemon.parts import until
from tools.fixtures import random_model

LOAD = {"threads": 1, "context": 256, "cache": False}


@contextmanager
def served(config):
    with closing(Service(config)) as service:
        service.start()
        yield service


def loaded(service):
    return [each.name for each in service.status().models if each.loaded]


def test_models_load_on_demand_and_the_longest_unused_makes_way(model_name, answer):
    models = {
        "a": model_name,
        "b": NamedModel(model_name, {"kv": "f16"}),
        "c": model_name,
        "gone": "/gone.gguf",
    }
    with served(Config(models=models, load=LOAD, limits=Limits(memory_mb=600))) as service:
        assert loaded(service) == ["a"]
        assert 200 << 20 < service.status().default.memory < 290 << 20  # so two fit, and three don't
        endless = Caller(service, **FOREVER).begun()
        other = Caller(service, model="b")
        assert "Paris" in other.reply().text
        assert (other.job.pinned.model, loaded(service)) == ("b", ["a", "b"])
        assert other.job.pinned.fingerprint != endless.job.pinned.fingerprint
        service.cancel(endless.job)
        endless.last()
        assert Caller(service, model="c").reply() == answer
        assert loaded(service) == ["a", "c"]
        maps = Path(f"/proc/{service.status().worker}/maps")
        until(lambda: maps.read_text().count(".edge\n") == 2)
        with pytest.raises(ModelError, match="no such file"):
            Caller(service, model="gone").reply()
        unknown = Caller(service, model="gpt-4o")
        assert (unknown.reply(), unknown.job.pinned.model) == (answer, "a")


def test_a_model_waits_for_memory_and_is_not_overtaken(model_name, answer):
    models = {
        "a": model_name,
        "b": model_name,
        "huge": NamedModel(model_name, {"context": 8192, "kv": "f16"}),
    }
    with served(Config(models=models, load=LOAD, limits=Limits(memory_mb=300, parallel=4))) as service:
        with pytest.raises(SettingsError, match=r"huge needs .* only 300 MiB \(limits.memory_mb\)"):
            Caller(service, model="huge").reply()
        order = []
        endless = Caller(service, **FOREVER).begun()
        waiting = Caller(service, model="b", on_end=order.append)
        until(lambda: service._dispatcher.catalogue.named("b").size)
        later = Caller(service, on_end=order.append)
        heard = len(endless.events)
        until(lambda: len(endless.events) > heard + 3)
        assert not waiting.events and not later.events
        service.cancel(endless.job)
        assert waiting.reply() == later.reply() == answer
        assert order == [waiting, later]


def test_a_request_gets_the_context_that_it_asks_for_within_the_budget(model_name, model):
    prompt, load = list(range(100, 200)), LOAD | {"context": 64}
    with served(Config(model=model_name, load=load, limits=Limits(memory_mb=290))) as service:
        assert Caller(service, prompt, context=128, max_tokens=3).reply() == model.generate(
            prompt, max_tokens=3
        )
        with pytest.raises(ContextError, match="holds 64"):  # as before it grew
            Caller(service, prompt).reply()
        short = Caller(service, prompt[:20], context=24, ignore_eos=True).reply()
        assert (len(short.tokens), short.finish_reason) == (4, "length")
        greedy = Caller(service, prompt[:5], context=1 << 20, max_tokens=1)
        greedy.reply()
        status = service.status().default
        assert 128 < greedy.job.pinned.context == status.settings["context"] < status.trained_context
        assert (status.context, 289 << 20 < status.memory <= 290 << 20) == (64, True)


def test_a_reload_lets_jobs_end_on_their_model_and_survives_a_bad_one(model_name, answer):
    with served(Config(model=model_name, load=LOAD | {"context": 4096})) as service:
        old = Caller(service, **FOREVER).begun()
        with pytest.raises(ModelError, match="no such file"):
            service.reload(Config(model="/gone.gguf"))
        assert Caller(service).reply() == answer
        service.reload(Config(models={"new": model_name}, load=LOAD))
        new = Caller(service)
        assert (new.reply(), new.job.pinned.model, loaded(service)) == (answer, "new", ["new"])
        service.cancel(old.job)
        assert old.reply().finish_reason == "cancelled"
        until(lambda: Path(f"/proc/{service.status().worker}/maps").read_text().count(".edge\n") == 1)


def test_a_reload_takes_a_replaced_file_and_makes_room_for_it(tmp_path, monkeypatch):
    config = Config(model=tiny_model(tmp_path), load=LOAD)
    with served(config) as service:
        before = service.status().default
        service.reload(config)
        assert service.status().default == before
        random_model.write(Path(config.model), replace(TINY, layers=3))
        monkeypatch.setenv("EDGE_MEMORY", f"{3 * before.memory // 2 >> 20}M")  # for one, but not for both
        unloaded_first = []
        monkeypatch.setattr(ServedModel, "set_loaded", watching(service, unloaded_first))
        service.reload(config)
        assert service.status().default.fingerprint != before.fingerprint and unloaded_first == [True]


def watching(service, seen, set_loaded=ServedModel.set_loaded):
    return lambda model, report: (
        seen.append(not service._dispatcher.catalogue.loaded()),
        set_loaded(model, report),
    )
