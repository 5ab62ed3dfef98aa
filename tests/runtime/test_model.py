"""The Python interface, on the real model."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import edge

ROOT = Path(__file__).parents[2]
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
STORY = "Once upon a time"


@pytest.fixture
def small(model_name):
    with edge.load(model_name, context=64) as model:
        yield model


@pytest.fixture(scope="module")
def story(model):
    return model.generate(STORY, max_tokens=16)


def test_greedy_replies_equal_those_of_transformers(model_folder):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    torch.set_num_threads(1)  # its threads spin, and crawl on a busy machine
    tokenizer = AutoTokenizer.from_pretrained(model_folder)
    reference = AutoModelForCausalLM.from_pretrained(model_folder, dtype=torch.float32)
    chat = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True, return_dict=False)
    with edge.load(model_folder, quant="F32", kv="f16", context=128) as model:
        for prompt, tokens in ((QUESTION, chat), (STORY, tokenizer.encode(STORY))):
            output = reference.generate(torch.tensor([tokens]), max_new_tokens=20, do_sample=False)
            reply = model.generate(prompt, max_tokens=20)
            assert reply.text == tokenizer.decode(output[0, len(tokens) :], skip_special_tokens=True)
            assert reply.usage == edge.Usage(len(tokens), 0, len(reply.tokens))


def test_a_chat_ends_by_itself_unless_told_not_to(model):
    reply = model.generate(QUESTION)
    assert "Paris" in reply.text
    assert (reply.finish_reason, model.detokenize(reply.tokens)) == ("stop", reply.text)
    longer = model.generate(QUESTION, max_tokens=len(reply.tokens) + 3, ignore_eos=True)
    assert (longer.tokens[:-2], longer.finish_reason) == ([*reply.tokens, 2], "length")
    assert "<|" not in longer.text


def test_greedy_tokens_are_the_best_logits(model, story):
    prompt = model.tokenize(STORY)
    logits = model.logits(prompt + story.tokens)
    assert (logits.shape, logits.dtype) == ((len(prompt) + 16, 49152), np.float32)
    assert logits.argmax(axis=1)[len(prompt) - 1 : -1].tolist() == story.tokens
    assert model.generate(prompt, max_tokens=16) == story


def test_tokenize_and_detokenize(model):
    text = "<|im_start|>café 🦙"
    assert model.tokenize(text, special=True)[0] == 1
    assert 1 not in model.tokenize(text)
    assert (
        model.detokenize(model.tokenize(text)) == model.detokenize(model.tokenize(text, special=True)) == text
    )


def test_a_seed_repeats_and_none_does_not(model):
    def tokens(seed):
        return model.generate(STORY, max_tokens=10, temperature=2, seed=seed, ignore_eos=True).tokens

    assert tokens(-7) == tokens(-7) != tokens(2**70)
    assert tokens(None) != tokens(None)


@pytest.mark.parametrize("option", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}])
def test_each_filter_reaches_the_sampler(model, story, option):
    assert model.generate(STORY, max_tokens=6, temperature=5, seed=1, **option).tokens == story.tokens[:6]


@pytest.mark.parametrize("penalty", ["repeat_penalty", "presence_penalty", "frequency_penalty"])
def test_each_penalty_breaks_a_loop(model, penalty):
    prompt = "red green " * 8 + "red"
    assert model.generate(prompt, max_tokens=4).text == " green red green red"
    penalised = model.generate(prompt, max_tokens=4, ignore_eos=True, **{penalty: 50})
    assert penalised.text.startswith(" green red")
    assert len(set(penalised.tokens)) == 4


def test_a_stop_string_and_a_near_miss(model, story):
    stop = story.text[20:27]
    reply = model.generate(STORY, max_tokens=16, stop=["never said", stop])
    assert (reply.text, reply.finish_reason) == (story.text.partition(stop)[0], "stop")
    pieces = model.stream(STORY, max_tokens=16, stop=[stop + "§", story.text[-4:] + "§"])
    assert "".join(piece.text for piece in pieces) == story.text


@pytest.mark.parametrize("seed", range(4))
def test_streamed_pieces_join_into_the_reply(model, seed):
    prompt = "你好，世界！🙂🙃🦙 " * 2
    options = {"max_tokens": 12, "temperature": 1.2, "seed": seed, "stop": "世界"}
    reply, pieces = model.generate(prompt, **options), list(model.stream(prompt, **options))
    assert "".join(piece.text for piece in pieces) == reply.text
    assert [token for piece in pieces for token in piece.tokens] == reply.tokens
    assert (pieces[-1].finish_reason, pieces[-1].usage) == (reply.finish_reason, reply.usage)


def test_a_batch_equals_solitary_runs(model):
    prompts = [QUESTION, STORY, [504, 2644], STORY]
    options = {"max_tokens": 8, "temperature": 0.9, "seed": 3, "repeat_penalty": 1.2}
    assert model.generate_many(prompts, **options) == [model.generate(p, **options) for p in prompts]
    assert model.generate_many([]) == []


def test_more_prompts_than_the_engine_has_room_for(small):
    count = small.engine.room() + 2
    assert small.generate_many([STORY] * count, max_tokens=2) == [small.generate(STORY, max_tokens=2)] * count


def test_threads_and_interleaved_streams(model, story):
    pairs = list(zip(model.stream(STORY, max_tokens=16), model.stream(STORY, max_tokens=16), strict=True))
    assert all(left == right for left, right in pairs)
    assert "".join(left.text for left, _ in pairs) == story.text
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: model.generate(STORY, max_tokens=16), range(3))) == [story] * 3


def test_cancelling_and_closing_a_stream_free_its_sequence(model):
    room, cancel = model.engine.room(), threading.Event()
    cancelled, closed = model.stream(STORY, cancel=cancel), model.stream(STORY)
    next(cancelled), next(closed)
    assert model.engine.room() < room
    cancel.set()
    closed.close()
    assert [piece.finish_reason for piece in cancelled] == ["cancelled"]
    assert model.engine.room() == room


def test_a_reply_is_clamped_to_the_context(small):
    reply = small.generate([504] * 61, max_tokens=3000, ignore_eos=True)
    assert (reply.finish_reason, reply.usage) == ("length", edge.Usage(61, 0, 3))


def test_the_next_request_works_after_each_error(small, story):
    for error, cause, call in [
        (edge.ContextError, "65 tokens.* 64 tokens", lambda: small.stream([5] * 65)),
        (edge.ContextError, "65 tokens.* 64 tokens", lambda: small.logits([5] * 65)),
        (edge.RequestError, "empty", lambda: small.generate_many([STORY, ""])),
        (edge.RequestError, "list of prompts", lambda: small.generate_many(STORY)),
        (edge.RequestError, "temperature", lambda: small.stream(STORY, temperature=float("nan"))),
        (edge.RequestError, "vocabulary", lambda: small.logits([49152])),
        (edge.RequestError, "vocabulary", lambda: small.detokenize([-1])),
        (edge.RequestError, "surrogate", lambda: small.tokenize("\ud800")),
        (edge.SettingsError, "threads", lambda: small.configure(threads=0)),
        (edge.SettingsError, "only when a model is loaded", lambda: small.configure(context=32)),
        (edge.SettingsError, "unknown setting 'thread'", lambda: edge.load(thread=2)),
    ]:
        with pytest.raises(error, match=cause):
            call()
        assert small.generate(STORY, max_tokens=2).tokens == story.tokens[:2]


def test_configure_changes_the_steps_and_not_the_reply(small, story, monkeypatch):
    small.configure(threads=2, batch=3)
    small.configure(decode={"threads": 1})
    assert [small.settings[phase]["threads"] for phase in ("prefill", "decode")] == [2, 1]
    steps, step = [], small.engine.step

    def watch(runs, phase):
        steps.append((len(runs[0].tokens), phase.threads))
        return step(runs, phase)

    monkeypatch.setattr(small.engine, "step", watch)
    assert small.generate(STORY, max_tokens=2).tokens == story.tokens[:2]
    assert steps == [(3, 2), (1, 2), (1, 1)]


def test_use_after_close_is_an_error(small):
    stream = small.stream(STORY)
    next(stream)
    small.close()
    for call in (
        lambda: next(stream),
        lambda: small.generate(STORY),
        lambda: small.stream(STORY),
        lambda: small.logits([5]),
        lambda: small.tokenize(STORY),
        lambda: small.configure(threads=1),
    ):
        with pytest.raises(edge.EdgeError, match="closed"):
            call()


def test_closing_while_another_thread_generates(small):
    begun, stream = threading.Event(), small.stream(STORY, max_tokens=None, ignore_eos=True)

    def read():
        for _ in stream:
            begun.set()

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        assert begun.wait(60)
        small.close()
        with pytest.raises(edge.EdgeError, match="closed"):
            reading.result()


def test_imports_wait_until_they_are_needed(model, model_name):
    script = f"""
import sys, edge
edge.Reply, edge.EdgeError
assert not {{"numpy", "tokenizers", "edge._core"}} & set(sys.modules)
edge.load({model_name!r}).generate("Hi", max_tokens=1)
assert not {{"jinja2", "huggingface_hub", "torch"}} & set(sys.modules)
assert all(getattr(edge, name) for name in edge.__all__) and edge.isas()[0] == "scalar"
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def test_the_chat_example(model, model_name):
    command = [sys.executable, "-m", "examples.chat", model_name]
    done = subprocess.run(command, input=QUESTION[0]["content"], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == model.generate(QUESTION).text + "\n", done.stderr
