"""Finds the common prefix of two token arrays."""

import numpy as np
from numpy.typing import NDArray

Tokens = NDArray[np.int32]


def shared_length(a: Tokens, b: Tokens) -> int:
    length = min(len(a), len(b))
    different = np.flatnonzero(a[:length] != b[:length])
    return int(different[0]) if different.size else length
