import pytest

from edge._core import lib
from edge.formats.blocks import TYPES, stored_size
from edge.store.advice import growth
from tests.formats.samples import packed_bytes, random_tensor


@pytest.mark.parametrize("type", TYPES)
def test_the_advice_and_the_estimate_allow_for_a_types_packed_size(type):
    size = len(packed_bytes(random_tensor(type, 16, 256)))
    assert size == lib.edge_matrix_bytes(getattr(lib, f"EDGE_{type}"), 16, 256)
    assert size <= growth(type) * stored_size(type, (16, 256))
