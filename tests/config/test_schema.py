import enum
import re
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pytest

from edge.config.schema import LoadKeywords, check
from edge.errors import SettingsError


@pytest.mark.parametrize(
    ("key", "given", "plain"),
    [
        ("threads", np.int64(3), 3),
        ("gpu_tile", np.uint8(4), 4),
        ("context", 10**30, 10**30),
        ("kv", "F16", "f16"),
        ("kv", enum.StrEnum("Kv", ["Q8"]).Q8, "q8"),
        ("isa", "Scalar", "scalar"),
        ("gpu", False, "off"),
        ("cache", False, False),
        ("quant", "q4_0", "q4_0"),
        ("tokenizer", Path("a/World.json"), "a/World.json"),
        ("cpus", range(2), (0, 1)),
        ("cpus", {3}, (3,)),
        ("cpus", (2, 0, 2), (2, 0)),
        ("cpus", np.arange(2), (0, 1)),
    ],
)
def test_other_spellings_become_plain_values(key, given, plain):
    requested = check({key: given})
    value = ({"quant": requested.quant} | requested.general | requested.phases["decode"])[key]
    assert repr(value) == repr(plain)


def test_a_phase_may_be_any_mapping_and_none_is_left_out():
    requested = check({"batch": 5, "kv": None, "decode": MappingProxyType({"batch": None, "gpu": "VULKAN"})})
    assert requested.general == {}
    assert requested.phases == {"prefill": {"batch": 5}, "decode": {"batch": 5, "gpu": "vulkan"}}


@pytest.mark.parametrize("key", LoadKeywords.__annotations__)
def test_every_keyword_is_checked_and_named_in_the_error(key):
    with pytest.raises(SettingsError, match=rf"^{key} must be .+, not 1\.0$"):
        check({key: 1.0})


@pytest.mark.parametrize(
    ("key", "value"),
    [("gpu_tile", True), ("cpus", [True]), ("cpus", [-1]), ("cache", 0), ("kv", False), ("tokenizer", "")],
)
def test_values_that_only_resemble_an_allowed_one(key, value):
    with pytest.raises(SettingsError, match=f"{key} must be .*, not {re.escape(repr(value))}$"):
        check({key: value})
