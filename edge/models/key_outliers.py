"""Evens out the norms of queries and keys, for the sake of the int8 KV cache.

Trained norms give a few channels of the keys weights that are dozens of times the others', and those
channels then use up the cache's precision. A score stays the same if a channel is halved in the keys and
doubled in the queries.
"""

from collections.abc import Sequence

import numpy as np

from edge.formats.checkpoint import Weight
from edge.models.tensors import values, vector

_MOST_SHIFT = 8  # bits; a weight of zero would otherwise ask for any number


def balance_head_norms(
    weights: dict[str, Weight], key: str, queries: Sequence[str], rotated: int
) -> list[int]:
    """`queries` are the norms of the layers that read these keys. The first `rotated` channels rotate.

    Returns the power of two by which each channel of the queries was multiplied.
    """
    sizes = np.array(
        [np.abs([values(weights[name].tensor) for name in names]).max(axis=0) for names in ([key], queries)]
    )
    # The rope mixes the two channels of a pair, so they must move together.
    sizes[:, :rotated] = np.tile(sizes[:, :rotated].reshape(2, 2, -1).max(axis=1), 2)
    exponents = np.frexp(sizes)[1]
    shifts = ((exponents[0] - exponents[1]) / 2).astype(np.int32).clip(-_MOST_SHIFT, _MOST_SHIFT)
    for name, sign in [(key, -1), *((name, 1) for name in queries)]:
        tensor = weights[name].tensor
        weights[name] = Weight(vector(tensor.name, np.ldexp(values(tensor), sign * shifts)))
    return [int(shift) for shift in shifts]
