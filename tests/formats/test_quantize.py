"""Packing loses nothing, so equal packed bytes mean equal codes and scales."""

import ctypes
import hashlib

import numpy as np
import pytest

from edge.errors import ModelError
from edge.formats import mixture
from edge.formats.checkpoint import Tensor
from edge.formats.plan import QUANTS
from edge.formats.quantize import QUANTIZERS
from edge.formats.safetensors import read_safetensors
from tests.formats.samples import Type, packed_bytes, tensor_of, values_of
from tests.formats.unpack import unpack
from tests.model_files import ggml_quantize
from tools.fixtures import llamacpp

ROUNDED = [quant for quant in QUANTS if quant != mixture.NAME]  # these have one right answer
SEARCHED = ["Q4_K", "Q6_K"]


@pytest.fixture(scope="module")
def real_matrix(model_folder):
    return read_safetensors(model_folder).tensors["model.layers.3.mlp.down_proj.weight"]


def awkward_values():
    rng = np.random.default_rng(0)
    spread = rng.normal(size=(301, 64)) * 10.0 ** rng.uniform(-9, 3, (301, 1))
    halves = rng.integers(-253, 254, (40, 64)) / 2  # with a scale of 1, half of these are ties
    halves[:, ::32] = 127
    near_halves = np.nextafter(np.float32(halves), np.float32(0))
    near_halves[:, ::32], near_halves[:, 1] = 127, 0.5 - 2.0**-25
    equal_extremes = rng.integers(-8, 9, (40, 64))
    return np.vstack([spread, halves, near_halves, equal_extremes, np.zeros((1, 64)), np.full((1, 64), -3)])


@pytest.mark.parametrize("source", ["F32", "F16", "BF16"])
@pytest.mark.parametrize("quant", ROUNDED)
def test_bytes_equal_the_gguf_packages(source, quant):
    values = awkward_values()
    tensor = tensor_of(np.where(abs(values) < 2.0**-24, 0, values), source)
    theirs = tensor_of(values_of(tensor), quant)
    assert packed_bytes(tensor, layout=quant).tobytes() == packed_bytes(theirs).tobytes()


@pytest.mark.parametrize("quant", ROUNDED)
def test_real_weights_too(real_matrix, quant):
    theirs = tensor_of(values_of(real_matrix), quant)
    assert packed_bytes(real_matrix, layout=quant).tobytes() == packed_bytes(theirs).tobytes()


@pytest.mark.parametrize(("quant", "code"), [("Q8_0", 0), ("Q4_0", 0x88), ("Q4_1", 0)])
def test_denormal_blocks_get_the_code_of_zero(quant, code):
    data = packed_bytes(tensor_of(np.tile(np.linspace(0, 1e-39, 32), (16, 1))), layout=quant)
    assert not unpack(data, quant, 32).any()
    assert (data[-256:] == code).all()


@pytest.mark.parametrize("quant", ["Q4_1", "Q5_1"])
def test_the_sign_of_a_zero_minimum_does_not_matter(quant):
    zeros = np.random.default_rng(0).choice([0.0, -0.0], (64, 32))
    assert not packed_bytes(tensor_of(zeros), layout=quant).any()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("quant", ["F16", "BF16", *QUANTIZERS])
def test_weights_that_overflow_are_refused(quant):
    largest = np.finfo(np.float32).max
    with pytest.raises(ModelError, match=f"tensor sample has weights that are too large for {quant}"):
        packed_bytes(tensor_of([[largest, -largest] * 128]), layout=quant)


def requantised(values, layout):
    return unpack(packed_bytes(tensor_of(values), layout=layout), layout, values.shape[1])[: len(values)]


def squared_errors(values, layout):
    """Ours and ggml's."""
    data = ggml_quantize(ctypes.CDLL(llamacpp.ggml_base()), values, Type[layout])
    theirs = values_of(Tensor("theirs", layout, values.shape, data.ravel()))
    return [
        np.square(each - values, dtype=np.float64).sum() for each in (requantised(values, layout), theirs)
    ]


@pytest.mark.parametrize(("layout", "limit"), [("Q4_K", 0.99), ("Q6_K", 0.92)])
def test_the_search_comes_closer_to_real_weights_than_ggmls(real_matrix, layout, limit):
    ours, theirs = squared_errors(values_of(real_matrix), layout)
    assert ours < limit * theirs


AWKWARD_BLOCKS = {
    "subnormal scales": lambda x: x * 1e-4,
    "large": lambda x: x * 1e4,
    "positive": lambda x: abs(x) + 1,
    "negative": lambda x: -abs(x) - 1,
    "a positive outlier": lambda x: x + 60 * (np.arange(256) == 70),
    "a negative outlier": lambda x: x - 60 * (np.arange(256) == 70),
    "uneven sub-blocks": lambda x: x * np.repeat(0.5 ** np.arange(8), 32),
    "heavy tails": lambda x: x**3,
    "mostly zero": lambda x: x * (abs(x) > 2),
}


@pytest.mark.parametrize("layout", SEARCHED)
@pytest.mark.parametrize("name", AWKWARD_BLOCKS)
def test_the_search_keeps_up_with_ggmls_on_awkward_blocks(name, layout):
    values = np.float32(AWKWARD_BLOCKS[name](np.random.default_rng(0).normal(size=(200, 256))))
    ours, theirs = squared_errors(values, layout)
    assert ours < 1.05 * theirs


@pytest.mark.parametrize("layout", SEARCHED)
def test_the_search_keeps_zeros_and_constants(layout):
    values = np.float32([[0], [-0.0], [1e-39], [-3], [0.25]]).repeat(256, axis=1)
    np.testing.assert_allclose(requantised(values, layout), values, rtol=0.01, atol=1e-38)


@pytest.mark.parametrize(
    ("layout", "pinned"),
    [
        ("Q4_K", "59c92e8455c57cc80263151946c9ecd17e824e21ffb8cee2b8f727162116455d"),
        ("Q6_K", "920174fc8d03174c3729fdce41ad704bd398a068ee8abaa3603853778b8ccd2f"),
    ],
)
def test_the_search_gives_pinned_bytes(real_matrix, layout, pinned):
    """The kernel checker shows that ARM gets the same. A change to them must raise FORMAT_VERSION."""
    assert hashlib.sha256(packed_bytes(real_matrix, layout=layout)).hexdigest() == pinned
