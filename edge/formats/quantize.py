"""Quantises blocks of floats to the codes and scales that GGUF files hold.

Every step is one float32 operation that IEEE 754 defines exactly, so all machines get the same bytes.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from edge._core import ffi, lib
from edge.formats.blocks import Bytes, Units
from edge.formats.floats import narrow

Floats = NDArray[np.float32]

_TINY = np.float32(2.0**-100)
_ALMOST_HALF = np.float32(0.5 - 2.0**-25)


def _inverse(d: Floats) -> Floats:
    """1 / d, but 0 for a tiny d, whose inverse could overflow: casting infinity varies between machines."""
    inverse = np.zeros_like(d)
    np.divide(np.float32(1), d, out=inverse, where=np.abs(d) >= _TINY)
    return inverse


def _extreme(blocks: Floats) -> Floats:
    """[n, 1]: the first value of the largest magnitude."""
    return np.take_along_axis(blocks, np.abs(blocks).argmax(axis=1, keepdims=True), axis=1)


def _signed(blocks: Floats) -> Units:
    d: Floats = np.divide(np.abs(_extreme(blocks)), np.float32(127))
    scaled = blocks * _inverse(d)
    scaled += np.copysign(_ALMOST_HALF, scaled)  # the cast truncates, so halves round away from zero
    return Units(narrow(d, "F16"), scaled.astype(np.int8).view(np.uint8))


def _centred(blocks: Floats, bits: int) -> Units:
    middle = 1 << (bits - 1)
    d = _extreme(blocks) / np.float32(-middle)
    scaled = blocks * _inverse(d)
    scaled += np.float32(middle + 0.5)
    return Units(narrow(d, "F16"), np.minimum(scaled.astype(np.uint8), np.uint8(2 * middle - 1)))


def _ranged(blocks: Floats, bits: int) -> Units:
    top = (1 << bits) - 1
    # Which of 0 and -0 is the minimum depends on the vector unit. Adding zero makes it 0.
    low = blocks.min(axis=1, keepdims=True) + np.float32(0)
    high = blocks.max(axis=1, keepdims=True) + np.float32(0)
    d = (high - low) / np.float32(top)
    scaled = (blocks - low) * _inverse(d)
    scaled += np.float32(0.5)
    return Units(narrow(np.hstack([d, low]), "F16"), np.minimum(scaled.astype(np.uint8), np.uint8(top)))


def _searched(blocks: Floats, search: Callable[..., None], scales: int) -> tuple[Bytes, Bytes, Bytes]:
    """The f16 scales, the codes, and a byte for each sub-scale. native/core/quantize.c does the search."""
    halves, codes, sub_scales = (np.zeros((len(blocks), size), np.uint8) for size in (2 * scales, 256, 16))
    search(
        ffi.from_buffer("uint16_t[]", halves),
        ffi.from_buffer("uint8_t[]", sub_scales),
        ffi.from_buffer("uint8_t[]", codes),
        ffi.from_buffer("float[]", np.require(blocks, requirements=["C_CONTIGUOUS", "ALIGNED"])),
        len(blocks),
    )
    return halves, codes, sub_scales


def _q4_k(blocks: Floats) -> Units:
    scales, codes, sub_scales = _searched(blocks, lib.edge_quantize_q4_k, scales=2)
    last_n = sub_scales[:, 12:]  # the layout spreads these over the top bits of the other twelve
    lines = [sub_scales[:, 4 * i : 4 * i + 4] | (last_n >> 2 * i) << 6 for i in range(3)]
    return Units(scales, codes, np.hstack(lines))


def _q6_k(blocks: Floats) -> Units:
    return Units(*_searched(blocks, lib.edge_quantize_q6_k, scales=1))


# Each takes finite values, [n, a block's columns]. Values that are too large give an infinite scale.
QUANTIZERS: dict[str, Callable[[Floats], Units]] = {
    "Q8_0": _signed,
    "Q4_0": partial(_centred, bits=4),
    "Q4_1": partial(_ranged, bits=4),
    "Q5_0": partial(_centred, bits=5),
    "Q5_1": partial(_ranged, bits=5),
    "Q4_K": _q4_k,
    "Q6_K": _q6_k,
}
