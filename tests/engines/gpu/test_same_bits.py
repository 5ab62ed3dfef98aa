"""PoCL and lavapipe against the CPU."""

from dataclasses import replace

import numpy as np
import pytest

import edge
from edge._core import lib
from edge.bench.timing import phase_of
from edge.board.gpus import discover
from edge.config.phase import Phase
from edge.engines.gpu.check import Check
from edge.engines.gpu.device import Device
from edge.engines.gpu.runner import Runner
from edge.engines.gpu.variants import every_spec
from edge.engines.program import Program
from edge.engines.protocol import Run
from edge.generation.stream import Stream
from edge.protocol.reply import reply_from
from tests.engines.gpu.scenes import giving_zeros
from tests.engines.windows import keeping_every_page, tiny_gemma, walk
from tests.models.checkpoints import make_one
from tests.models.test_adapters import adapt
from tests.models.variants import VARIANTS
from tests.small_models import assert_same_bits, small_tokens


def prefill_and_decode(model, tokens, decoded):
    """The logits of a prompt's rows, and then of single steps."""
    settings, engine = model.settings, model.engine
    prefill, decode = (Phase(**settings[name] | {"cpus": ()}) for name in ("prefill", "decode"))
    sequence, prompt = engine.open(), tokens[:-decoded]
    rows = [engine.step([Run(sequence, prompt, len(prompt))], prefill).copy()]
    rows += [engine.step([Run(sequence, [token], 1)], decode).copy() for token in tokens[-decoded:]]
    engine.release(sequence)
    return np.concatenate(rows)


def assert_splits_agree(source, api, tokens, splits, **keywords):
    """A split is a number of layers, or one for prefill and one for decode."""
    with edge.load(source, threads=1, **keywords) as model:
        expected, fingerprint = model.logits(tokens), model.fingerprint
        for split in splits:
            first, second = split if isinstance(split, tuple) else (split, split)
            model.configure(gpu=api, prefill={"gpu_layers": first}, decode={"gpu_layers": second})
            assert_same_bits(prefill_and_decode(model, tokens, 2), expected)
            settings = model.settings
            assert (settings["prefill"]["gpu_layers"], settings["decode"]["gpu_layers"]) == (first, second)
            assert settings["gpu"] == (api if first or second else "off")
            assert model.fingerprint == fingerprint


def test_the_real_model(api, model_name, prose):
    assert_splits_agree(model_name, api, prose[:21], (30, 29, 15, 1, 0), gpu_chunk=16)


def test_every_kernel_in_every_format(api):
    specs = every_spec()
    assert len(specs) == 1 + lib.EDGE_LAYOUTS + lib.EDGE_KV_FORMATS + lib.EDGE_RECURRENCES
    with Check(discover(api).gpus[0]) as check:
        variants, finding = check.choose(specs)
    assert finding.verdict == "exact", finding.cause
    assert sorted(variants) == sorted(specs)


@pytest.mark.parametrize("version", [4, 5, 6, 7])
def test_rwkv(api, tiny_rwkv, version):
    splits = (3, 2, 1, 0, (3, 1), (0, 2))
    assert_splits_agree(tiny_rwkv(version), api, small_tokens(37), splits, gpu_chunk=16)


@pytest.mark.parametrize(
    "name", ["llama-biased-fused", "qwen3", "gemma3", "phi4-mini", "smollm3-window", "granite", "lfm2"]
)
def test_families(api, family, name):
    layers = VARIANTS[name]["num_hidden_layers"]
    assert_splits_agree(family(name), api, small_tokens(70), (layers, (1, layers - 1)), quant="Q8_0")


@pytest.mark.parametrize("kv", ["q8", "f16"])
@pytest.mark.parametrize("name", ["gemma2", "gemma4", "qwen3.5", "granite4-h", "lfm3"])
def test_families_with_several_kinds_of_layer_at_every_split(api, family, name, kv):
    """Decode goes on from the KV cache and the state that the other side left, in both directions."""
    layers = VARIANTS[name]["num_hidden_layers"]
    splits = [split for fewer in range(layers) for split in ((layers, fewer), (fewer, layers))]
    splits.append(layers // 2)  # the later layers' caches and states are now in the CPU's memory
    assert_splits_agree(family(name), api, small_tokens(70), splits, quant="Q8_0", kv=kv, gpu_chunk=32)


@pytest.mark.parametrize(
    ("name", "kv"), [("gemma4-wide-heads", "q8"), ("gemma4-wide-heads", "f16"), ("qwen3.5-linear-last", "q8")]
)
def test_heads_of_the_published_sizes(api, family, name, kv):
    layers = VARIANTS[name]["num_hidden_layers"]
    splits = ((layers, layers // 2), (layers // 2, layers))
    assert_splits_agree(family(name), api, small_tokens(70), splits, quant="Q8_0", kv=kv)


@pytest.mark.parametrize("name", ["gemma4", "qwen3.5"])
def test_hidden_states_and_input_vectors(api, family, name):
    """The chunks of 16 rows want both outputs, none, only hidden states, and only logits."""
    vectors = dict(
        zip((0, 17, 29), np.random.default_rng(0).standard_normal((3, 64), np.float32), strict=True)
    )
    runs = [
        Run(0, small_tokens(9), 2, hidden_states=5),
        Run(0, small_tokens(30), 0, hidden_states=3, vectors=vectors),
        Run(0, small_tokens(20), 4),
    ]

    def outputs(model, requests):
        engine, phase = model.engine, Phase(**model.settings["prefill"] | {"cpus": ()})
        runs = [run._replace(sequence=engine.open()) for run in requests]
        results = engine.step(runs, phase).copy(), engine.hidden_states()
        for run in runs:
            engine.release(run.sequence)
        return results

    with edge.load(family(name), threads=1, quant="Q8_0") as model:
        expected = outputs(model, runs)
        model.configure(gpu=api, gpu_chunk=16)
        for layers in range(VARIANTS[name]["num_hidden_layers"], 0, -1):
            model.configure(prefill={"gpu_layers": layers})
            assert model.settings["prefill"]["gpu_layers"] == layers
            for actual, right in zip(outputs(model, runs), expected, strict=True):
                assert_same_bits(actual, right)


def test_the_sign_of_a_zero_from_the_gpu_reaches_no_logit(tiny):
    with edge.load(tiny, threads=1, gpu="opencl") as model:
        plain, logits = model.logits(small_tokens(9)), []
        for zero in (0.0, -0.0):
            with giving_zeros(zero):
                logits.append(model.logits(small_tokens(9)))
    assert_same_bits(*logits)
    assert not np.array_equal(plain, logits[0])


@pytest.mark.parametrize("kv", ["q8", "f16"])
def test_several_spans_and_sequences(api, tiny, kv):
    prompts = [small_tokens(count, seed=count) for count in (1030, 5, 130)]
    options = {"max_tokens": 4, "ignore_eos": True, "top_logprobs": 3}
    with edge.load(tiny, threads=1, kv=kv, cache=False) as model:
        expected = model.generate_many(prompts, **options)
        model.configure(gpu=api, prefill={"gpu_layers": 2}, decode={"gpu_layers": 3})
        assert model.generate_many(prompts, **options) == expected
        assert model.settings["gpu"] == api


def test_sliding_windows_read_no_freed_page_on_either_side(api, tmp_path):
    path = tiny_gemma(tmp_path, 100)
    with (
        edge.load(path, threads=1, context=1200, gpu=api, gpu_layers=6) as model,
        keeping_every_page(path, context=1200) as reference,
    ):
        assert model.settings["gpu"] == api
        phase = phase_of(model, "prefill")
        walk(
            model.engine,
            reference,
            0,
            12,
            lambda choose: replace(phase, gpu_layers=choose.choice([0, 2, 6, 6])),
        )


def test_sliding_windows_move_with_the_layers(api, tmp_path):
    path, prompt, options = tiny_gemma(tmp_path, 20), small_tokens(700), {"max_tokens": 3, "top_logprobs": 3}
    with edge.load(path, threads=1, disk_cache_mb=0) as model, keeping_every_page(path) as reference:
        for layers in (0, 7, 3, 0):
            model.configure(gpu=api, gpu_layers=layers)
            prompt += small_tokens(40, layers)
            reply = model.generate(prompt, **options)
            assert reply == reference.generate(prompt, **options)
            assert model.settings["decode"]["gpu_layers"] == layers
        assert reply.usage.cached_tokens == len(prompt) - 40


@pytest.mark.parametrize(("tile", "group"), [(2, 16), (8, 256)])
def test_tiles_and_groups(api, tiny, tile, group):
    assert_splits_agree(tiny, api, small_tokens(29), [3], gpu_tile=tile, gpu_group=group)


@pytest.mark.parametrize("recurrent", [False, True])
def test_cached_prefixes_and_open_replies_move_with_the_layers(api, tiny, tiny_rwkv, recurrent):
    source, prompt = tiny_rwkv(7) if recurrent else tiny, small_tokens(200)
    options = {"max_tokens": 9, "ignore_eos": True, "temperature": 1, "seed": 1}
    with edge.load(source, threads=1, cache=False) as plain:
        expected = plain.generate(prompt, **options).tokens
        following = plain.generate([*prompt, *expected, 5], **options).tokens
    with edge.load(source, threads=1, gpu=api, disk_cache_mb=0, speculate=False) as model:
        tokens = []
        for number, piece in enumerate(model.stream(prompt, **options)):
            tokens += piece.tokens
            model.configure(gpu_layers=(1, 0, 3, 2)[number % 4])
        model.configure(gpu_layers=2)
        reply = model.generate([*prompt, *tokens, 5], **options)
        assert (tokens, reply.tokens, model.settings["gpu"]) == (expected, following, api)
        assert reply.usage.cached_tokens >= len(prompt)


@pytest.mark.parametrize("name", ["qwen3", "qwen3.5"])
def test_draft_and_unconfirmed_tokens_survive_moves_to_and_from_the_gpu(api, family, wild_costs, name):
    options, prompt = {"max_tokens": 120, "ignore_eos": True, "logprobs": True}, small_tokens(20)
    with (
        edge.load(family(name), threads=1, speculate=False) as plain,
        edge.load(family(name), threads=1) as model,
    ):
        stream, pieces = model.stream(prompt, **options), []
        for step in range(200):
            Stream.step([stream])
            if step % 10 == 9 and step < 70:
                model.configure(gpu=api, gpu_layers=step // 10 % 2 * 2)
            pieces += stream.ready()
        assert reply_from(pieces) == plain.generate(prompt, **options) and wild_costs["right"]


def test_the_gpu_has_the_next_chunk_while_the_cpu_ends_the_last(api, tiny, monkeypatch):
    with edge.load(tiny, threads=1, gpu=api, gpu_layers=1, gpu_chunk=16) as model:
        events, submit, step = [], Runner.submit, Program.step

        def submitting(runner, slot, rows, *rest):
            events.append(f"gpu {rows[0][1]}")
            return submit(runner, slot, rows, *rest)

        def stepping(program, rows, phase, first_layer=0, end_layer=None):
            if first_layer:
                events.append(f"cpu {rows[0][1]}")
            step(program, rows, phase, first_layer, end_layer)

        monkeypatch.setattr(Runner, "submit", submitting)
        monkeypatch.setattr(Program, "step", stepping)
        model.logits(small_tokens(48))
    assert events == ["gpu 0", "gpu 16", "cpu 0", "gpu 32", "cpu 16", "cpu 32"]


def test_long_work_is_cut_into_submissions(api, model_name, prose, monkeypatch):
    counts, submit = [], Device.submit
    monkeypatch.setattr(Device, "submit", lambda *given: counts.append(submit(*given)) or counts[-1])
    with edge.load(model_name, threads=1, gpu=api, gpu_layers=3) as model:
        model.logits(prose[:64])
    # Three layers make 680 million multiply-adds of these rows, and a first submission has 2^27 at most.
    assert counts[0][1] >= 6


def test_a_sliding_window_that_is_shared_across_the_split(api, family):
    """Layers 3 to 5 read the caches of layers 1 and 2. Small steps free pages and use them again."""
    prompt, options = small_tokens(240), {"max_tokens": 3, "ignore_eos": True, "top_logprobs": 3}
    with edge.load(family("gemma4"), threads=1, quant="Q8_0", cache=False, batch=48) as model:
        expected = model.generate(prompt, **options)
        for layers in (4, 2):
            model.configure(gpu=api, gpu_layers=layers, gpu_chunk=16)
            assert model.generate(prompt, **options) == expected
            assert model.settings["prefill"]["gpu_layers"] == layers


def test_an_adapter(api, tmp_path):
    folder = make_one(tmp_path, VARIANTS["llama3"]).published
    adapt(folder, tmp_path / "adapter", r=5, rank_pattern={"k_proj": 40})
    keywords = {"quant": "Q8_0", "adapter": tmp_path / "adapter"}
    assert_splits_agree(folder, api, small_tokens(70), (2, (1, 2)), **keywords)
