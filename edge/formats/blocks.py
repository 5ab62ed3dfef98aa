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

    scales: Bytes  # [n, 2 or 4]: the f16 `d`, then `m` or `dmin` if there is one
    codes: Bytes  # [n, columns]
    sub_scales: Bytes | None = None  # [n, a multiple of 4], as the layout's header holds them


@dataclass(frozen=True)
class BlockType:
    columns: int  # in one block
    size: int  # a block's bytes in a file
    planes: tuple[int, ...]  # how the layout divides a code's bits, lowest first
    decode: Callable[[Bytes], Units]  # from [n, size]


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
}

TYPES = (*FLOAT_TYPES, *BLOCK_TYPES)


def stored_size(type: str, shape: tuple[int, ...]) -> int:
    """The bytes of a tensor in a file."""
    if type in FLOAT_TYPES:
        return math.prod(shape) * FLOAT_TYPES[type].size
    return math.prod(shape) // BLOCK_TYPES[type].columns * BLOCK_TYPES[type].size
