"""A tiny Gemma 3, and a random walk over its sequences, for the tests of sliding windows."""

import random

import numpy as np
import pytest

import edge
from edge.engines.protocol import Run
from edge.models.cache_group import PAGE
from edge.models.graph import Graph
from edge.protocol.limits import MAX_BATCH
from tests.small_models import assert_same_bits, small_tokens
from tools.fixtures import random_model
from tools.fixtures.shapes import Shape

LAYERS = 7  # the sixth attends to every position, and the others slide


def tiny_gemma(folder, window):
    path = folder / f"gemma-{window}.gguf"
    random_model.write(path, Shape(32, 32, LAYERS, 2, 1, 512, "Q4_0", "gemma3", 16, window))
    return path


def keeping_every_page(path, **keywords):
    """The reference: its sliding layers have their keys and values among the other layers'."""
    store_kv = Graph.store_kv
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Graph, "store_kv", lambda graph, k, v, heads, window: store_kv(graph, k, v, heads))
        model = edge.load(path, cache=False, speculate=False, threads=1, **keywords)
    assert len(model.engine.graph.cache_groups) == 1
    return model


def poison_freed_pages(engine):
    """From now on, each entry of a page table that has been freed leads to a page of NaNs.

    The freed pages themselves can't be spoilt: they are reused at once, and even the unused positions of a
    page must be finite.
    """
    table, program = engine._cache.tables[1], engine.program
    spoilt = table._take()
    table.pool.write(spoilt, np.full(table.pool.size, 0xFF, np.uint8))
    step = program.step

    def poisoned_step(rows, phase):
        for sequence, held in enumerate(table.held):
            program.page_tables[1, sequence, : held.start] = spoilt
        step(rows, phase)

    program.step = poisoned_step


def walk(engine, reference, seed, turns, phase_from):
    """Forks, cuts, snapshots and steps at random, and compares every row of logits with the reference's."""
    choose, snapshots, context = random.Random(seed), engine.snapshots(), engine.context
    texts, kept, freed = {engine.open(): []}, {}, 0
    poison_freed_pages(engine)
    for turn in range(turns):
        sequence, action = choose.choice(list(texts)), choose.random() if turn > 1 else 1
        text, roomy = texts[sequence], len(texts) < 4
        if action < 0.15 and roomy:
            texts[engine.fork(sequence)] = list(text)
        elif action < 0.35:
            earliest = engine._cache.earliest(sequence)
            del text[choose.choice([earliest, max(earliest, len(text) - choose.randrange(9))]) :]
            engine.truncate(sequence, len(text))
        elif action < 0.5 and text:
            kept[snapshots.take(sequence)] = list(text)
        elif action < 0.65 and kept and roomy:
            snapshot = choose.choice(list(kept))
            length = choose.choice([snapshot.earliest, choose.randint(snapshot.earliest, snapshot.length)])
            texts[snapshots.resume(snapshot, length)] = kept[snapshot][:length]
            if choose.random() < 0.5:
                snapshots.drop(snapshot)
                del kept[snapshot]
        elif action < 0.75 and len(texts) > 1:
            engine.release(sequence)
            del texts[sequence]
        runs, rows = [], MAX_BATCH
        for sequence in choose.sample(list(texts), min(len(texts), choose.randint(1, 2))):
            wanted = choose.choice([1, 1, 5, PAGE, 150, MAX_BATCH]) if turn > 1 else MAX_BATCH - 1
            if count := min(wanted, rows, context - len(texts[sequence])):
                tokens, rows = small_tokens(count, choose.randrange(10**6)), rows - count
                runs.append(Run(sequence, tokens, min(count, 3)))
                texts[sequence] += tokens
        if runs:
            expected = [reference.logits(texts[run.sequence])[-run.logits :] for run in runs]
            assert_same_bits(engine.step(runs, phase_from(choose)), np.concatenate(expected))
            freed += any(engine._cache.earliest(run.sequence) for run in runs)
    assert freed > turns / 3
