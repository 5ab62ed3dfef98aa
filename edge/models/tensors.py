"""New tensors from a checkpoint's, for architectures whose files fuse or reshape their weights."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edge.errors import UnsupportedError
from edge.formats.checkpoint import Tensor, Weight
from edge.formats.floats import FLOAT_TYPES, widen
from edge.formats.pack import TILE_ROWS


def split(tensor: Tensor, *row_counts: int) -> list[Tensor]:
    """Matrices of consecutive rows, which share the tensor's memory."""
    *leading, columns = tensor.shape
    parts = np.split(tensor.data.reshape(math.prod(leading), -1), np.cumsum(row_counts)[:-1])
    return [replace(tensor, shape=(len(part), columns), data=part.ravel()) for part in parts]


def values(tensor: Tensor) -> NDArray[np.float32]:
    if tensor.type not in FLOAT_TYPES:
        raise UnsupportedError(f"tensor {tensor.name} is {tensor.type}; Edge needs it unquantised")
    return widen(tensor.data, tensor.type).reshape(tensor.shape)


def vector(name: str, array: ArrayLike) -> Tensor:
    flat = np.ascontiguousarray(array, "<f4").ravel()
    return Tensor(name, "F32", flat.shape, flat.view(np.uint8))


def whole_tiles(tensor: Tensor) -> Weight:
    """A matrix or vector with a few outputs, such as one for each head. Copies of the first fill its tile."""
    count = tensor.shape[0]
    return Weight(tensor, np.pad(np.arange(count, dtype=np.int64), (0, -count % TILE_ROWS)))
