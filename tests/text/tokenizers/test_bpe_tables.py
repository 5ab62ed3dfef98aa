"""Merging from flat tables, beside the `tokenizers` package with the whole tokenizer."""

import copy
import json
import random

import pytest
import tokenizers

from edge.errors import ModelError, UnsupportedError
from edge.text.tokenizers.build_spec import added_token, build_spec
from edge.text.tokenizers.tokenizer import Tokenizer

METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}


def random_tokenizer(rng):
    """Few letters, so that merges overlap and compete. Some merges come twice, or before their parts."""
    tokens, merges = [*"▁abcé", "<unk>", "<0x64>"], []
    for _ in range(rng.randrange(60)):
        left, right = rng.choices([token for token in tokens if len(token) < 5], k=2)
        merges.insert(rng.choice([len(merges), rng.randint(0, len(merges))]), [left, right])
        tokens.append(left + right)
    tokens = list(dict.fromkeys([*tokens, "▁cab", "▁dab", "cc"]))  # no merge need lead to these
    rng.shuffle(tokens)
    flags = {name: rng.random() < 0.5 for name in ("ignore_merges", "byte_fallback", "fuse_unk")}
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return {
        "added_tokens": [added_token(vocabulary["cc"], "cc", False), added_token(len(tokens), "<b>", False)],
        "pre_tokenizer": METASPACE | {"split": rng.random() < 0.5},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges, "unk_token": "<unk>", **flags},
        "decoder": METASPACE,
    }


def build(source):
    return Tokenizer(build_spec(copy.deepcopy(source), None, {}, False, []))


def test_any_tokenizer_gives_the_packages_tokens():
    rng = random.Random(0)
    for _ in range(200):
        source = random_tokenizer(rng)
        ours, theirs = build(source), tokenizers.Tokenizer.from_str(json.dumps(source))
        for length in (0, 1, 2, 3, 5, 8, 30, 30, 500):
            text = "".join(rng.choices([*"aaabbc  édx", "<b>", " cab ", " dab "], k=length))
            assert ours.encode(text) == theirs.encode(text).ids, (source, text)


@pytest.mark.parametrize(
    ("change", "error", "cause"),
    [
        ({"end_of_word_suffix": "</w>"}, UnsupportedError, "prefix or suffix"),
        ({"vocab": {"a": 0, "b": 1 << 30}}, ModelError, "ids up to 1073741824"),
    ],
)
def test_a_model_that_the_tables_cannot_hold_is_refused(change, error, cause):
    source = random_tokenizer(random.Random(0))
    source["model"] |= change
    with pytest.raises(error, match=cause):
        build(source)
