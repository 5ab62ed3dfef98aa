import numpy as np
import pytest

import edge
from edge.engines.sampler import LogitBias
from edge.generation.speculation.speculator import Speculator
from tests.generation.test_replay_and_truncation import CHAT, check_every_cut

STORY = "Once upon a time"


def test_each_token_is_the_best_of_the_biased_logits(model):
    prompt, biases = model.encode(STORY), {28: -100, 260: -3.5, 9000: 9.25}
    reply = model.generate(prompt, max_tokens=8, logit_bias=biases, top_logprobs=1)
    raw = model.logits(prompt + reply.tokens)[len(prompt) - 1 : -1]
    biased = raw.copy()
    biased[:, list(biases)] += np.float32(list(biases.values()))
    assert reply.tokens == biased.argmax(1).tolist() != raw.argmax(1).tolist()
    assert [each.top[0].token for each in reply.logprobs] == raw.argmax(1).tolist()
    own = raw[range(8), reply.tokens] - np.logaddexp.reduce(raw.astype(float), axis=1)
    assert [each.logprob for each in reply.logprobs] == pytest.approx(own, abs=1e-3)


def test_a_bias_chooses_within_a_grammar_and_cannot_break_it(model):
    [rome], [cat] = model.tokenize("R"), model.tokenize("cat")
    assert model.generate(CHAT, choices=["Paris", "Rome"]).text == "Paris"
    assert (
        model.generate(CHAT, choices=["Paris", "Rome"], logit_bias={str(rome): 50, cat: 100}).text == "Rome"
    )


@pytest.mark.parametrize("biases", [{28: -100, 260: -2}, {9000: 8}], ids=["bans", "promotes"])
def test_speculation_and_resuming_change_nothing(model, model_name, monkeypatch, fixed_costs, biases):
    deferred, defer = [], Speculator._defer
    monkeypatch.setattr(Speculator, "_defer", lambda *given: deferred.append(1) or defer(*given))
    options = {"logit_bias": biases, "max_tokens": 30, "temperature": 0.6, "seed": 3, "top_logprobs": 1}
    with edge.load(model_name, speculate=False, cache=False) as plain:
        expected = plain.generate(STORY, **options)
    with edge.load(model_name, cache=False) as fast:
        whole = check_every_cut(fast, STORY, [17], **options)
    assert (whole.tokens, whole.logprobs) == (expected.tokens, expected.logprobs)
    assert bool(deferred) == (9000 not in biases)


def test_a_token_outside_the_vocabulary(model):
    with pytest.raises(edge.RequestError, match=r"logit_bias must be in the vocabulary \(0 to 49151\)"):
        model.generate(STORY, logit_bias={49152: 1})
    drafts = np.zeros(3, np.float32)  # a draft model may have fewer tokens
    LogitBias({5: 1, 2: -2}).apply(drafts)
    assert drafts.tolist() == [0, 0, -2]
