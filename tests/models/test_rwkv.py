"""RWKV against its makers' code, rwkv.cpp and llama.cpp, and on every path."""

import functools
import os
import random
import struct

import numpy as np
import pytest
import torch

import edge
from edge.config.phase import Phase
from edge.engines.protocol import Run
from tests.native.builds import ARM_CPUS, emulated
from tests.small_models import assert_same_bits, small_tokens
from tools.fixtures import random_rwkv
from tools.fixtures.replay import replay
from tools.fixtures.rwkv_cpp import RwkvCpp

VERSIONS = (4, 5, 6, 7)
TOKENS = small_tokens(150)


def shape_of(version, vocabulary=256):
    return random_rwkv.Shape(version, 192, 224, 3, vocabulary, head_size=96 if version == 5 else 64)


def distance(logits, expected):
    return np.sqrt(np.square(logits - expected).mean())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("rwkv")


@pytest.fixture(scope="module")
def bin_file(folder):
    @functools.cache
    def make(version):
        shape, path = shape_of(version), folder / f"{version}.bin"
        random_rwkv.write_bin(path, shape, random_rwkv.checkpoint(shape))
        return path

    return make


@pytest.fixture(scope="module")
def gguf_file(folder):
    @functools.cache
    def make(version, outtype):
        shape, path = shape_of(version, 512), folder / f"{version}-{outtype}.gguf"
        random_rwkv.write_gguf(path, shape, random_rwkv.checkpoint(shape), outtype, halve_every=2)
        return path

    return make


@pytest.fixture(scope="module")
def oracle(folder):
    """The logits of the rwkv package."""
    os.environ |= {"RWKV_V7_ON": "1", "RWKV_JIT_ON": "0"}
    from rwkv import model as package

    # With version 7 on, its class takes the name of the older versions' class.
    older = next(kind for kind in package.MyModule.__subclasses__() if kind.__name__ == "RWKV")

    @functools.cache
    def logits(shape):
        stem = folder / f"{shape.version}-{shape.vocabulary}"
        tensors = random_rwkv.checkpoint(shape)
        torch.save({name: torch.from_numpy(tensor) for name, tensor in tensors.items()}, f"{stem}.pth")
        model = (package.RWKV_x070 if shape.version == 7 else older)(str(stem), "cpu fp32")
        return model.forward(TOKENS, None, full_output=True)[0].numpy()

    return logits


def published(shared_data, name):
    """Our logits and rwkv.cpp's for its unquantised model."""
    version = "-".join(name.split("-")[:2])
    with edge.load(shared_data / "rwkv" / f"tiny-rwkv-{name}.bin") as model:
        logits = model.logits(model.tokenize('"in'))[-1]
    return logits, np.fromfile(shared_data / "rwkv" / f"expected-logits-{version}.bin", "<f4")


@pytest.mark.parametrize(
    "name", ["4v0-660K-FP32", "5v1-730K-FP32", "5v2-730K-FP32", "7v0-834K-FP32", "7v0-834K-FP16"]
)
def test_trained_models_give_their_published_logits(shared_data, name):
    np.testing.assert_allclose(*published(shared_data, name), rtol=0, atol=2e-5)


# The sum of the differences, as rwkv.cpp's own tests record it for each file, with their margin.
@pytest.mark.parametrize(
    ("name", "theirs"), [("5v2-730K-Q5_1", 48.069), ("6v0-3m-Q5_1", 3.577), ("7v0-834K-Q5_0", 0.0647)]
)
def test_quantised_models_are_as_close_as_in_rwkv_cpp(shared_data, name, theirs):
    logits, expected = published(shared_data, name)
    assert abs((logits - expected).sum()) <= 1.05 * theirs
    assert np.corrcoef(logits, expected)[0, 1] > 0.99


@pytest.mark.parametrize("version", VERSIONS)
def test_bin_files_agree_with_the_rwkv_package(bin_file, oracle, monkeypatch, version):
    monkeypatch.setattr("edge.models.rwkv5.EPSILON", 64e-5)
    with edge.load(bin_file(version)) as model:
        np.testing.assert_allclose(model.logits(TOKENS), oracle(shape_of(version)), rtol=0, atol=2e-4)


@pytest.mark.parametrize("version", [6, 7])
def test_gguf_files_agree_with_the_rwkv_package(gguf_file, oracle, version):
    with edge.load(gguf_file(version, "f32")) as model:
        np.testing.assert_allclose(model.logits(TOKENS), oracle(shape_of(version, 512)), rtol=0, atol=2e-4)


@pytest.mark.parametrize(("quant", "bound"), [("Q8_0", 0.1), ("Q4_0", 0.8)])
@pytest.mark.parametrize("version", [6, 7])
def test_a_quantised_gguf_is_as_close_as_in_llama_cpp(gguf_file, oracle, tmp_path, version, quant, bound):
    import llama_cpp

    file, options = tmp_path / "quantised.gguf", llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{quant}")
    assert not llama_cpp.llama_model_quantize(bytes(gguf_file(version, "f32")), bytes(file), options)
    distances = {}
    for engine in ("native", "llamacpp"):
        with edge.load(file, engine=engine) as model:
            distances[engine] = distance(model.logits(TOKENS), oracle(shape_of(version, 512)))
    assert distances["native"] < 1.05 * distances["llamacpp"] < bound


def test_version_4_agrees_with_the_rwkv_cpp_package(bin_file):
    peer = RwkvCpp(bin_file(4), threads=1)
    with edge.load(bin_file(4)) as model:
        np.testing.assert_allclose(model.logits(TOKENS)[-1], peer.read(TOKENS), rtol=0, atol=2e-4)
    peer.close()


@pytest.mark.parametrize("quant", [None, "Q4_0"])
@pytest.mark.parametrize("version", VERSIONS)
def test_the_same_bits_on_every_path(bin_file, version, quant):
    with edge.load(bin_file(version), quant=quant, isa="scalar") as model:
        expected = model.logits(TOKENS)
    for isa in edge.isas()[1:]:
        with edge.load(bin_file(version), quant=quant, isa=isa) as model:
            for batch, threads in ((1, 2), (3, 4), (7, 1), (64, 3), (512, 2)):
                model.configure(batch=batch, threads=threads)
                assert_same_bits(model.logits(TOKENS), expected)


@pytest.mark.parametrize("cpu", ARM_CPUS)
@pytest.mark.parametrize("version", VERSIONS)
def test_the_same_bits_on_arm(bin_file, version, cpu):
    rows = [(0, position, token, position > 14) for position, token in enumerate(TOKENS[:22])]
    with edge.load(bin_file(version), quant="Q4_0") as model:
        steps = [rows[:18], rows[18:21], rows[21:]]
        logits = replay(emulated(cpu, "edge-replay"), model, ARM_CPUS[cpu][-1], 2, steps)
        assert_same_bits(logits, model.logits(TOKENS[:22])[15:])


@pytest.mark.parametrize("version", [4, 7])
def test_sequences_that_are_mixed_forked_and_reused_equal_solitary_ones(bin_file, version):
    choose = random.Random(version)
    with edge.load(bin_file(version)) as model, edge.load(bin_file(version)) as solitary:
        engine = model.engine
        texts = {engine.open(): []}
        for _ in range(40):
            sequence, action = choose.choice(list(texts)), choose.random()
            if action < 0.4 and engine.room():
                texts[engine.fork(sequence)] = list(texts[sequence])
            elif action < 0.55:
                engine.truncate(sequence, 0)
                texts[sequence] = []
            elif action < 0.7:
                engine.release(sequence)
                del texts[sequence]
                texts[engine.open()] = []
            runs = []
            for sequence in choose.sample(list(texts), min(len(texts), 3)):
                runs.append(Run(sequence, small_tokens(choose.choice([1, 2, 19]), choose.randrange(999)), 1))
                texts[sequence] += runs[-1].tokens
            logits = engine.step(runs, Phase(choose.randint(1, 4), (), 512))
            assert_same_bits(logits, np.stack([solitary.logits(texts[run.sequence])[-1] for run in runs]))


def test_a_recurrent_sequence_is_not_cut_back(bin_file):
    with edge.load(bin_file(7)) as model:
        sequence = model.engine.open()
        model.engine.step([Run(sequence, TOKENS[:5], 0)], Phase(1, (), 512))
        with pytest.raises(edge.EdgeError, match="can't go back"):
            model.engine.truncate(sequence, 3)


def test_a_state_that_an_interrupt_left_ahead_is_never_used(bin_file, monkeypatch):
    with edge.load(bin_file(7)) as model:
        engine, phase = model.engine, Phase(1, (), 512)
        sequence, step = engine.open(), engine.program.step
        engine.step([Run(sequence, TOKENS[:5], 0)], phase)

        def interrupted(*arguments):
            step(*arguments)
            raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(engine.program, "step", interrupted)
            engine.step([Run(sequence, TOKENS[5:9], 1)], phase)
        for use in (
            lambda: engine.step([Run(sequence, TOKENS[5:9], 1)], phase),
            lambda: engine.fork(sequence),
        ):
            with pytest.raises(edge.EdgeError, match="interrupted"):
                use()
        engine.truncate(sequence, 0)
        again = engine.step([Run(sequence, TOKENS[:9], 1)], phase).copy()
        assert_same_bits(again, model.logits(TOKENS[:9])[-1:])


def patched(data, offset, number):
    return data[:offset] + struct.pack("<I", number) + data[offset + 4 :]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:10], "cut off: it ends inside a header"),
        (lambda data: data[:30], "cut off: it ends inside a header"),
        (lambda data: data[:-1], "cut off.*head.weight"),
        (lambda data: data[: data.index(b"head.weight") - 20], "head.weight is missing"),
        (lambda data: data[:24], "cut off, or its first layer"),
        (lambda data: data + bytes(40), "no tensor at byte"),
        (lambda data: patched(data, 4, 102), "its version is 102"),
        (lambda data: patched(data, 12, 128), "emb.weight has shape"),
        (lambda data: patched(data, 16, 2), "blocks.2"),
        (lambda data: patched(data, 16, 2**31 - 1), "blocks.3.ln1.weight is missing"),
        (lambda data: patched(data, 32, 5), "emb.weight has type 5"),
        (lambda data: patched(data, 32, 2), "before May 2023"),
        (lambda data: patched(data, 36, 2**32 - 1), "cut off.*emb.weight"),
    ],
)
def test_a_damaged_file_is_refused(bin_file, tmp_path, damage, cause):
    path = tmp_path / "damaged.bin"
    path.write_bytes(damage(bin_file(4).read_bytes()))
    with pytest.raises(edge.EdgeError, match=cause):
        edge.load(path)
