"""Real weights have outliers that random ones lack. Each model is compared with another program."""

from contextlib import contextmanager
from dataclasses import dataclass
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import edge
from edge.store.hub import hub_folder
from tests.small_models import assert_same_bits
from tools.fixtures.oracles import divergences, llamacpp_logits, transformers_logits
from tools.fixtures.real_models import GEMMA, GRANITE, GRANITE_MOE, gemma_file

CONTEXT = 768


@dataclass(frozen=True)
class Real:
    name: str
    source: object
    model: edge.Model  # as a user gets it: Q8_0 or the file's own types, and the int8 cache
    tokens: list[int]
    expected: np.ndarray  # the other program's logits


@contextmanager
def scratch_home():
    """Kept, these models' packed files would take over 5 GB of disk."""
    with TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        patch.setenv("EDGE_HOME", home)
        yield


@pytest.fixture(scope="module", params=[GRANITE, GRANITE_MOE, GEMMA], ids=lambda name: name.split("/")[-1])
def real(request):
    name = request.param
    source = gemma_file() if name == GEMMA else hub_folder(name)
    with scratch_home(), edge.load(source, engine="native", context=CONTEXT, threads=1) as model:
        tokens = model.tokenize(topics["execmodel"])
        if name == GEMMA:  # long enough to pass its window of 512
            tokens = model.tokenize("<bos>", special=True) + tokens[:599]
            (expected,) = llamacpp_logits(source, [tokens], threads=1)
        else:
            tokens = tokens[:192]
            (expected,) = transformers_logits(source, [tokens])
        yield Real(name, source, model, tokens, expected)


def test_edges_own_q4_k_m_has_pinned_bytes_and_stays_close():
    """Its Q4_0 is several times as far away. A change that moves the hash must raise FORMAT_VERSION."""
    pinned = "05f0cd5e23217b97493e9805c6ade6c7b632c3f1221290342bccdafdf68d33e3"
    folder = hub_folder(GRANITE)
    with scratch_home(), edge.load(folder, quant="Q4_K_M", context=CONTEXT, threads=1) as model:
        tokens = model.tokenize(topics["execmodel"])[:192]
        found = divergences(next(transformers_logits(folder, [tokens])), model.logits(tokens))
        assert model.packed.source_bytes <= 233_422_848  # of the tensors in llama-quantize's file
        assert found.mean() < 0.25
        assert model.packed.weights_hash == pinned


def test_it_agrees_with_the_other_program(real):
    """For Gemma, llama.cpp rounds activations to int8 too, in its own way. transformers rounds nothing."""
    mean, worst = {GRANITE: (0.008, 0.1), GRANITE_MOE: (0.008, 0.15), GEMMA: (0.012, 0.3)}[real.name]
    found = divergences(real.expected, real.model.logits(real.tokens))
    assert found.mean() < mean
    assert found[-64:].mean() < 2 * mean  # a fault that grows with the position shows here first
    assert found.max() < worst


def test_it_agrees_closely_when_little_is_rounded(real):
    """With the f16 cache, and the weights as stored. Rounding can still change a choice of expert."""
    quant, limit = {GRANITE: ("BF16", 1e-5), GRANITE_MOE: ("BF16", 5e-4), GEMMA: (None, 0.009)}[real.name]
    with scratch_home(), edge.load(real.source, quant=quant, kv="f16", context=CONTEXT, threads=1) as model:
        found = divergences(real.expected[:64], model.logits(real.tokens[:64]))
    assert found.mean() < limit


def test_it_answers_sensibly(real):
    if real.name == GEMMA:  # a base model, which has no chat template
        reply = real.model.generate("Monday, Tuesday, Wednesday,", max_tokens=4)
        assert reply.text.startswith(" Thursday, Friday")
    else:
        question = {"role": "user", "content": "What is the capital of France? Answer in one sentence."}
        reply = real.model.generate([question], max_tokens=24)
        assert "Paris" in reply.text
        assert reply.finish_reason == "stop"

        city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
        tool = {"name": "get_weather", "description": "Weather in a city", "parameters": city}
        question = {"role": "user", "content": "What's the weather in Oslo?"}
        tools = [{"type": "function", "function": tool}]
        reply = real.model.generate([question], tools=tools, date="2025-01-01", max_tokens=40)
        calls = [call["function"] for call in reply.tool_calls]
        assert calls == [{"name": "get_weather", "arguments": '{"city": "Oslo"}'}]


def test_batches_threads_and_instruction_sets_give_the_same_bits(real):
    expected = real.model.logits(real.tokens[:70])
    for isa in edge.isas():
        runs = [(2, 2, 3)] if isa == "scalar" else [(1, 2, 6), (7, 3, 23), (64, 1, 70)]
        with edge.load(real.source, context=CONTEXT, isa=isa) as model:
            for batch, threads, count in runs:
                model.configure(batch=batch, threads=threads)
                assert_same_bits(model.logits(real.tokens[:count]), expected[:count])


def test_a_cached_prefix_gives_the_same_probabilities(real):
    options = {"max_tokens": 4, "ignore_eos": True, "logprobs": True, "top_logprobs": 5}
    real.model.generate(real.tokens[:-20], max_tokens=1)
    reused = real.model.generate(real.tokens, **options)
    with edge.load(real.source, context=CONTEXT, threads=1, cache=False) as model:
        fresh = model.generate(real.tokens, **options)
    assert reused.usage.cached_tokens >= 128
    assert fresh.usage.cached_tokens == 0
    assert len(fresh.logprobs) == 4
    assert reused.logprobs == fresh.logprobs
