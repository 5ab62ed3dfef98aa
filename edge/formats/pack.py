"""Arranges tensors in the compute layouts of docs/core.md."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge.errors import ModelError
from edge.formats.blocks import BLOCK_TYPES, BlockType, Bytes, Units
from edge.formats.checkpoint import Tensor
from edge.formats.floats import FLOAT_TYPES, narrow, widen
from edge.formats.quantize import QUANTIZERS

TILE_ROWS = 16
_CHUNK_VALUES = 1 << 17  # small enough for the intermediate arrays to stay in the caches
# Scales lie within 2^-56 and 2^56. Below that, a product with the smallest activations could be denormal.
_MAX_EXPONENT = 56


def pack_matrix(
    tensor: Tensor, row_order: NDArray[np.int64] | None = None, layout: str | None = None
) -> Iterator[Bytes]:
    """Yield the packed bytes, some whole tiles at a time. A float tensor may be given another `layout`."""
    layout = layout or tensor.type
    rows = tensor.data.reshape(math.prod(tensor.shape[:-1]), -1)
    step = TILE_ROWS * max(1, _CHUNK_VALUES // (TILE_ROWS * tensor.shape[-1]))
    for start in range(0, len(rows if row_order is None else row_order), step):
        span = slice(start, start + step)
        chunk = rows[span] if row_order is None else rows[row_order[span]]
        if layout in FLOAT_TYPES:
            yield _tiles(_floats(tensor, chunk, layout), len(chunk)).view(np.uint8).ravel()
        else:
            yield _pack_units(_units(tensor, chunk, layout), BLOCK_TYPES[layout], len(chunk))


def pack_vector(tensor: Tensor, order: NDArray[np.int64] | None = None) -> Bytes:
    """Plain float32, padded with zeros to a multiple of 16 values."""
    bits = _floats(tensor, tensor.data, "F32")
    if order is not None:
        bits = bits[order]
    return np.pad(bits, (0, -len(bits) % TILE_ROWS)).view(np.uint8)


def _finite(data: Bytes, type: str) -> bool:
    kind = FLOAT_TYPES[type]
    return bool(kind.magnitudes(kind.bits(data)).max() < kind.infinity)


def _check_source(tensor: Tensor, data: Bytes, type: str, what: str) -> None:
    if not _finite(data, type):
        raise ModelError(f"tensor {tensor.name} has {what} that are not finite (NaN or infinity)")


def _check_converted(tensor: Tensor, data: Bytes, type: str, layout: str) -> None:
    if not _finite(data, type):
        raise ModelError(f"tensor {tensor.name} has weights that are too large for {layout}")


def _check_exponents(tensor: Tensor, exponents: Bytes) -> None:
    """They are float32's exponent fields, so 127 stands for 1, and 0 for zero."""
    powers = exponents[exponents != 0].astype(np.int16) - 127
    if (powers == 127).any():  # the file has 255, which is NaN
        raise ModelError(f"tensor {tensor.name} has scales that are not finite (NaN or infinity)")
    if (np.abs(powers) > _MAX_EXPONENT).any():
        raise ModelError(
            f"tensor {tensor.name} has {tensor.type} scales outside 2^-{_MAX_EXPONENT} to 2^{_MAX_EXPONENT},"
            " which Edge can't compute with exactly"
        )


def _floats(tensor: Tensor, data: Bytes, layout: str) -> NDArray[Any]:
    """The bits of the values in a float layout."""
    _check_source(tensor, data, tensor.type, "weights")
    if layout != tensor.type:
        data = narrow(widen(data, tensor.type), layout)
        _check_converted(tensor, data, layout, layout)
    kind = FLOAT_TYPES[layout]
    bits = kind.bits(data)
    kept: NDArray[Any] = bits * (kind.magnitudes(bits) >= kind.smallest)
    return kept


def _units(tensor: Tensor, data: Bytes, layout: str) -> Units:
    kind = BLOCK_TYPES[layout]
    if layout == tensor.type:
        units = kind.decode(data.reshape(-1, kind.size))
        if kind.exponent_scale:
            _check_exponents(tensor, units.scales)
        else:
            _check_source(tensor, units.scales, "F16", "scales")
    else:
        _check_source(tensor, data, tensor.type, "weights")
        with np.errstate(over="ignore", invalid="ignore"):  # an overflow shows in the scales, checked below
            units = QUANTIZERS[layout](widen(data, tensor.type).reshape(-1, kind.columns))
        _check_converted(tensor, units.scales, "F16", layout)
    return units


def _tiles(items: NDArray[Any], rows: int) -> NDArray[Any]:
    """[rows, items] to [tiles, items, 16], with rows of zeros to fill the last tile."""
    items = items.reshape(rows, -1)
    if rows % TILE_ROWS:
        items = np.pad(items, ((0, -rows % TILE_ROWS), (0, 0)))
    return np.ascontiguousarray(items.reshape(-1, TILE_ROWS, items.shape[1]).transpose(0, 2, 1))


def _planes(groups: NDArray[np.uint32], widths: tuple[int, ...]) -> NDArray[np.uint32]:
    """[blocks, 8 groups, 16 rows] of four codes each, to [blocks, lines, 16 rows]."""
    lines = np.zeros((len(groups), sum(widths), TILE_ROWS), np.uint32)
    low = 0  # the plane's lowest bit, which is also the number of its first line
    for width in widths:
        fields = (groups >> low) & np.uint32(((1 << width) - 1) * 0x01010101)
        for first in range(0, 8, width):
            lines[:, low : low + width] |= fields[:, first : first + width] << first
        low += width
    return lines


def _pack_units(units: Units, kind: BlockType, rows: int) -> Bytes:
    def lines(part: Bytes, dtype: str) -> NDArray[Any]:
        return _tiles(np.ascontiguousarray(part).view(dtype), rows)

    parts = [lines(units.scales, "u1" if kind.exponent_scale else "<u2")]
    if units.sub_scales is not None:
        parts.append(lines(units.sub_scales, "<u4"))
    codes = lines(units.codes, "<u4")
    parts.append(_planes(codes.reshape(-1, 8, TILE_ROWS), kind.planes) if kind.planes else codes)
    count = len(parts[0]) * (len(units.codes) // rows)  # tiles, times the units in each
    return np.hstack([part.view(np.uint8).reshape(count, -1) for part in parts]).ravel()
