"""A row's inputs and outputs besides a token and logits, against transformers on the real model."""

import numpy as np
import pytest
import torch
import transformers

import edge
from edge.config.phase import Phase
from edge.engines.protocol import Run
from edge.errors import RequestError
from tests.small_models import assert_same_bits

TOKENS = list(range(1000, 1040))
PHASE = Phase(2, (), 512)


@pytest.fixture(scope="module")
def engine(model_name):
    with edge.load(model_name, quant="F32", kv="f16", cache=False) as model:
        yield model.engine


@pytest.fixture(scope="module")
def oracle(model_folder):
    return transformers.AutoModel.from_pretrained(model_folder, dtype=torch.float32).requires_grad_(False)


def step(engine, *runs):
    """Each run gets a new sequence. Returns the logits and the hidden states."""
    runs = [run._replace(sequence=engine.open()) for run in runs]
    try:
        return engine.step(runs, PHASE).copy(), engine.hidden_states()
    finally:
        for run in runs:
            engine.release(run.sequence)


def assert_close(actual, expected):
    """The limit is for the rounding of the KV cache to f16."""
    assert np.linalg.norm(actual - expected.numpy()) < 0.01 * np.linalg.norm(actual)


def test_hidden_states_are_the_heads_input(engine, oracle):
    logits, hidden = step(engine, Run(0, TOKENS, logits=0, hidden_states=7))
    assert not len(logits)
    assert_close(hidden, oracle(torch.tensor([TOKENS])).last_hidden_state[0, -7:])


def test_runs_that_want_different_outputs_share_a_step(engine):
    runs = [Run(0, TOKENS, 2, hidden_states=5), Run(0, TOKENS[3:], 0, hidden_states=1), Run(0, TOKENS[:9], 3)]
    alone = [step(engine, run) for run in runs]
    logits, hidden = step(engine, *runs)
    assert_same_bits(logits, np.concatenate([each[0] for each in alone]))
    assert_same_bits(hidden, np.concatenate([each[1] for each in alone[:2]]))
    assert_same_bits(alone[0][0], step(engine, Run(0, TOKENS, 2))[0])


def test_a_vector_takes_the_place_of_a_tokens_embedding(engine, oracle):
    vectors = {index: oracle.embed_tokens.weight[TOKENS[index]].numpy() for index in (0, 17, 39)}
    blanked = [0 if index in vectors else token for index, token in enumerate(TOKENS)]
    logits, _ = step(engine, Run(0, TOKENS[:5], 0), Run(0, blanked, 3, vectors=vectors))
    assert_same_bits(logits, step(engine, Run(0, TOKENS, 3))[0])


@pytest.mark.parametrize("vectors", [{40: np.zeros(576, np.float32)}, {0: np.zeros(16, np.float32)}])
def test_a_vector_must_fit(engine, vectors):
    with pytest.raises(RequestError, match="needs a token to replace, and 576 values"):
        step(engine, Run(0, TOKENS, 1, vectors=vectors))


def test_rows_that_are_not_causal_see_each_other(engine, oracle):
    _, hidden = step(engine, Run(0, TOKENS, 0, hidden_states=len(TOKENS), causal=False))
    everything = torch.zeros(1, 1, len(TOKENS), len(TOKENS))
    assert_close(hidden, oracle(torch.tensor([TOKENS]), attention_mask=everything).last_hidden_state[0])
