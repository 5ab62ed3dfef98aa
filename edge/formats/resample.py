"""Resizes pixels as Pillow's filters do, but in arithmetic that gives the same result on every machine.

Pillow computes its weights with the C library's sine, and with whatever its compiler fuses.
"""

import math

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.uint8]  # [rows, columns, 3]
Reals = NDArray[np.float64]

_BITS = 22  # of a weight's fraction; sums of bytes times weights then fit in an int32


def _bicubic(x: Reals) -> Reals:
    """Keys' kernel, with a = -0.5."""
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2)


def _sinc(x: Reals) -> Reals:
    """sin(pi x) / (pi x), by its Taylor series, which is accurate enough up to x = 3."""
    total, square = np.ones_like(x), (math.pi * x) * (math.pi * x)
    for term in range(25, 0, -1):
        total = 1 - total * square / (2 * term * (2 * term + 1))
    return total


def _lanczos(x: Reals) -> Reals:
    return _sinc(x) * _sinc(x / 3)


_FILTERS = {"bicubic": (_bicubic, 2), "lanczos": (_lanczos, 3)}  # each with its radius


def resized(pixels: Pixels, width: int, height: int, filter: str) -> Pixels:
    narrowed = _with_rows(pixels.swapaxes(0, 1), width, filter)
    return _with_rows(narrowed.swapaxes(0, 1), height, filter)


def _with_rows(pixels: Pixels, count: int, filter: str) -> Pixels:
    if count == len(pixels):
        return pixels
    kernel, radius = _FILTERS[filter]
    step = len(pixels) / count
    spread, centres = max(step, 1), (np.arange(count) + 0.5) * step
    first = np.floor(centres - radius * spread + 0.5).astype(np.intp)
    sources = first + np.arange(math.ceil(2 * radius * spread))[:, None]  # [taps, rows]
    distances = np.abs(sources + 0.5 - centres) / spread
    inside = (distances < radius) & (sources >= 0) & (sources < len(pixels))
    shares = kernel(np.minimum(distances, radius)) * inside
    weights = np.rint(shares / np.add.accumulate(shares)[-1] * (1 << _BITS)).astype(np.int32)

    rows = np.ascontiguousarray(pixels).reshape(len(pixels), -1)
    sums = np.full((count, rows.shape[1]), 1 << (_BITS - 1), np.int32)
    for source, weight in zip(sources.clip(0, len(pixels) - 1), weights, strict=True):
        sums += rows[source] * weight[:, None]
    return (sums >> _BITS).clip(0, 255).astype(np.uint8).reshape(count, -1, 3)
