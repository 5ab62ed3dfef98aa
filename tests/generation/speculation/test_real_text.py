"""Speculation on real weights. Costs stay at their first guesses, so that no timing decides a count."""

import json
import shutil

import pytest

import edge
from edge.bench.prompts import PROSE
from edge.bench.report import render_text
from edge.bench.stats import Stats
from edge.bench.text import TextResult, as_prompt, measure_text
from edge.cli.main import main
from edge.config.schema import check
from edge.errors import ModelError, SettingsError
from edge.generation.speculation.draft_network import DraftNetwork
from edge.generation.speculation.planner import Draft
from edge.generation.stream import Stream
from edge.store import library
from edge.store.locate import locate_for
from edge.store.packed_cache import sketch_path
from edge.store.verdict import Verdict
from edge.util.paths import cache_dir

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct:Q4_0"


@pytest.fixture(autouse=True)
def fresh_start(fixed_costs):
    shutil.rmtree(cache_dir() / "prefixes", ignore_errors=True)


@pytest.fixture(scope="module")
def plain(model_name):
    with edge.load(model_name, speculate=False, cache=False) as model:
        yield model


def prose(plain, model, count=2, **options):
    prompts = [as_prompt(plain, question) for question in PROSE[:count]]
    return measure_text(plain, model, prompts, max_tokens=60, **options)  # which compares the replies


def accepted(model, question=PROSE[0]):
    usage = model.generate(as_prompt(model, question), max_tokens=40).usage
    return usage.accepted_tokens / usage.completion_tokens


def test_copying_accepts_most_tokens(model_name):
    text = "The boiler in the cellar is serviced each March by the firm that installed it, at a fixed price."
    with edge.load(model_name, cache=False) as model:
        reply = model.generate("\n".join([text] * 3) + "\n", max_tokens=40)
    assert reply.text.startswith(text) and reply.usage.drafted_tokens >= reply.usage.accepted_tokens > 30


@pytest.mark.parametrize("options", [{}, {"temperature": 0.7, "seed": 1, "top_logprobs": 2}], ids=str)
def test_the_sketch_saves_bytes_without_any_draft(plain, model_name, options):
    with edge.load(model_name, cache=False) as model:
        model._scheduler.speculator._planner.draft = lambda *_: Draft([], [])
        result = prose(plain, model, **options)
    assert not result.drafted_tokens and result.bytes_per_token < 0.96 * result.plain_bytes_per_token


def test_a_stream_waits_only_a_few_steps_for_its_tokens(model_name):
    with edge.load(model_name) as model:
        stream, given = model.stream(as_prompt(model, PROSE[0]), max_tokens=80), ""
        for _ in range(50):
            Stream.step([stream])
            given += "x" if list(stream.ready()) else "."
    assert ".." in given and "." * 5 not in given.rstrip(".")


def test_a_reply_that_nothing_can_guess_goes_on_in_plain_steps(plain, model_name, monkeypatch):
    options, planned = {"temperature": 5, "seed": 1, "max_tokens": 100, "ignore_eos": True}, []
    with edge.load(model_name) as model:
        speculator = model._scheduler.speculator
        step = speculator.step
        monkeypatch.setattr(speculator, "step", lambda *given: planned.append(1) or step(*given))
        assert model.generate("Once", **options) == plain.generate("Once", **options)
    assert 16 <= len(planned) < 50


def test_a_grammar_reads_only_its_own_rows_of_the_head(plain, model_name):
    options = {"regex": "[0-9]{20}", "top_logprobs": 3}
    with edge.load(model_name, cache=False, decode={"batch": 1}) as model:
        result = prose(plain, model, 1, temperature=2, seed=1, **options)
    assert result.plain_bytes_per_token - result.bytes_per_token > 0.99 * plain.engine.head_bytes


@pytest.mark.parametrize("options", [{}, {"temperature": 0.7, "seed": 1, "repeat_penalty": 1.2}], ids=str)
def test_a_draft_model_is_mostly_right(plain, model_name, monkeypatch, options):
    cost = DraftNetwork.cost
    monkeypatch.setattr(DraftNetwork, "cost", lambda *given: cost(*given) / 10)  # as if it were far smaller
    with edge.load(model_name, draft=SMALL, cache=False) as model:
        assert model.settings["draft"] == SMALL and model.fingerprint == plain.fingerprint
        result = prose(plain, model, **options)
    assert result.accepted_tokens > 0.5 * result.tokens


def test_a_draft_model_that_costs_more_than_it_earns_is_not_run(model_name):
    with edge.load(model_name, draft=model_name) as model:
        accepted(model)
        assert model._scheduler.speculator.draft_bytes_read == 0


def test_a_stall_of_a_draft_model_is_forgotten(model_name, monkeypatch):
    monkeypatch.undo()
    with edge.load(model_name, draft=SMALL) as model:
        network, phase = model._scheduler.speculator._network, model._scheduler.decode
        network.begin_step(phase, 1.0, True)
        usual = network.cost(1)
        network.record(1, 50.0)
        assert network.cost(1) == usual < 1
        for _ in range(7):
            network.record(1, 50.0)
        assert network.cost(1) == 50
        for _ in range(400):
            network.begin_step(phase, 1.0, True)
        assert network.cost(1) == usual


def test_threads_that_were_given_for_decode_are_obeyed(model_name, monkeypatch):
    with edge.load(model_name, prefill={"threads": 3}, decode={"threads": 1}) as model:
        stream, seen, step = model.stream("one two three " * 20, max_tokens=30), set(), model.engine.step
        next(stream)
        monkeypatch.setattr(model.engine, "step", lambda runs, at: seen.add(at.threads) or step(runs, at))
        assert list(stream)[-1].usage.accepted_tokens > 10 and seen == {1}


def test_edge_bench_times_real_text(model_name, capsys):
    assert main(["bench", model_name, "--text", "--decode", "6", "--draft", SMALL, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["replies"], result["tokens"]) == (7, 35) and result["plain_bytes_per_token"] > 140e6
    assert "MB read for each token" in render_text(TextResult(**result | {"longest_pause": Stats(1, 1, 1)}))
    assert main(["bench", model_name, "--draft", SMALL]) == 1 and "needs --text" in capsys.readouterr().err


def test_a_draft_must_exist_share_the_vocabulary_and_fit(model_name, small_folder, monkeypatch):
    with pytest.raises(ModelError, match=r"draft: .* can't draft for SmolLM2-135M-Instruct, since about 99%"):
        edge.load(model_name, draft=small_folder)
    with pytest.raises(ModelError, match=r"draft: \./absent: no such file"):
        edge.load(model_name, draft="./absent")
    with edge.load(model_name, draft="./absent", speculate=False) as model:
        assert "draft" not in model.settings
    alone = Verdict(locate_for(model_name, check({})), check({})).total
    monkeypatch.setenv("EDGE_MEMORY", f"{(alone >> 20) + 32}M")
    edge.load(model_name, draft=False).close()
    with pytest.raises(SettingsError, match=r"with the draft .* It would fit with draft off"):
        edge.load(model_name, draft=SMALL)


def test_replies_are_remembered_across_a_restart_unless_the_cache_says_no(model_name):
    for settings, in_memory, on_disk in (({"cache": False}, 0, 0), ({"disk_cache_mb": 0}, 1, 0), ({}, 1, 1)):
        with edge.load(model_name, **settings) as model:
            assert accepted(model) < 0.4 and (accepted(model) > 0.7) == in_memory
        assert len(list(cache_dir().glob("prefixes/*.replies"))) == on_disk
    with edge.load(model_name) as model:
        assert accepted(model) > 0.7


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:50] + bytes(9) + data[59:]])
def test_a_damaged_memory_starts_empty(model_name, caplog, damage):
    with edge.load(model_name) as model:
        accepted(model)
    [file] = cache_dir().glob("prefixes/*.replies")
    file.write_bytes(damage(file.read_bytes()))
    with edge.load(model_name) as model:
        assert accepted(model) < 0.4 and "memory of replies is damaged" in caplog.text


def test_a_sketch_is_listed_with_its_model_and_damage_to_it_changes_no_reply(plain, model_name):
    edge.load(model_name).close()
    sound = (file := sketch_path(plain.packed.path)).read_bytes()
    assert (plain.packed.path, file) in [item.files for item in library.items()]
    for damaged, remade in ((sound[:64] + sound[64:][::-1], False), (sound[:-1], True)):
        file.unlink()  # other tests' models have it mapped
        file.write_bytes(damaged)
        with edge.load(model_name) as model:
            prose(plain, model, 1)
        assert (file.read_bytes() == sound) == remade
