import math

import numpy as np
import pytest

from edge.engines.sampler import Sampling
from edge.errors import RequestError
from edge.generation.options import Keywords, Options, check_options

NUMBERS = ["temperature", "top_p", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty"]
COUNTS = ["max_tokens", "top_k", "seed", "top_logprobs", "context", "spare"]
BAD = [
    *[(name, value) for name in NUMBERS for value in (math.nan, math.inf, -1e9, 10**400, True, "1")],
    *[(name, value) for name in COUNTS for value in (30.5, math.nan, math.inf, True, "1")],
    *[("logit_bias", {key: 1}) for key in ("a", "", "-1", "1.0", "٣", "9" * 5000, -1, 1.5, True, 100, None)],
    *[("logit_bias", {1: value}) for value in (101, -math.inf, math.nan, "1", False, None)],
    ("logit_bias", {1: 1, "1": 2}),
    ("logit_bias", [[1, 1]]),
    ("continue_final_message", "yes"),
    *[("stop", value) for value in ("", ["a", ""], [1], 1, b"a", "\ud800", ["a"] * 257)],
    ("max_tokens", 0),
    ("top_k", -1),
    ("temperature", -0.1),
    ("top_p", 1.1),
    ("repeat_penalty", 0),
    ("ignore_eos", 1),
    ("cancel", True),
    ("temprature", 1),
]


@pytest.mark.parametrize(("name", "value"), BAD, ids=[name for name, _ in BAD])
def test_a_bad_option_is_named(name, value):
    with pytest.raises(RequestError, match=name):
        check_options({name: value}, vocabulary=100)


def test_defaults():
    assert check_options({"seed": 0}) == Options(64, Sampling(), (), False, *[None] * 7)
    nones = dict.fromkeys(Keywords.__annotations__) | {"seed": 0}
    assert check_options(nones) == Options(None, Sampling(), (), False, *[None] * 7)
    assert check_options({}).sampling.seed != check_options({}).sampling.seed


def test_values_are_fitted_to_the_sampler():
    options = check_options({"seed": -1, "top_k": 10**30, "temperature": 1e-300, "top_p": np.float32(0.5)})
    assert options.sampling == Sampling(top_k=2**31 - 1, top_p=0.5, seed=2**64 - 1)


@pytest.mark.parametrize("twelve", [12.0, np.float32(12)])
def test_a_whole_number_may_have_a_decimal_point(twelve):
    options = check_options(dict.fromkeys(COUNTS, twelve))
    assert repr(options) == repr(check_options(dict.fromkeys(COUNTS, 12)))
