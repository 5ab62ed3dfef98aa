"""GGUF's block types, each decoded into the parts that docs/core.md arranges. No value is changed."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge.formats.floats import FLOAT_TYPES

Bytes = NDArray[np.uint8]


@dataclass(frozen=True)
class Units:
    """n quantisation blocks, each 32 or 256 columns of one row."""

    scales: Bytes  # [n, 2 or 4]: the f16 `d`, then `m` or `dmin` if there is one. In MXFP4, [n, 1]
    codes: Bytes  # [n, columns]. With a codebook, [n, bytes]: each block's indices and signs
    sub_scales: Bytes | None = None  # [n, a multiple of 4], as the layout's header holds them


@dataclass(frozen=True)
class BlockType:
    columns: int  # in one block
    size: int  # a block's bytes in a file
    planes: tuple[int, ...]  # how the layout divides a code's bits, lowest first; empty with a codebook
    decode: Callable[[Bytes], Units]  # from [n, size]
    exponent_scale: bool = False  # `d` is one byte, a float32's exponent field, instead of an f16


def _fields(data: Bytes, width: int, run: int) -> Bytes:
    """Split bytes into fields of `width` bits: each `run` bytes give all their lowest fields, and so on."""
    runs = np.ascontiguousarray(data).reshape(-1, run)
    fields = [(runs >> shift) & ((1 << width) - 1) for shift in range(0, 8, width)]
    return np.stack(fields, axis=1).reshape(len(data), -1)


def _join(low: Bytes, width: int, high: Bytes) -> Bytes:
    """Put `high` above the `width` bits of `low`."""
    return low | high * np.uint8(1 << width)


def _five_bits(data: Bytes) -> Bytes:
    return _join(_fields(data[:, 4:], 4, 16), 4, np.unpackbits(data[:, :4], axis=1, bitorder="little"))


def _signed_six_bits(low: Bytes, high: Bytes) -> Bytes:
    return _join(low, 4, high) - np.uint8(32)  # wraps into two's complement


def _k_sub_scales(data: Bytes) -> Bytes:
    """Q4_K's and Q5_K's eight `s` and eight `n`, from the file's twelve bytes to the layout's."""
    first_s, first_n, rest = data[:, :4], data[:, 4:8], data[:, 8:]
    last_s = (rest & 15) | (first_s >> 6) << 4
    last_n = (rest >> 4) | (first_n >> 6) << 4
    lines = [(low & 63) | (last_n >> 2 * i) << 6 for i, low in enumerate((first_s, last_s, first_n))]
    return np.concatenate(lines, axis=1)


def _q8_0(data: Bytes) -> Units:
    return Units(data[:, :2], data[:, 2:])


def _q4_0(data: Bytes) -> Units:
    return Units(data[:, :2], _fields(data[:, 2:], 4, 16))


def _q4_1(data: Bytes) -> Units:
    return Units(data[:, :4], _fields(data[:, 4:], 4, 16))


def _q5_0(data: Bytes) -> Units:
    return Units(data[:, :2], _five_bits(data[:, 2:]))


def _q5_1(data: Bytes) -> Units:
    return Units(data[:, :4], _five_bits(data[:, 4:]))


def _iq4_xs(data: Bytes) -> Units:
    sub_scales = _signed_six_bits(_fields(data[:, 4:8], 4, 1), _fields(data[:, 2:4], 2, 1))
    return Units(data[:, :2], _fields(data[:, 8:], 4, 16), sub_scales)


def _q2_k(data: Bytes) -> Units:
    return Units(data[:, 80:], _fields(data[:, 16:80], 2, 32), data[:, :16])


def _q3_k(data: Bytes) -> Units:
    codes = _join(_fields(data[:, 32:96], 2, 32), 2, _fields(data[:, :32], 1, 32))
    sub_scales = _signed_six_bits(_fields(data[:, 96:104], 4, 8), _fields(data[:, 104:108], 2, 4))
    return Units(data[:, 108:], codes, sub_scales)


def _q4_k(data: Bytes) -> Units:
    return Units(data[:, :4], _fields(data[:, 16:], 4, 32), _k_sub_scales(data[:, 4:16]))


def _q5_k(data: Bytes) -> Units:
    codes = _join(_fields(data[:, 48:], 4, 32), 4, _fields(data[:, 16:48], 1, 32))
    return Units(data[:, :4], codes, _k_sub_scales(data[:, 4:16]))


def _q6_k(data: Bytes) -> Units:
    codes = _join(_fields(data[:, :128], 4, 64), 4, _fields(data[:, 128:192], 2, 32))
    return Units(data[:, 208:], codes, data[:, 192:208])


def _mxfp4(data: Bytes) -> Units:
    """The kernels' values are FP4's doubled, so the exponent is one less than the file's.

    A block of zeros gets the scale 0, whatever the file gives it.
    """
    zeros = ~(data[:, 1:] & 0x77).any(axis=1, keepdims=True)
    exponents = np.where(zeros & (data[:, :1] != 255), np.uint8(0), np.maximum(data[:, :1], 2) - np.uint8(1))
    return Units(exponents, _fields(data[:, 1:], 4, 16))


def _bytes_of(fields: Bytes, width: int) -> Bytes:
    """The reverse of `_fields` with a run of 1."""
    step = 8 // width
    packed: Bytes = np.bitwise_or.reduce([fields[:, i::step] << i * width for i in range(step)])
    return packed


def _high_planes(high: Bytes, width: int) -> Bytes:
    """The bits of [n, indices] past the eighth, as a plane of `width` bits for each 32 indices."""
    groups = high.reshape(-1, 8 // width, 4 * width)  # those that share a shift lie together
    return _bytes_of(groups.transpose(0, 2, 1).reshape(len(high), -1), width)


def _with_parity(signs: Bytes) -> Bytes:
    """From seven signs to eight. The last one makes the number of negative weights even."""
    parity = signs ^ signs >> 4
    parity ^= parity >> 2
    parity ^= parity >> 1
    return _join(signs, 7, (parity & 1).astype(np.uint8))


def _split_words(data: Bytes) -> tuple[Bytes, Bytes]:
    """IQ2_XXS and IQ3_XXS give each block a word: four times seven signs, then the sub-scale."""
    words = np.ascontiguousarray(data).view("<u4").reshape(-1, 8, 1)
    signs = (words >> np.arange(0, 28, 7, dtype=np.uint32) & 127).astype(np.uint8)
    return _with_parity(signs), _bytes_of((words[..., 0] >> 28).astype(np.uint8), 4)


def _codebook_units(data: Bytes, indices: Bytes, signs: Bytes, *header: Bytes) -> Units:
    """`indices` are their low bytes, and `signs` have a byte for each eight columns."""
    # A block's signs go from bit c of byte k to bit k + 4 * (c // 4) of byte c % 4.
    words = np.ascontiguousarray(signs).reshape(len(data), 32).view("<u4")
    for distance, mask in ((7, 0x00AA00AA), (14, 0x0000CCCC)):  # transposes squares of 2 bits, then of 4
        swapped = (words ^ words >> distance) & np.uint32(mask)
        words = words ^ swapped ^ swapped << distance
    blocks = [part.reshape(len(data), 8, -1) for part in (indices, words.view(np.uint8))]
    return Units(data[:, :2], np.concatenate(blocks, axis=2).reshape(len(data), -1), np.hstack(header))


def _iq2_xxs(data: Bytes) -> Units:
    blocks = data[:, 2:].reshape(-1, 8, 8)
    return _codebook_units(data, blocks[..., :4], *_split_words(blocks[..., 4:]))


def _iq2_xs(data: Bytes) -> Units:
    low, high = data[:, 2:66:2], data[:, 3:66:2]
    signs, ninth = high >> np.uint8(1), high & np.uint8(1)
    return _codebook_units(data, low, _with_parity(signs), data[:, 66:], _high_planes(ninth, 1))


def _iq2_s(data: Bytes) -> Units:
    high = _high_planes(_fields(data[:, 66:74], 2, 1), 2)
    return _codebook_units(data, data[:, 2:34], data[:, 34:66], data[:, 74:], high)


def _iq3_xxs(data: Bytes) -> Units:
    return _codebook_units(data, data[:, 2:66], *_split_words(data[:, 66:]))


def _iq3_s(data: Bytes) -> Units:
    high = _high_planes(_fields(data[:, 66:74], 1, 1), 1)
    return _codebook_units(data, data[:, 2:66], data[:, 74:106], data[:, 106:], high)


BLOCK_TYPES = {
    "Q8_0": BlockType(32, 34, (8,), _q8_0),
    "Q4_0": BlockType(32, 18, (4,), _q4_0),
    "Q4_1": BlockType(32, 20, (4,), _q4_1),
    "Q5_0": BlockType(32, 22, (4, 1), _q5_0),
    "Q5_1": BlockType(32, 24, (4, 1), _q5_1),
    "IQ4_NL": BlockType(32, 18, (4,), _q4_0),  # only the codes' meaning differs
    "IQ4_XS": BlockType(256, 136, (4,), _iq4_xs),
    "Q2_K": BlockType(256, 84, (2,), _q2_k),
    "Q3_K": BlockType(256, 110, (2, 1), _q3_k),
    "Q4_K": BlockType(256, 144, (4,), _q4_k),
    "Q5_K": BlockType(256, 176, (4, 1), _q5_k),
    "Q6_K": BlockType(256, 210, (4, 2), _q6_k),
    "MXFP4": BlockType(32, 17, (4,), _mxfp4, exponent_scale=True),
    "IQ2_XXS": BlockType(256, 66, (), _iq2_xxs),
    "IQ2_XS": BlockType(256, 74, (), _iq2_xs),
    "IQ2_S": BlockType(256, 82, (), _iq2_s),
    "IQ3_XXS": BlockType(256, 98, (), _iq3_xxs),
    "IQ3_S": BlockType(256, 110, (), _iq3_s),
}

TYPES = (*FLOAT_TYPES, *BLOCK_TYPES)


def stored_size(type: str, shape: tuple[int, ...]) -> int:
    """The bytes of a tensor in a file."""
    if type in FLOAT_TYPES:
        return math.prod(shape) * FLOAT_TYPES[type].size
    return math.prod(shape) // BLOCK_TYPES[type].columns * BLOCK_TYPES[type].size
