"""The three float types, handled as bits so that nothing depends on a machine's treatment of denormals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class FloatType:
    size: int  # bytes
    infinity: int  # the bits of +inf: this magnitude and all above it are not finite
    smallest: int  # the bits of the smallest magnitude that is packed as it is

    def bits(self, data: NDArray[np.uint8]) -> NDArray[Any]:
        return data.view(f"<u{self.size}")

    def magnitudes(self, bits: NDArray[Any]) -> NDArray[Any]:
        magnitudes: NDArray[Any] = bits & ((1 << (8 * self.size - 1)) - 1)
        return magnitudes


FLOAT_TYPES = {
    "F32": FloatType(4, infinity=0x7F80_0000, smallest=(127 - 40) << 23),
    "F16": FloatType(2, infinity=0x7C00, smallest=0),
    "BF16": FloatType(2, infinity=0x7F80, smallest=(127 - 40) << 7),
}


def widen(data: NDArray[np.uint8], type: str) -> NDArray[np.float32]:
    """The exact values of the bytes along the last axis."""
    if type == "BF16":
        wide = data.view("<u2").astype(np.uint32)
        wide <<= 16
        return wide.view(np.float32)
    return data.view("<f4" if type == "F32" else "<f2").astype(np.float32, copy=False)


def narrow(values: NDArray[np.float32], type: str) -> NDArray[np.uint8]:
    """The bytes of finite values, rounded to nearest even. What is too large becomes infinite."""
    if type == "BF16":
        bits = values.view(np.uint32)
        return ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).astype("<u2").view(np.uint8)
    with np.errstate(over="ignore"):
        return values.astype("<f4" if type == "F32" else "<f2", copy=False).view(np.uint8)
