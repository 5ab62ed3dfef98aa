"""The llama.cpp engine's sequences, against transformers, on one tiny model for each kind of state."""

import random
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import transformers

import edge
from edge.bench.timing import phase_of
from edge.engines.protocol import Run
from edge.protocol.limits import MAX_BATCH, MAX_SEQUENCES
from tests.daemon.parts import output_of
from tests.models.checkpoints import make_one
from tests.models.variants import VARIANTS
from tests.small_models import logits_of, small_tokens

CONTEXT = 256
_SIZES = VARIANTS["mistral"] | {"num_hidden_layers": 4, "head_dim": 32, "rms_norm_eps": 1e-6}
CONFIGS = {
    "gemma": _SIZES  # attention alone, in a family that the core doesn't have
    | {"model_type": "gemma", "architectures": ["GemmaForCausalLM"], "rope_theta": 1e4},
    "qwen3.5": _SIZES  # and recurrent layers
    | {
        "model_type": "qwen3_5_text",
        "architectures": ["Qwen3_5TextModel"],
        "full_attention_interval": 2,
        "linear_conv_kernel_dim": 4,
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 500.0,
            "partial_rotary_factor": 0.5,
            "mrope_section": [3, 3, 2],
            "mrope_interleaved": True,
        },
    },
    "gemma4": _SIZES  # and a sliding window
    | {
        "model_type": "gemma4_text",
        "architectures": ["Gemma4ForCausalLM"],
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "sliding_window": 20,
        "global_head_dim": 64,
        "num_kv_shared_layers": 2,
        "hidden_size_per_layer_input": 16,
        "vocab_size_per_layer_input": _SIZES["vocab_size"],
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 50.0},
            "full_attention": {
                "rope_type": "proportional",
                "rope_theta": 500.0,
                "partial_rotary_factor": 0.25,
            },
        },
    },
}

STEM = 60
# The texts start alike, so a sequence that is no longer than STEM can go on as any of them.
TEXTS = [small_tokens(STEM) + small_tokens(CONTEXT - STEM, seed) for seed in range(1, 5)]


@dataclass
class Tiny:
    name: str
    file: Path
    oracle: object
    logits: list  # of TEXTS


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("llamacpp")
    made = {name: make_one(root / name, config) for name, config in CONFIGS.items()}
    output_of(sys.executable, "-m", "tests.models.convert", *(files.published for files in made.values()))
    return made


@pytest.fixture(scope="module", params=CONFIGS)
def tiny(request, made):
    files = made[request.param]
    oracle = transformers.AutoModelForCausalLM.from_pretrained(files.saved)
    return Tiny(request.param, files.gguf, oracle, [logits_of(oracle, text) for text in TEXTS])


@pytest.fixture
def loaded(tiny):
    with edge.load(tiny.file, engine="llamacpp", threads=1) as model:
        yield model


@pytest.fixture
def reader(tiny, loaded):
    return Reader(loaded, tiny.logits)


def assert_close(actual, expected, tolerance=0.02):
    """Each row's error, as a share of its spread. A wrong state gives about 1."""
    assert actual.shape == expected.shape
    assert ((actual - expected).std(axis=1) / expected.std(axis=1)).max() < tolerance


class Reader:
    """Feeds TEXTS to sequences, and checks every row that comes back."""

    def __init__(self, model, logits):
        self.engine, self.phase, self.logits = model.engine, phase_of(model, "prefill"), logits

    def read(self, *stretches):
        """One step. Each stretch is a sequence, a text's number, and a start and an end in that text."""
        runs = [
            Run(sequence, TEXTS[text][start:end], end - start) for sequence, text, start, end in stretches
        ]
        expected = [self.logits[text][start:end] for _, text, start, end in stretches]
        assert_close(self.engine.step(runs, self.phase), np.concatenate(expected))


def test_only_what_the_core_cannot_run_falls_back_and_it_answers(tiny):
    with edge.load(tiny.file, threads=1, kv="f16") as model:
        reply = model.generate(TEXTS[0][:40], max_tokens=8, ignore_eos=True)
        assert reply.engine == model.settings["engine"] == ("llamacpp" if tiny.name == "gemma" else "native")
    expected = logits_of(tiny.oracle, TEXTS[0][:40] + reply.tokens)[39:-1]
    assert reply.tokens == expected.argmax(axis=1).tolist()


@pytest.mark.parametrize(("kv", "tolerance"), [("f16", 0.02), ("q8", 0.2)])
def test_logits_match_transformers(tiny, kv, tolerance):
    with edge.load(tiny.file, engine="llamacpp", kv=kv, threads=1, batch=100) as model:
        assert model.settings["kv"] == kv
        assert_close(model.logits(TEXTS[0]), tiny.logits[0], tolerance)


def test_a_fork_goes_its_own_way_and_outlives_its_parent(reader):
    parent = reader.engine.open()
    reader.read((parent, 0, 0, STEM))
    child = reader.engine.fork(parent)
    reader.read((child, 1, STEM, 70), (parent, 0, STEM, 90))
    reader.engine.release(parent)
    reader.read((child, 1, 70, 71), (reader.engine.open(), 2, 0, 5))


@pytest.mark.parametrize("length", [0, 1, STEM])
def test_a_cut_sequence_takes_another_ending(reader, length):
    sequence = reader.engine.open()
    reader.read((sequence, 0, 0, 150))
    whole = reader.engine.fork(sequence)
    reader.engine.truncate(sequence, length)
    reader.read((sequence, 1, length, 100), (whole, 0, 150, 160))
    with pytest.raises(edge.EdgeError, match="100 tokens to 101"):
        reader.engine.truncate(sequence, 101)


def test_the_cache_grows_until_every_sequence_fills_its_context(reader):
    engine = reader.engine
    assert engine.cache.positions < 4 * CONTEXT
    sequences = [engine.open() for _ in range(MAX_SEQUENCES)]
    assert not engine.room()
    with pytest.raises(edge.EdgeError, match="sequences are in use"):
        engine.open()
    for start in range(0, CONTEXT, 32):
        reader.read(*((sequence, sequence % 4, start, start + 32) for sequence in sequences))
    assert engine.cache.positions == MAX_SEQUENCES * CONTEXT


def test_a_random_walk_of_every_operation(reader):
    engine, draw, live = reader.engine, random.Random(0), {}  # sequence: (text, length)
    for _ in range(120):
        action = draw.choice(["open", "fork", "cut", "release", *["read"] * 4]) if live else "open"
        sequence = draw.choice(list(live) or [None])
        if action == "open" and engine.room():
            live[engine.open()] = (0, 0)
        elif action == "fork" and engine.room():
            live[engine.fork(sequence)] = live[sequence]
        elif action == "cut":
            text, length = live[sequence]
            live[sequence] = (text, draw.choice([max(length - 1, 0), draw.randint(0, length)]))
            engine.truncate(sequence, live[sequence][1])
        elif action == "release":
            engine.release(sequence)
            del live[sequence]
        elif unfinished := [sequence for sequence, (_, length) in live.items() if length < CONTEXT]:
            stretches = []
            for sequence in draw.sample(unfinished, min(len(unfinished), 3)):
                text, start = live[sequence]
                text = draw.randrange(len(TEXTS)) if start <= STEM else text
                end = min(start + draw.choice([1, 7, 60]), CONTEXT)
                live[sequence] = (text, end)
                stretches.append((sequence, text, start, end))
            reader.read(*stretches)
    assert engine.cache.positions > MAX_BATCH and engine.cache.sequences > 2


def test_a_refused_step_leaves_its_sequences_as_they_were(reader):
    engine = reader.engine
    first, second, third = engine.open(), engine.open(), engine.open()
    reader.read((first, 0, 0, 30), (second, 1, 0, 70))
    for runs, error in [
        ([Run(first, [5], 1), Run(second, [5] * 187, 1)], "257 tokens don't fit in a context of 256"),
        ([Run(sequence, [5] * 180, 1) for sequence in (first, second, third)], "at most 512"),
        ([Run(first, [5], 1), Run(second, [engine.vocabulary], 1)], "failed in a step"),
    ]:
        with pytest.raises(edge.EdgeError, match=error):
            engine.step(runs, reader.phase)
    reader.read((first, 0, 30, 40), (second, 1, 70, 80), (third, 2, 0, 10))


def test_a_batch_gives_each_prompt_its_own_reply(loaded):
    prompts = [text[: 70 + 30 * number] for number, text in enumerate(TEXTS)]
    alone = [loaded.generate(prompt, max_tokens=4, ignore_eos=True).tokens for prompt in prompts]
    assert [reply.tokens for reply in loaded.generate_many(prompts, max_tokens=4, ignore_eos=True)] == alone
    assert loaded.engine.room() == MAX_SEQUENCES


def test_a_closed_model_refuses(loaded):
    stream = loaded.stream([5, 6], max_tokens=5, ignore_eos=True)
    next(stream)
    loaded.close()
    for call in (lambda: list(stream), lambda: loaded.tokenize("a"), loaded.engine.open):
        with pytest.raises(edge.EdgeError, match="closed"):
            call()
