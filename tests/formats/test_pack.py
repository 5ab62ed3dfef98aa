import numpy as np
import pytest

from edge.errors import ModelError
from edge.formats.blocks import BLOCK_TYPES, TYPES
from edge.formats.checkpoint import Tensor
from edge.formats.gguf import read_gguf
from edge.formats.pack import pack_matrix, pack_vector
from tests.formats.samples import packed_bytes, random_tensor, tensor_of, values_of
from tests.formats.unpack import LAYOUTS, unpack


def expected(tensor):
    values = values_of(tensor)
    return np.where(abs(values) < 2.0**-40, 0, values) if tensor.type in ("F32", "BF16") else values


@pytest.mark.parametrize("type", TYPES)
@pytest.mark.parametrize(("rows", "units"), [(1, 1), (15, 2), (16, 1), (17, 3), (50, 5)])
def test_packing_keeps_every_value(type, rows, units):
    columns = units * (LAYOUTS[type][0] if type in LAYOUTS else 7)
    tensor = random_tensor(type, rows, columns, seed=rows)
    values = unpack(packed_bytes(tensor), type, columns)
    assert len(values) == (rows + 15) // 16 * 16
    assert (values[:rows] == expected(tensor)).all()
    assert not values[rows:].any()


def test_a_file_from_ggml_keeps_every_value(gguf_mixed):
    tensors = read_gguf(gguf_mixed).tensors.values()
    by_type = {tensor.type: tensor for tensor in tensors if len(tensor.shape) == 2}
    assert by_type.keys() == set(TYPES)
    for type, tensor in by_type.items():
        assert (unpack(packed_bytes(tensor), type, tensor.shape[1]) == expected(tensor)).all(), type


@pytest.mark.parametrize("type", TYPES)
def test_padding_is_zero_bytes(type):
    tensor = random_tensor(type, 1, 256)
    data = packed_bytes(tensor)
    assert np.count_nonzero(data) <= len(data) // 16


@pytest.mark.parametrize("type", ["BF16", "Q5_1", "Q3_K"])
def test_a_large_matrix_is_reordered_and_comes_in_whole_tiles(type):
    tensor = random_tensor(type, 1001, 512)
    order = np.random.default_rng(1).permutation(1001)
    chunks = [unpack(chunk, type, 512) for chunk in pack_matrix(tensor, order)]
    assert len(chunks) > 2
    assert (np.concatenate(chunks)[:1001] == expected(tensor)[order]).all()


@pytest.mark.parametrize("type", ["F32", "BF16"])
def test_tiny_values_become_positive_zero(type):
    edge, below = 2.0**-40, 2.0**-40 * 255 / 256
    values, kept = [edge, -edge, below, -below, 1e-40, -0.0], np.float32([edge, -edge, 0, 0, 0, 0])
    assert unpack(packed_bytes(tensor_of([values], type)), type, 6)[0].tobytes() == kept.tobytes()
    assert pack_vector(tensor_of(values, type))[:24].tobytes() == kept.tobytes()


@pytest.mark.parametrize("type", ["F32", "F16", "BF16"])
def test_a_vector_is_padded_float32(type):
    values = np.arange(1.0, 18)
    packed = pack_vector(tensor_of(values, type), np.arange(17)[::-1]).view("<f4")
    assert packed.tolist() == [*values[::-1], *[0] * 15]


@pytest.mark.parametrize("type", ["F32", "F16", "BF16"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("layout", [None, "F16", "Q8_0", "Q4_1"])
def test_weights_must_be_finite(type, bad, layout):
    values = np.ones((20, 32))
    values[19, 5] = bad
    with pytest.raises(ModelError, match="tensor up has weights that are not finite"):
        packed_bytes(tensor_of(values, type, "up"), layout=layout)
    with pytest.raises(ModelError, match="tensor norm has weights that are not finite"):
        pack_vector(tensor_of(values[19], type, "norm"))


def mxfp4_block(exponent, codes):
    return Tensor("sample", "MXFP4", (1, 32), np.uint8([exponent, *[codes] * 16]))


@pytest.mark.parametrize(
    ("exponent", "codes"), [(128 - 56, 0xF1), (128 + 56, 0xF1), (0, 0), (1, 0x80), (30, 0x88), (254, 0x08)]
)
def test_mxfp4_keeps_its_extreme_scales_and_any_block_of_zeros(exponent, codes):
    tensor = mxfp4_block(exponent, codes)
    assert (unpack(packed_bytes(tensor), "MXFP4", 32)[:1] == values_of(tensor)).all()


@pytest.mark.parametrize("exponent", [0, 1, 2, 128 - 57, 128 + 57, 254])
def test_mxfp4_scales_that_the_kernels_could_not_keep_exact_are_refused(exponent):
    with pytest.raises(ModelError, match=r"tensor sample has MXFP4 scales outside 2\^-56 to 2\^56"):
        packed_bytes(mxfp4_block(exponent, 0x10))


@pytest.mark.parametrize("codes", [0, 0x10])
def test_mxfp4_scales_must_be_numbers(codes):
    with pytest.raises(ModelError, match="tensor sample has scales that are not finite"):
        packed_bytes(mxfp4_block(255, codes))


@pytest.mark.parametrize("type", [type for type in BLOCK_TYPES if type != "MXFP4"])
def test_scales_must_be_finite(type):
    first = {"Q2_K": 80, "Q3_K": 108, "Q6_K": 208}.get(type, 0)
    for scale in range(LAYOUTS[type][2]):
        tensor = random_tensor(type, 3, 256)
        tensor.data.reshape(-1, BLOCK_TYPES[type].size)[-1, first + 2 * scale + 1] = 0xFC
        with pytest.raises(ModelError, match="tensor sample has scales that are not finite"):
            packed_bytes(tensor)
