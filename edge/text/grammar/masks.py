"""Token masks, in llguidance's form: a bit for each token of the vocabulary, set if it is allowed."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


def mask_of(tokens: Iterable[int], vocabulary: int) -> NDArray[np.uint32]:
    flags = np.zeros(-(-vocabulary // 32) * 32, bool)
    flags[list(tokens)] = True
    return np.packbits(flags, bitorder="little").view(np.uint32)
