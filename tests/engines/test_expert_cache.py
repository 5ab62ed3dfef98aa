"""Experts that are read from disk give the bits of mapped ones, and a failing disk gives an error."""

import errno
import gc
import logging
import os
import re
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import edge
from edge.config.phase import Phase
from edge.engines.expert_cache import SMALL_STEP, ExpertCache, expert_sizes
from edge.engines.native import NativeEngine
from edge.engines.protocol import Run
from edge.errors import ModelError
from edge.models.ops import Buffer
from edge.store.prepare import prepare
from tests.native.builds import emulated
from tests.small_models import assert_same_bits, small_tokens
from tools.fixtures import random_model
from tools.fixtures.replay import replay
from tools.fixtures.shapes import SMALL_MIXTURE, tensors
from tools.stress import races

TOKENS = small_tokens(300)
EXPERTS = SMALL_MIXTURE.layers * SMALL_MIXTURE.experts
PER_TOKEN = SMALL_MIXTURE.layers * SMALL_MIXTURE.chosen


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("mixture") / "mixture.gguf"
    random_model.write(path, SMALL_MIXTURE)
    return path


@pytest.fixture(scope="module")
def expected(path):
    with edge.load(path, threads=1) as model:
        assert model.expert_stats is None and "experts_mb" not in model.settings
        return model.logits(TOKENS)


@pytest.fixture
def own_copy(path, tmp_path):
    """A model whose packed file a test may damage."""
    return shutil.copy(path, tmp_path)


def readers():
    return [task.read_text() for task in Path("/proc/self/task").glob("*/comm")].count("edge-reader\n")


def descriptors_of(file):
    return [int(link.name) for link in Path("/proc/self/fd").iterdir() if link.resolve() == file.resolve()]


def resident_kb(array):
    page = os.sysconf("SC_PAGESIZE")
    with open("/proc/self/pagemap", "rb") as pages:
        pages.seek(array.ctypes.data // page * 8)
        entries = np.frombuffer(pages.read(array.size // page * 8), np.uint64)
    return int((entries >> 63).sum()) * page >> 10


@pytest.mark.parametrize(
    ("experts_mb", "batch", "threads"), [(1, 1, 1), (1, 7, 3), (1, 300, 2), (3, 1, 2), (3, 40, 4), (64, 5, 2)]
)
def test_any_budget_gives_the_same_bits(path, expected, experts_mb, batch, threads):
    count = 300 if batch > 7 else 42
    with edge.load(path, experts_mb=experts_mb, batch=batch, threads=threads) as model:
        assert_same_bits(model.logits(TOKENS[:count]), expected[:count])
        assert model.settings["experts_mb"] == experts_mb
        stats = model.expert_stats
    assert batch > 1 or stats.found + stats.read == count * PER_TOKEN
    assert stats.read <= EXPERTS if experts_mb == 64 else stats.read > 0


def test_the_smallest_cache_runs_a_prefill_in_waves_without_touching_the_mapped_experts(path, expected):
    packed = prepare(path)
    sizes = expert_sizes(NativeEngine(packed, context=512, kv="q8", isa="scalar").graph)
    engine = NativeEngine(packed, context=512, kv="q8", isa=edge.isas()[-1], expert_bytes=sizes.least)
    engine.experts.preload_dense_weights()
    assert_same_bits(engine.step([Run(engine.open(), TOKENS, 300)], Phase(2, (), 300)), expected)
    layer = engine.graph.expert_layers[1]
    experts = engine.program.buffers[Buffer.WEIGHTS][layer.offset :][: layer.size * layer.experts]
    assert engine.experts.stats.read > EXPERTS / 2
    assert resident_kb(experts[2 * layer.size : -2 * layer.size]) == 0


def test_experts_whose_matrices_are_padded_in_the_file_give_the_same_bits(tmp_path, monkeypatch):
    """A Q4_0 matrix of 48 by 96 doesn't end at a cache line. Rows of 48 are not whole blocks, so are BF16."""
    shape = replace(SMALL_MIXTURE, width=96, ffn=48, head_size=32, quant="Q4_0")
    entries = [(name, size, "BF16" if size[-1] == 48 else kind) for name, size, kind in tensors(shape)]
    monkeypatch.setattr(random_model, "tensors", lambda _: entries)
    random_model.write(path := tmp_path / "padded.gguf", shape)
    with edge.load(path) as mapped, edge.load(path, experts_mb=1) as streamed:
        assert_same_bits(streamed.logits(TOKENS[:20]), mapped.logits(TOKENS[:20]))
        assert streamed.expert_stats.read > 0


def test_an_expert_with_more_rows_than_a_chunk_is_read_once(path):
    with edge.load(path, batch=300) as mapped, edge.load(path, batch=300, experts_mb=1) as streamed:
        assert_same_bits(streamed.logits([5] * 300), mapped.logits([5] * 300))
        assert streamed.expert_stats.read <= EXPERTS


def test_a_batch_of_replies_is_the_same(path):
    prompts, replies = [TOKENS[start:][:20] for start in range(0, 100, 20)], []
    for experts_mb in (0, 2):
        with edge.load(path, experts_mb=experts_mb) as model:
            made = model.generate_many(prompts, max_tokens=8, ignore_eos=True)
            replies.append((model.fingerprint, [reply.tokens for reply in made]))
    assert replies[0] == replies[1]


def test_frequent_experts_outlast_a_cycle_that_is_longer_than_the_cache(path):
    """LRU would find none: each token uses the same 8 experts, and the cache has 6 slots."""
    packed = prepare(path)
    least = expert_sizes(NativeEngine(packed, context=64, kv="q8", isa="scalar").graph).least
    engine = NativeEngine(packed, context=64, kv="q8", isa=edge.isas()[-1], expert_bytes=least // 4 * 6)
    for _ in range(10):
        engine.step([Run(engine.open(), [5], 1)], Phase(1, (), 1))
    assert 0.3 < engine.experts.stats.share_found < 6 / 8


def test_a_large_step_borrows_from_the_cache_and_a_small_one_gives_it_back(path):
    with edge.load(path, experts_mb=4, cache=False) as model:
        engine, phase = model.engine, Phase(1, (), 256)
        slots, activations = engine.experts._memory, engine.program.buffers[Buffer.ACTIVATIONS]
        sequence, seen = engine.open(), []
        for count in (SMALL_STEP, 256, SMALL_STEP):
            engine.step([Run(sequence, TOKENS[:count], 1)], phase)
            seen.append((resident_kb(slots), resident_kb(activations)))
    small, large, small_again = seen
    assert large[0] < min(small[0], small_again[0]) / 2
    assert small_again[1] < min(large[1] / 2, activations.size / 8 / 1024)


def test_a_file_system_without_direct_reads(path, expected, monkeypatch):
    real, refused = os.open, []

    def refusing(file, flags, *rest, **keywords):
        if flags & os.O_DIRECT:
            refused.append(file)
            raise OSError(errno.EINVAL, "Invalid argument")
        return real(file, flags, *rest, **keywords)

    monkeypatch.setattr(os, "open", refusing)
    with edge.load(path, experts_mb=1) as model:
        assert_same_bits(model.logits(TOKENS[:20]), expected[:20])
    assert refused


def test_a_file_that_is_cut_off_is_named(own_copy):
    with edge.load(own_copy, experts_mb=1) as model:
        model.logits(TOKENS[:4])
        os.truncate(model.packed.path, 1 << 20)
        with pytest.raises(ModelError, match=re.escape(f"{model.packed.path}: the file is cut off")):
            model.generate(TOKENS[:4], max_tokens=2)


@pytest.mark.parametrize("cause", ["Bad file descriptor", "the file is cut off"])
def test_a_read_that_fails_in_a_step_is_named_and_spoils_no_later_answer(path, expected, tmp_path, cause):
    with edge.load(path, experts_mb=2, threads=3) as model:
        packed, file = model.packed.path, model.engine.experts._file
        short = tmp_path / "short"
        short.write_bytes(packed.read_bytes()[: packed.stat().st_size // 2 + 100])
        good, bad = os.dup(file), os.open(short, os.O_WRONLY if "Bad" in cause else os.O_RDONLY)
        os.dup2(bad, file)
        model.engine.experts._file_bytes = 0  # as if it happened after the check that precedes a step
        with pytest.raises(ModelError, match=re.escape(f"{packed}: {cause}")):
            model.logits(TOKENS[:30])
        os.dup2(good, file)
        os.close(good), os.close(bad)
        assert_same_bits(model.logits(TOKENS[:30]), expected[:30])


def test_an_interrupt_spoils_no_later_answer(path, expected):
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    with edge.load(path, experts_mb=1, batch=3) as model:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
        with pytest.raises(KeyboardInterrupt):
            while True:
                model.logits(TOKENS)
        signal.signal(signal.SIGVTALRM, before)
        assert_same_bits(model.logits(TOKENS[:20]), expected[:20])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_starts_readers_of_its_own(path, expected):
    with edge.load(path, experts_mb=2, threads=2) as model:
        model.logits(TOKENS[:10])
        if (child := os.fork()) == 0:
            try:
                signal.alarm(60)
                same = np.array_equal(model.logits(TOKENS[:30]), expected[:30])
                model.close()
                os._exit(0 if same else 1)
            finally:
                os._exit(2)
        assert_same_bits(model.logits(TOKENS[:30]), expected[:30])
        assert os.waitpid(child, 0)[1] == 0


def test_closing_ends_the_readers_and_closes_the_file(own_copy):
    gc.collect()
    before = readers()
    with edge.load(own_copy, experts_mb=1) as model:
        model.logits(TOKENS[:4])
        assert readers() > before and descriptors_of(model.packed.path)
    assert readers() == before and not descriptors_of(model.packed.path)


@pytest.mark.parametrize(("speed", "warned"), [(2e5, True), (1e8, False)])
def test_a_slow_disk_gets_a_warning_with_the_speed_to_expect(path, monkeypatch, caplog, speed, warned):
    measure = ExpertCache.measure_disk
    monkeypatch.setattr(ExpertCache, "measure_disk", lambda cache: measure(cache) and speed)
    with caplog.at_level(logging.WARNING), edge.load(path, experts_mb=1, batch=1) as model:
        model.logits(TOKENS[:40])
        really = speed / (model.expert_stats.bytes_read / 40)
    said = re.search(r"expect about ([\d.]+) tokens/s", caplog.text)
    assert bool(said) == warned
    assert not said or float(said[1]) == pytest.approx(really, rel=0.25)


def test_the_readers_have_no_race(path):
    with races.load(path, experts_mb=1) as model:
        assert [same for _, same in races.check("native", model, edge.isas()[-1:], 10)] == [True]


def test_arm_with_larger_pages_gives_the_same_bits(path, expected):
    steps = [[(0, at, TOKENS[at], 1) for at in span] for span in (range(6), [6], [7])]
    with edge.load(path, experts_mb=1) as model:
        assert_same_bits(
            replay(emulated("cortex-a76", "edge-replay"), model, "dotprod", 2, steps), expected[:8]
        )
