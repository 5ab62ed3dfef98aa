import numpy as np
import pytest
import torch
import transformers

import edge
from edge.engines.sampler import Sampler, Sampling, mask

BEST = edge.isas()[-1]
FILTERS = [
    {"temperature": 1.0},
    {"temperature": 0.3},
    {"temperature": 1.5, "top_k": 12},
    {"temperature": 1.0, "top_p": 0.7},
    {"temperature": 2.0, "top_p": 0.05},
    {"temperature": 1.0, "min_p": 0.1},
    {"temperature": 1.3, "top_k": 200, "top_p": 0.9, "min_p": 0.02},
]


def picks(logits, count, isa=BEST, **options):
    logits = np.array(logits, np.float32)
    sampler, sampling = Sampler(len(logits), isa), Sampling(**options)
    return [sampler.pick(logits, sampling, position) for position in range(count)]


def probabilities(logits, temperature, top_k=None, top_p=None, min_p=None):
    scores = torch.tensor(logits[None], dtype=torch.float64) / temperature
    for value, warper in (
        (top_k, transformers.TopKLogitsWarper),
        (top_p, transformers.TopPLogitsWarper),
        (min_p, transformers.MinPLogitsWarper),
    ):
        if value:
            scores = warper(value)(None, scores)
    return scores[0].softmax(0).numpy()


@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_draws_follow_the_distribution_that_transformers_defines(options):
    logits = np.random.default_rng(0).normal(scale=3, size=2500)
    draws = 20000
    expected = probabilities(logits, **options) * draws
    counts = np.bincount(picks(logits, draws, seed=7, **options), minlength=len(logits))
    assert not counts[expected == 0].any()
    assert (np.abs(counts - expected) <= 5 * np.sqrt(expected) + 2).all()


@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_every_instruction_set_draws_the_same_tokens(options):
    logits = np.random.default_rng(1).normal(scale=2, size=5003).round(1)  # with many ties
    first, *others = (picks(logits, 100, isa, seed=3, **options) for isa in edge.isas())
    assert all(other == first for other in others)
    assert first != picks(logits, 100, seed=4, **options)


@pytest.mark.parametrize("options", [{}, {"top_k": 40}, {"top_p": 0.95}], ids=str)
def test_similar_distributions_mostly_draw_the_same_token(options):
    """A draft model relies on this. No sampler could agree more often than the distributions overlap."""
    random = np.random.default_rng(3)
    target = random.normal(scale=3, size=2500)
    draft = target + random.normal(scale=0.7, size=2500)
    options = options | {"temperature": 1.0}
    overlap = np.minimum(probabilities(target, **options), probabilities(draft, **options)).sum()
    same = np.equal(*(picks(logits, 2000, seed=5, **options) for logits in (target, draft))).mean()
    assert overlap < 0.85 and same > overlap / (2 - overlap)


def test_many_unlikely_tokens_together_get_their_share():
    logits = np.full(5000, -8.0)
    logits[1234] = 0
    drawn = np.array(picks(logits, 4000, temperature=1, seed=2))
    rest = drawn[drawn != 1234]
    assert len(rest) / 4000 == pytest.approx(1 - 1 / (1 + 4999 * np.exp(-8)), abs=0.03)
    assert np.bincount(rest // 1000) / len(rest) == pytest.approx([0.2] * 5, abs=0.03)


def test_ties_go_to_the_lowest_id():
    logits = np.zeros(3000)
    logits[[70, 1500, 1501, 2999]] = 30
    assert picks(logits, 1) == [70]
    assert set(picks(logits, 200, temperature=1, top_k=2)) == {70, 1500}
    assert set(picks(logits, 200, temperature=1, top_p=0.6)) == {70, 1500, 1501}
    assert set(picks(logits, 200, temperature=1, top_p=0)) == {70}
    assert set(picks(logits, 200, temperature=1, min_p=1)) == {70, 1500, 1501, 2999}


def test_logprobs_under_a_mask_are_a_softmax_and_the_same_on_every_instruction_set():
    random = np.random.default_rng(2)
    allowed = np.repeat(random.random(157) < 0.7, 32) & (random.random(5024) < 0.9)
    logits = random.normal(scale=3, size=5003).astype(np.float32)
    expected = np.where(allowed[:5003], logits.astype(np.float64), -np.inf)
    expected -= np.logaddexp.reduce(expected)
    order = np.argsort(-expected)
    results = []
    for isa in edge.isas():
        sampler, masked = Sampler(5003, isa), logits.copy()
        mask(masked, np.packbits(allowed, bitorder="little").view(np.uint32))
        assert (np.isfinite(masked) == allowed[:5003]).all()
        results.append(sampler.logprobs(masked, 5, int(order[99])))
    assert list(results[0]) == [*order[:5], order[99]]
    assert list(results[0].values()) == pytest.approx(expected[list(results[0])], abs=1e-4)
    assert all(result == results[0] for result in results)


def test_penalties_and_a_mask():
    logits = np.array([4, -4, 4, 4, 1], np.float32)
    sampling = Sampling(repeat_penalty=2, presence_penalty=0.25, frequency_penalty=0.5)
    sampler = Sampler(5, BEST)
    mask(logits, np.array([0b10111], np.uint32))
    assert sampler.pick(logits, sampling, 0, history=[0, 1, 0, 2]) == 2
    assert logits.tolist() == pytest.approx([0.75, -8.75, 1.25, -np.inf, 1])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("options", [{}, *FILTERS], ids=str)
def test_logits_that_are_not_numbers_still_give_a_token(value, options):
    some = np.where(np.arange(300) % 7, 1.0, value)
    for logits in (some, np.full(300, value)):
        assert all(0 <= token < 300 for token in picks(logits, 5, **options))
