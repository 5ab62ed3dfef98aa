"""The real model's logits on every path."""

import itertools

import pytest

import edge
from tests.native.builds import ARM_CPUS, emulated
from tests.small_models import assert_same_bits, small_tokens
from tools.fixtures.replay import replay

BATCHES = (1, 3, 7, 64, 512)


@pytest.fixture(scope="module", params=["q8", "f16"])
def kv(request):
    return request.param


@pytest.fixture(scope="module")
def expected(gguf_mixed, kv, prose):
    with edge.load(gguf_mixed, kv=kv) as model:
        return model.logits(prose)


@pytest.mark.parametrize("isa", edge.isas())
def test_batches_threads_and_instruction_sets(gguf_mixed, kv, prose, expected, isa):
    """The scalar kernels are too slow for more than a few tokens here; the small model takes them further."""
    with edge.load(gguf_mixed, kv=kv, isa=isa) as model:
        for batch, threads in itertools.product(BATCHES, (1, 2, 3, 4)):
            count = min(len(prose), 2 * batch + 9) if threads == 2 or batch < 512 else 140
            if isa == "scalar":
                count = {(1, 1): 2, (3, 2): 5, (7, 3): 9, (64, 4): 9, (512, 2): 20}.get((batch, threads))
            if count:
                model.configure(batch=batch, threads=threads)
                assert_same_bits(model.logits(prose[:count]), expected[:count])


@pytest.mark.parametrize(("batch", "threads"), [(1, 2), (3, 4), (7, 3), (64, 1)])
def test_small_batches_past_the_first_span(model_name, prose, batch, threads):
    with edge.load(model_name, quant="Q4_0", batch=512) as model:
        whole = model.logits(prose[:540])
        model.configure(batch=batch, threads=threads)
        assert_same_bits(model.logits(prose[:540]), whole)


def test_the_scalar_kernels_over_several_spans(small_folder, kv):
    tokens = small_tokens(1100)
    with (
        edge.load(small_folder, kv=kv, isa="scalar") as slow,
        edge.load(small_folder, kv=kv, batch=3) as fast,
    ):
        assert slow.fingerprint == fast.fingerprint
        assert_same_bits(fast.logits(tokens), slow.logits(tokens))


def steps_of(tokens, sizes, wanted):
    rows = ((0, position, token, position in wanted) for position, token in enumerate(tokens))
    return [list(itertools.islice(rows, size)) for size in sizes]


@pytest.mark.parametrize("cpu", ARM_CPUS)
def test_arm_on_the_real_model(gguf_mixed, kv, prose, expected, cpu):
    wanted = [13, 14, 16, 17]
    with edge.load(gguf_mixed, kv=kv) as model:
        steps = steps_of(prose, (14, 3, 1), wanted)
        assert_same_bits(
            replay(emulated(cpu, "edge-replay"), model, ARM_CPUS[cpu][-1], 2, steps), expected[wanted]
        )


@pytest.mark.parametrize("cpu", ARM_CPUS)
def test_arm_over_two_spans(small_folder, kv, cpu):
    tokens = small_tokens(560)
    with edge.load(small_folder, kv=kv, quant="Q4_0") as model:
        steps = steps_of(tokens, (300, 243, 7, 4, 3, 2, 1), range(560))
        assert_same_bits(
            replay(emulated(cpu, "edge-replay"), model, ARM_CPUS[cpu][-1], 3, steps), model.logits(tokens)
        )
