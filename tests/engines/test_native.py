"""Sequences, pages, layer ranges and threads."""

import os
import random
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import edge
from edge.config.phase import Phase
from edge.engines.memory import HostMemory
from edge.engines.native import NativeEngine
from edge.engines.protocol import Run
from edge.models.ops import Buffer
from edge.protocol.limits import MAX_SEQUENCES
from tests.small_models import SMALL_VOCABULARY, assert_same_bits, small_tokens

PHASE = Phase(2, (), 512)


@pytest.fixture
def small(small_folder):
    with edge.load(small_folder, context=700) as model:
        yield model


@pytest.mark.parametrize("seed", range(4))
def test_sequences_that_are_mixed_forked_and_cut_equal_solitary_ones(small_folder, seed):
    choose = random.Random(seed)
    kv = ("q8", "f16")[seed % 2]
    with edge.load(small_folder, context=700, kv=kv) as model, edge.load(small_folder, kv=kv) as solitary:
        engine = model.engine
        texts = {engine.open(): []}
        for _ in range(60):
            sequence = choose.choice(list(texts))
            action = choose.random()
            if action < 0.3 and engine.room():
                texts[engine.fork(sequence)] = list(texts[sequence])
            elif action < 0.5:
                del texts[sequence][max(0, len(texts[sequence]) - choose.randrange(100)) :]
                engine.truncate(sequence, len(texts[sequence]))
            elif action < 0.6 and len(texts) > 1:
                engine.release(sequence)
                del texts[sequence]
            runs = []
            for sequence in choose.sample(list(texts), min(len(texts), choose.randint(1, 3))):
                count = min(choose.choice([1, 1, 2, 5, 64, 150]), 700 - len(texts[sequence]))
                if tokens := small_tokens(count, choose.randrange(10**6)):
                    runs.append(Run(sequence, tokens, choose.randint(0, min(count, 3))))
                    texts[sequence] += tokens
            logits = engine.step(runs, Phase(choose.randint(1, 4), (), 512))
            expected = [solitary.logits(texts[run.sequence])[-run.logits :] for run in runs if run.logits]
            if expected:
                assert_same_bits(logits, np.concatenate(expected))
        assert max(map(len, texts.values())) > 512


def test_a_step_can_run_a_range_of_layers_at_a_time(small):
    tokens = small_tokens(9)
    expected = small.logits(tokens)
    program = small.engine.program
    small.logits(small_tokens(9, seed=1))  # leaves other values in every buffer, and page 0 in the table
    for layer in range(program.layers):
        program.step([(0, at, token, True) for at, token in enumerate(tokens)], PHASE, layer, layer + 1)
    logits = program.buffers[Buffer.LOGITS].view(np.float32).reshape(512, -1)
    assert_same_bits(logits[:9, :SMALL_VOCABULARY], expected)


def test_every_buffer_comes_from_the_allocator(small):
    class Offset(HostMemory):
        made = 0

        def zeros(self, size, dense=False):
            self.made += 1
            return super().zeros(size + 192)[192:]

    allocator = Offset()
    engine = NativeEngine(small.packed, context=100, kv="q8", isa=edge.isas()[-1], allocator=allocator)
    assert_same_bits(engine.step([Run(engine.open(), [1, 2, 3], 3)], PHASE), small.logits([1, 2, 3]))
    assert allocator.made == len(Buffer) - 1


@pytest.mark.parametrize(
    ("tokens", "cause"),
    [([SMALL_VOCABULARY], "vocabulary"), ([1] * 513, "512"), ([1] * 699, "701 tokens.*700")],
)
def test_a_refused_step_changes_nothing(small, tokens, cause):
    engine = small.engine
    sequence = engine.open()
    engine.step([Run(sequence, [5, 6], 0)], PHASE)
    with pytest.raises(edge.EdgeError, match=cause):
        engine.step([Run(sequence, tokens, 1)], PHASE)
    assert_same_bits(engine.step([Run(sequence, [7], 1)], PHASE).copy(), small.logits([5, 6, 7])[2:])


def test_sequences_run_out_and_come_back(small):
    opened = [small.engine.open() for _ in range(MAX_SEQUENCES)]
    with pytest.raises(edge.EdgeError, match="in use"):
        small.engine.open()
    small.engine.release(opened[3])
    assert small.engine.open() == opened[3]


def test_the_fingerprint_follows_what_changes_logits_and_nothing_else(small_folder):
    def fingerprint(**keywords):
        with edge.load(small_folder, **keywords) as model:
            return model.fingerprint

    assert fingerprint() == fingerprint(context=100, isa="scalar", threads=3, batch=7)
    assert len({fingerprint(), fingerprint(kv="f16"), fingerprint(quant="Q4_0")}) == 3


def workers():
    return {
        task for task in Path("/proc/self/task").iterdir() if (task / "comm").read_text() == "edge-worker\n"
    }


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_workers_stay_on_their_cpus_sleep_when_idle_and_end_with_the_model(small_folder):
    before, allowed = workers(), os.sched_getaffinity(0)
    with edge.load(small_folder, threads=4, cpus=[max(allowed)]) as model:
        model.logits(small_tokens(50))
        ours = workers() - before
        assert [os.sched_getaffinity(int(task.name)) for task in ours] == [{max(allowed)}] * 3
        assert os.sched_getaffinity(0) == allowed
        eventually(lambda: all("S (sleeping)" in (task / "status").read_text() for task in ours))
        model.logits(small_tokens(50))
        assert workers() - before == ours
    eventually(lambda: not any(task.exists() for task in ours))


def test_steps_leave_the_callers_affinity_alone_once_it_is_on_their_cpus(small_folder):
    allowed, caller = os.sched_getaffinity(0), threading.get_native_id()
    masks, done = [], threading.Event()

    def watch():  # it gets the GIL mostly while a step runs
        while not done.wait(0.0002):
            masks.append(os.sched_getaffinity(caller))

    with edge.load(small_folder, cpus=[max(allowed)], cache=False) as model:
        (watcher := threading.Thread(target=watch)).start()
        try:
            while len(masks) < 500:
                model.logits(small_tokens(50))
        finally:
            done.set()
            watcher.join()
    assert masks.count(allowed) > len(masks) / 2


def test_a_caller_on_another_cpu_is_moved_for_the_step_and_gets_its_mask_back(small_folder):
    allowed, caller = os.sched_getaffinity(0), threading.get_native_id()
    with edge.load(small_folder, cpus=[max(allowed)], cache=False) as model, ThreadPoolExecutor(1) as other:
        moved = other.submit(eventually, lambda: os.sched_getaffinity(caller) == {max(allowed)})
        os.sched_setaffinity(0, {min(allowed)})
        try:
            while not moved.done():
                model.logits(small_tokens(50))
                assert os.sched_getaffinity(0) == {min(allowed)}
        finally:
            os.sched_setaffinity(0, allowed)
        moved.result()


FORK = """
import os, sys, edge
model = edge.load(sys.argv[1], threads=3)
expected = model.logits([1, 2, 3])
if os.fork() == 0:
    other = edge.load(sys.argv[1], threads=3)
    same = (other.logits([1, 2, 3]) == expected).all() and (model.logits([1, 2, 3]) == expected).all()
    names = [open(f"/proc/self/task/{task}/comm").read() for task in os.listdir("/proc/self/task")]
    model.close()
    print(same, names.count("edge-worker\\n"), flush=True)
    os._exit(0)
os.wait()
"""


def test_a_forked_child_starts_workers_of_its_own(small_folder):
    output = subprocess.check_output([sys.executable, "-c", FORK, small_folder], text=True, timeout=120)
    assert output == "True 4\n"


@pytest.mark.parametrize("kv", ["q8", "f16"])
@pytest.mark.parametrize("isa", edge.isas())
def test_an_overflow_reaches_no_earlier_row_or_later_request(small_folder, tmp_path, isa, kv):
    folder = shutil.copytree(small_folder, tmp_path / "model")
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    tensors["model.embed_tokens.weight"][:, 0] = np.where(np.arange(SMALL_VOCABULARY) == 7, 100, 0)
    tensors["model.layers.0.self_attn.v_proj.weight"][:, 0] = 3e38
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    with edge.load(folder, quant="F32", isa=isa, kv=kv) as model:
        expected = model.logits([1, 2, 3])
        assert_same_bits(model.logits([1, 2, 3, 7])[:3], expected)
        assert_same_bits(model.logits([1, 2, 3]), expected)
