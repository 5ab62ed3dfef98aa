"""Layers with a sliding window free the pages that have left it."""

import pytest

import edge
from edge.bench.timing import append
from edge.config.phase import Phase
from edge.config.schema import check
from edge.daemon.worker.loader import size_of
from edge.engines.protocol import Run
from edge.errors import RequestError
from edge.protocol.limits import MAX_BATCH
from edge.store.locate import locate
from edge.store.verdict import Verdict
from tests.engines.windows import keeping_every_page, tiny_gemma, walk
from tests.small_models import assert_same_bits, small_tokens

PHASE = Phase(1, (), MAX_BATCH)


@pytest.mark.parametrize(("window", "kv"), [(1, "q8"), (20, "f16"), (64, "q8"), (65, "f16"), (300, "q8")])
def test_no_mix_of_steps_forks_cuts_and_snapshots_reads_a_freed_page(tmp_path, window, kv):
    path, settings = tiny_gemma(tmp_path, window), {"context": 1700, "kv": kv}
    with edge.load(path, **settings) as model, keeping_every_page(path, **settings) as reference:
        walk(model.engine, reference, window, 30, lambda choose: Phase(choose.randint(1, 2), (), MAX_BATCH))


def test_a_sequence_goes_back_by_a_batch_but_not_to_a_window_that_is_gone(tmp_path):
    tokens = small_tokens(1000)
    with edge.load(tiny_gemma(tmp_path, 100), threads=1) as model:
        engine, expected = model.engine, model.logits(tokens)
        append(engine, sequence := engine.open(), tokens, Phase(1, (), 7))
        with pytest.raises(
            RequestError, match="to 482 tokens, since its sliding windows go back only to 483"
        ):
            engine.truncate(sequence, 482)
        for length in (1000 - MAX_BATCH, 483, 0):
            engine.truncate(sequence, length)
            logits = engine.step([Run(sequence, tokens[length : length + 3], 3)], PHASE)
            assert_same_bits(logits, expected[length : length + 3])


def test_a_step_that_is_refused_takes_no_window_away(tmp_path):
    tokens = small_tokens(701)
    with edge.load(tiny_gemma(tmp_path, 100), threads=1, context=4096) as model:
        engine, expected = model.engine, model.logits(tokens)[-1:]
        append(engine, sequence := engine.open(), tokens[:-1], PHASE)
        with pytest.raises(RequestError, match="more tokens than it can hold"):
            engine.step([Run(sequence, small_tokens(2000), 0)], PHASE)
        assert_same_bits(engine.step([Run(sequence, tokens[-1:], 1)], PHASE), expected)


@pytest.mark.parametrize("window", [66, 67, 128])
def test_memory_stays_flat_with_depth_and_the_estimates_know_it(tmp_path, window):
    path, context = tiny_gemma(tmp_path, window), 2048
    with edge.load(path, threads=1, context=context, cache=False) as model:
        engine = model.engine
        sequence = engine.open()
        for start in range(0, context, 31):  # so that a step ends at every place in a page
            engine.step([Run(sequence, [5] * min(31, context - start), 0)], PHASE)
        touched = [len(table._references) * table.pool.size for table in engine._cache.tables]
        unfreed = context * engine.cache_bytes_per_position
    assert sum(touched) < unfreed / 2
    verdict = Verdict(locate(str(path)), check({"context": context}))
    estimate = verdict.estimate
    assert estimate.cache(context) == sum(touched)
    assert estimate.cache(2 * context) == sum(touched) + touched[0]
    assert size_of(verdict).at(context) == verdict.total
    assert [estimate.longest_context(estimate.total(each)) for each in (128, context)] == [128, context]
