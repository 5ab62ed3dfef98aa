"""Packing loses nothing, so equal packed bytes mean equal codes and scales."""

import numpy as np
import pytest

from edge.errors import ModelError
from edge.formats.plan import QUANTS
from edge.formats.quantize import QUANTIZERS
from edge.formats.safetensors import read_safetensors
from tests.formats.samples import packed_bytes, tensor_of, values_of
from tests.formats.unpack import unpack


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
@pytest.mark.parametrize("quant", QUANTS)
def test_bytes_equal_the_gguf_packages(source, quant):
    values = awkward_values()
    tensor = tensor_of(np.where(abs(values) < 2.0**-24, 0, values), source)
    theirs = tensor_of(values_of(tensor), quant)
    assert packed_bytes(tensor, layout=quant).tobytes() == packed_bytes(theirs).tobytes()


@pytest.mark.parametrize("quant", QUANTS)
def test_real_weights_too(model_folder, quant):
    tensor = read_safetensors(model_folder).tensors["model.layers.3.mlp.down_proj.weight"]
    theirs = tensor_of(values_of(tensor), quant)
    assert packed_bytes(tensor, layout=quant).tobytes() == packed_bytes(theirs).tobytes()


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
        packed_bytes(tensor_of([[largest, -largest] * 16]), layout=quant)
