"""Caches, batches and draft tokens change no reply. The reference has none, and computes a token a step."""

import functools
import random
import shutil
import threading
from collections import Counter

import pytest

import edge
from edge.generation.stream import Stream
from edge.protocol.reply import reply_from
from tests.models.variants import VARIANTS
from tests.small_models import SMALL_VOCABULARY, small_tokens
from tools.fixtures import random_rwkv

KINDS = ("transformer", "window", "rwkv", "hybrid")
FAMILIES = {"hybrid": ("lfm2", "Lfm2"), "mixture": ("granite-moe", "GraniteMoe")}
FORMATS = [
    {},
    {},
    {},
    {"regex": "[a-c]{2}:always-this,then[0-9]{3}"},
    {"choices": ["left-side", "right-side"]},
]


@pytest.fixture(scope="module")
def source(make_small, tmp_path_factory):
    @functools.cache
    def make(kind):
        if kind == "rwkv":
            shape, path = random_rwkv.Shape(7, 128, 128, 2, 256), tmp_path_factory.mktemp("rwkv") / "7.bin"
            random_rwkv.write_bin(path, shape, random_rwkv.checkpoint(shape))
            return path
        folder = make_small(heads=4, kv_heads=2, head_size=32, window=40 if kind == "window" else None)[0]
        if kind in FAMILIES:
            import transformers

            variant, name = FAMILIES[kind]
            shape = VARIANTS[variant] | {"vocab_size": SMALL_VOCABULARY, "max_position_embeddings": 2048}
            made = getattr(transformers, f"{name}ForCausalLM")(
                getattr(transformers, f"{name}Config")(**shape)
            )
            for weights in made.parameters():
                weights.data.normal_(mean=weights.ndim == 1, std=weights.shape[-1] ** -0.5)
            made.save_pretrained(folder)
        return folder

    return make


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))
    return tmp_path


def cold_model(path):
    return edge.load(path, cache=False, speculate=False, batch=1, threads=1)


def vary(choose, prompt):
    """The same again, a next turn, an edit, or something new."""
    fresh = small_tokens(choose.choice([1, 9, 70, 300]), choose.randrange(10**6))
    kept = choose.choice([len(prompt), len(prompt), choose.randint(0, len(prompt)), 0])
    return (prompt[:kept] + choose.choice([[], fresh, fresh[:12] * 4]) or fresh)[:900]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", [*KINDS, "mixture"])
def test_every_reply_equals_the_cold_one(source, home, wild_costs, kind, seed):
    choose, path, drafts = random.Random(seed), source(kind), Counter()
    prompts, reused, after_restart = [small_tokens(600, seed)], 0, 0
    with cold_model(path) as reference:
        for life in range(4):
            settings = {
                "cache_mb": (1, 64)[life % 2],
                "disk_cache_mb": 2,
                "batch": choose.choice([7, 64, 256]),
                "draft": f"{path}:Q4_0" if life < 3 else "off",  # which is often right, but not always
            }
            with edge.load(path, threads=choose.randint(1, 3), **settings) as model:
                first = model.generate(prompts[0], max_tokens=4)
                assert first == reference.generate(prompts[0], max_tokens=4)
                after_restart += first.usage.cached_tokens
                running = {}
                for step in range(10_000):
                    if step < 60 and len(running) < 6 and choose.random() < (0.3, 0.05)[seed] + (not running):
                        prompt = vary(choose, choose.choice(prompts))
                        options = choose.choice(FORMATS) | {
                            "max_tokens": choose.randint(1, 40),
                            "temperature": choose.choice([0, 0, 0.7, 2]),
                            "seed": choose.randrange(99),
                            "repeat_penalty": choose.choice([1, 1.3]),
                            "top_logprobs": choose.choice([1, 3]),
                            "stop": choose.choice([None, None, "this"]),
                        }
                        cancel = threading.Event()
                        running[model.stream(prompt, cancel=cancel, **options)] = (
                            prompt,
                            options,
                            cancel,
                            [],
                        )
                    if not running:
                        if step >= 60:
                            break
                        continue
                    if choose.random() < 0.04:
                        choose.choice(list(running.values()))[2].set()
                    Stream.step(choose.sample(list(running), choose.randint(1, len(running))))
                    for stream, (prompt, options, _, pieces) in list(running.items()):
                        pieces += stream.ready()
                        if pieces and pieces[-1].finish_reason:
                            del running[stream]
                            reply = reply_from(pieces)
                            expected = reference.generate(prompt, **options)
                            if reply.finish_reason == "cancelled":
                                assert reply.logprobs == expected.logprobs[: len(reply.tokens)]
                            else:
                                assert reply == expected
                            reused += reply.usage.cached_tokens
                            drafts.update(all=reply.usage.drafted_tokens, right=reply.usage.accepted_tokens)
                            prompts.append(prompt + reply.tokens)
                assert not running
            if life == 1:
                for file in choose.sample(
                    files := sorted(home.glob("cache/prefixes/*.state")), len(files) // 2
                ):
                    file.write_bytes(file.read_bytes()[:-5] + b"wrong")
    assert reused > 1000 and after_restart > 500
    assert drafts["all"] - 20 > drafts["right"] > 20 and wild_costs["right"] > 0
    assert wild_costs["wrong"] or not seed


@pytest.mark.parametrize("kind", KINDS)
def test_five_copies_in_a_batch_give_one_answer_from_one_prefill(source, kind):
    prompt = small_tokens(500)
    with cold_model(source(kind)) as reference, edge.load(source(kind)) as model:
        replies = model.generate_many([prompt] * 5, max_tokens=20, logprobs=True)
        assert replies == [reference.generate(prompt, max_tokens=20, logprobs=True)] * 5
    assert [reply.usage.cached_tokens for reply in replies] == [0, 499, 499, 499, 499]


@pytest.mark.parametrize("kind", KINDS)
def test_a_cancelled_prefill_keeps_what_it_did(source, kind):
    prompt, cancel, seen = small_tokens(500), threading.Event(), []

    def progress(computed, total):
        seen.append((computed, total))
        if computed >= 200:
            cancel.set()

    with edge.load(source(kind), batch=100) as model:
        assert model.generate(prompt, cancel=cancel, progress=progress).finish_reason == "cancelled"
        assert seen == [(100, 500), (200, 500)]
        assert model.generate(prompt).usage.cached_tokens == 200


def test_a_recurrent_model_resumes_before_an_edited_message(source, home):
    def chat(question, state="off"):
        system = "Rules. " * 100 + f"The lamp is {state}."
        return [{"role": "system", "content": system}, {"role": "user", "content": question}]

    with edge.load(source("rwkv")) as model:
        model.generate(chat("One thing?"), max_tokens=2)
        boundary = len("System: " + chat("")[0]["content"] + "\n\nUser:")
        assert model.generate(chat("Another?"), max_tokens=2).usage.cached_tokens == boundary
        assert model.generate(chat("Another?", "on"), max_tokens=2).usage.cached_tokens == 512
    with edge.load(source("rwkv")) as model:
        assert model.generate(chat("A third?"), max_tokens=2).usage.cached_tokens == boundary
    shutil.rmtree(home / "cache" / "prefixes")
    with edge.load(source("rwkv")) as model:
        assert model.generate(chat("A third?"), max_tokens=2).usage.cached_tokens == 0


def test_a_recurrent_conversation_outlasts_the_usual_context(source):
    with edge.load(source("rwkv")) as model:
        chat = model.conversation("long")
        replies = [chat.generate(f"Part {turn}. " * 250, max_tokens=3) for turn in range(4)]
    assert replies[-1].usage.prompt_tokens > 8000 and not replies[-1].dropped_messages
    assert replies[-1].usage.cached_tokens >= replies[-2].usage.prompt_tokens - 1


def test_a_long_prompt_stalls_neither_a_reply_nor_a_short_question(source):
    with edge.load(source("transformer"), speculate=False) as model:
        talking = model.stream(small_tokens(5), max_tokens=99, ignore_eos=True)
        next(talking)
        long, short = model.stream(small_tokens(1500, 1)), model.stream(small_tokens(9, 2), ignore_eos=True)
        for _ in range(10):
            Stream.step([talking, long, short])
        assert [len(list(stream.ready())) for stream in (talking, long, short)] == [10, 0, 10]


@pytest.mark.parametrize("kind", ["transformer", "hybrid"])
def test_a_reply_that_ends_with_unconfirmed_tokens_leaves_a_true_prefix(source, wild_costs, kind):
    with cold_model(source(kind)) as reference, edge.load(source(kind)) as model:
        for count in range(10, 30):
            stream, tokens = model.stream(prompt := small_tokens(40, count), ignore_eos=True), []
            for _ in range(count):
                Stream.step([stream])
                tokens += [token for piece in stream.ready() for token in piece.tokens]
            stream.close()
            reply = model.generate(prompt + tokens + [5], max_tokens=3, logprobs=True)
            assert reply == reference.generate(prompt + tokens + [5], max_tokens=3, logprobs=True)
            assert reply.usage.cached_tokens >= len(prompt + tokens) - 1
    assert wild_costs["right"] > 20


@pytest.mark.parametrize("kind", ["rwkv", "hybrid"])
def test_a_recurrent_model_drafts_and_takes_forced_tokens_together(source, fixed_costs, kind):
    with edge.load(source(kind)) as model:
        forced = model.generate("Go", regex="[ab]:forty-letters-that-nobody-may-choose").usage
        first, again = (model.generate(small_tokens(9), max_tokens=60, ignore_eos=True) for _ in range(2))
    assert forced.accepted_tokens > 0.75 * forced.completion_tokens
    assert again == first and again.usage.accepted_tokens > 40
