"""Tentative positions of recurrent models, and the output head run apart from the layers."""

import random

import numpy as np
import pytest

import edge
from edge.config.phase import Phase
from edge.engines.protocol import Run
from edge.errors import RequestError
from tests.models.checkpoints import make_one
from tests.models.variants import VARIANTS
from tests.small_models import assert_same_bits, small_tokens
from tools.fixtures import random_rwkv

# The last has heads so large that a copy of one's state doesn't go on the stack.
RWKV = {"rwkv4": (4, 64), "rwkv5": (5, 64), "rwkv6": (6, 64), "rwkv7": (7, 64), "rwkv7-wide": (7, 128)}
RECURRENT = (*RWKV, "lfm2", "qwen3.5", "qwen3.5-linear-last", "qwen3.5-moe", "granite4-h")
TOKENS = small_tokens(120)
PHASE = Phase(2, (), 512)


@pytest.fixture
def loaded(request, tmp_path):
    if request.param in RWKV:
        version, head_size = RWKV[request.param]
        shape, path = random_rwkv.Shape(version, 128, 160, 2, 256, head_size=head_size), tmp_path / "rwkv.bin"
        random_rwkv.write_bin(path, shape, random_rwkv.checkpoint(shape))
    else:
        path = make_one(tmp_path, VARIANTS[request.param]).published
    with edge.load(path, cache=False) as model:
        yield model


@pytest.mark.parametrize("loaded", RECURRENT, indirect=True)
def test_wrong_tokens_leave_no_trace(loaded):
    engine, expected, choose = loaded.engine, loaded.logits(TOKENS), random.Random(0)
    # For each of two sequences: its length, and how many of its positions are final.
    places, taken_back = {engine.open(): (0, 0), engine.open(): (0, 0)}, 0
    while max(length for length, _ in places.values()) < 100:
        runs, right = [], []
        for sequence, (length, final) in places.items():
            right.append(choose.randint(1, 4))
            tokens = TOKENS[length : length + right[-1]] + choose.choices(range(99), k=choose.randint(0, 3))
            end = length + len(tokens)
            tentative = choose.randint(len(tokens) - right[-1], min(8, end - final))
            runs.append(Run(sequence, tokens, len(tokens), tentative=tentative))
        logits = engine.step(runs, Phase(choose.randint(1, 3), (), 512)).copy()
        for run, count in zip(runs, right, strict=True):
            start = places.pop(sequence := run.sequence)[0]
            assert_same_bits(logits[:count], expected[start : start + count])
            logits, end = logits[len(run.tokens) :], start + len(run.tokens)
            final = end - run.tentative
            engine.truncate(sequence, length := choose.randint(max(final, start - 1), start + count))
            taken_back += end - length
            if choose.random() < 0.1:
                sequence, final = engine.fork(sequence), length
                engine.release(run.sequence)
            places[sequence] = (length, final)
    assert taken_back > 100


@pytest.mark.parametrize("loaded", ["rwkv7"], indirect=True)
def test_only_tentative_positions_can_be_taken_back(loaded):
    engine, sequence = loaded.engine, loaded.engine.open()
    engine.step([Run(sequence, TOKENS[:20], 0, tentative=3)], PHASE)
    with pytest.raises(RequestError, match="can't go back"):
        engine.truncate(sequence, 16)
    for tokens, tentative in ((TOKENS[20:21], 5), (TOKENS[20:30], 9)):
        with pytest.raises(RequestError, match=f"can't keep {tentative} positions"):
            engine.step([Run(sequence, tokens, 0, tentative=tentative)], PHASE)
    engine.truncate(sequence, 17)
    logits = engine.step([Run(sequence, TOKENS[17:22], 5)], PHASE).copy()
    assert_same_bits(logits, loaded.logits(TOKENS[:22])[17:])


@pytest.mark.parametrize("loaded", ["llama2", "granite", "gemma4", "granite-moe", "rwkv7"], indirect=True)
def test_the_head_alone_gives_a_steps_logits_and_reads_only_allowed_tiles(loaded):
    engine, expected = loaded.engine, loaded.logits(TOKENS[:9])
    engine.step([Run(engine.open(), TOKENS[:9], 0, hidden_states=9)], PHASE)
    states = engine.hidden_states()
    assert_same_bits(engine.run_head(states[::-1], PHASE), expected[::-1])

    flags = np.zeros(-(-engine.vocabulary // 32) * 32, bool)
    flags[[3, 31, 100, engine.vocabulary - 1]] = True
    computed = np.repeat(flags.reshape(-1, 16).any(axis=1), 16)[: engine.vocabulary]
    logits = engine.run_head(states[:2], PHASE, np.packbits(flags, bitorder="little").view(np.uint32))
    assert_same_bits(logits[:, computed], expected[:2, computed])
    assert_same_bits(logits[:, ~computed], expected[:-3:-1, ~computed])  # as the last pass left them
