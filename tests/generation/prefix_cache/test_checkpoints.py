"""What the prefix cache reuses of models whose state goes back only a little way, or not at all."""

import random

import numpy as np
import pytest

import edge
from edge.generation.prefix_cache import disk_cache
from edge.generation.prefix_cache.tokens import shared_length
from tests.engines.windows import keeping_every_page, tiny_gemma
from tests.models.checkpoints import make_one
from tests.models.variants import VARIANTS
from tests.small_models import small_tokens
from tools.fixtures import random_rwkv

WINDOW = 128
OPTIONS = {"max_tokens": 6, "ignore_eos": True, "top_logprobs": 2}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_HOME", str(tmp_path))
    return tmp_path


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoints")
    shape = random_rwkv.Shape(7, 128, 128, 2, 256)
    random_rwkv.write_bin(folder / "7.bin", shape, random_rwkv.checkpoint(shape))
    lfm3 = make_one(folder / "lfm3", VARIANTS["lfm3"] | {"max_position_embeddings": 4096}).published
    gemmas = {window: tiny_gemma(folder, window) for window in (20, 100, WINDOW)}
    return {"rwkv": folder / "7.bin", "lfm3": lfm3, "gemma": gemmas[WINDOW], **gemmas}


def cached(model, prompt):
    return model.generate(prompt, **OPTIONS).usage.cached_tokens


@pytest.mark.parametrize(("seed", "kind"), list(enumerate([20, 100, WINDOW, "lfm3"])))
def test_long_prompts_that_branch_anywhere_get_the_cold_replies(sources, home, kind, seed):
    choose, prompts, reused, from_disk = random.Random(seed), [small_tokens(1300, seed)], 0, 0

    def vary():
        prompt = choose.choice(prompts)
        kept = choose.choice(
            [len(prompt), len(prompt) - choose.randrange(600), choose.randrange(len(prompt))]
        )
        fresh = small_tokens(choose.choice([1, 70, 700]), choose.randrange(10**6))
        return (prompt[:kept] + choose.choice([fresh, fresh[:12] * 4]))[:2000]  # repeats get draft tokens

    with keeping_every_page(sources[kind], context=2048) as reference:
        for life in range(4):
            settings = {"cache_mb": (64, 1)[life % 2], "batch": choose.choice([50, 256, 512])}
            with edge.load(sources[kind], context=2048, threads=1, **settings) as model:
                for turn in range(4):
                    batch = [vary() for _ in range(choose.randint(1, 2))] if turn else prompts[:1]
                    replies = model.generate_many(batch, **OPTIONS)
                    for prompt, reply in zip(batch, replies, strict=True):
                        assert reply == reference.generate(prompt, **OPTIONS)
                        prompts.append(prompt + reply.tokens)
                        reused += reply.usage.cached_tokens
                        from_disk += 0 if turn else reply.usage.cached_tokens
            if life == 2:
                choose.choice(sorted(home.glob("cache/prefixes/*.state"))).unlink()
    assert from_disk >= 2 * 1299 and reused > 2 * from_disk


@pytest.mark.parametrize("length", [WINDOW + 512, 2000])
def test_a_prompt_s_first_window_and_batch_are_reused_at_any_token(sources, length):
    prompt = small_tokens(length)
    with edge.load(sources["gemma"], batch=16, threads=1) as model:
        model.generate(prompt, max_tokens=150, ignore_eos=True)
        assert [cached(model, [*prompt[:at], 300]) for at in (3, 333, 639)] == [3, 333, 639]
    with edge.load(sources["gemma"], threads=1) as model:
        assert cached(model, [*prompt[:444], 300]) == 444


def test_a_long_prompt_s_last_batch_is_reused_at_any_token(sources):
    prompt = small_tokens(2000)
    for first in (0, 1999):  # the second time from disk
        with edge.load(sources["gemma"], threads=1) as model:
            assert cached(model, prompt) == first
            assert [cached(model, [*prompt[:at], 300]) for at in (1488, 1777)] == [1488, 1777]


@pytest.mark.parametrize("kind", ["gemma", "lfm3", "rwkv"])
def test_a_prompt_whose_tail_changes_is_reused_up_to_where_two_have_parted(sources, kind):
    def prompt(time):
        return [*small_tokens(1000), time, *small_tokens(1100, 1)]

    with edge.load(sources[kind], threads=1, context=4096) as model:
        first, second, *later = (cached(model, prompt(time)) for time in range(4))
    assert first == 0 and second < 800 and later == [1000, 1000]
    if kind != "rwkv":  # whose files are too few tokens apart to be worth their states
        with edge.load(sources[kind], threads=1, context=4096) as model:
            assert cached(model, prompt(9)) == 1000


@pytest.mark.parametrize("kind", ["gemma", "lfm3", "rwkv"])
def test_a_homes_prompt_outlasts_a_restart_also_after_a_change(sources, kind, monkeypatch):
    monkeypatch.setattr(disk_cache, "UNPROVED_BYTES", 0)  # for a large model, no file is a small write
    home = small_tokens(1200, 1)
    changed = home[:300] + small_tokens(9, 2) + home[300:]  # one more device
    with edge.load(sources[kind], context=2048, threads=1) as model:
        for seed, prompt in enumerate([home] * 6 + [changed] * 6, 10):
            cached(model, prompt + small_tokens(20, seed))
    with edge.load(sources[kind], context=2048, threads=1) as model:
        for prompt in (home, changed):
            assert cached(model, prompt + small_tokens(20, 3)) > len(prompt) - 256


def test_a_model_with_windows_resumes_before_an_edited_message(make_small):
    def chat(question):
        return [{"role": "system", "content": "Rules. " * 120}, {"role": "user", "content": question * 400}]

    with edge.load(make_small(heads=2, kv_heads=1, head_size=16, window=40)[0], threads=1) as model:
        first, second = (np.array(model.encode(chat(question))) for question in ("A? ", "B? "))
        shared = shared_length(first, second)
        assert 40 + 512 + 64 < shared < len(first) - 512 - 64  # out of reach from both ends
        cached(model, chat("A? "))
        assert cached(model, chat("B? ")) == shared - 1


@pytest.mark.parametrize("kind", ["gemma", "lfm3"])
def test_a_growing_conversation_does_not_keep_every_window(sources, kind):
    with edge.load(sources[kind], threads=1, context=4096, disk_cache_mb=0) as model:
        prompt, windows = [], model.engine._cache.tables[1]
        for turn in range(20):
            known, prompt = len(prompt), prompt + small_tokens(190, turn)
            reply = model.generate(prompt, **OPTIONS)
            assert reply.usage.cached_tokens == max(known - 1, 0)
            prompt += reply.tokens
        assert len(windows._references) < 30  # of the 62 pages that the conversation has filled


def test_large_states_get_fewer_checkpoints(sources):
    def regular(cache_mb):
        with edge.load(sources["rwkv"], cache_mb=cache_mb) as model:
            places = model._scheduler.prefixes.checkpoints(4000, list)
            assert len(places) - 1 <= (cache_mb << 20) / 8 / model.engine.state_bytes
            return list(places)[:-1]

    assert regular(64) == list(range(256, 4000, 256))
    assert regular(2) == [1024, 2048, 3072]
