"""Lists of members of every size around the parameter's 64 bits, with limits and unlisted members."""

import random

import numpy as np
import pytest

from edge.text.grammar.constraint import accepts, check_grammar
from edge.text.grammar.lark import RuleSet, literal
from edge.text.grammar.member_rules import Members, member_rules

OTHER = "?"


def random_walk(matcher, rng):
    """Fails at a dead end."""
    matcher, data = matcher.deep_copy(), []
    while not matcher.is_accepting():
        bits = np.unpackbits(np.frombuffer(matcher.compute_bitmask(), np.uint8), bitorder="little")
        data.append(rng.choice(np.flatnonzero(bits[:256]).tolist()))
        assert matcher.consume_token(data[-1]), bytes(data)
    return [each for each in bytes(data).decode()[1:-1].replace(",", "").split(";") if each]


@pytest.mark.parametrize("count", [1, 2, 5, 60, 63, 64, 65, 70])
def test_each_member_comes_once_and_every_subset_can_be_written(count):
    for seed in range(20):
        rng, names = random.Random(seed), list(map(str, range(count)))
        required = set(rng.sample(names, min(count, rng.choice([0, 0, 1, 3, 62, count]))))
        optional = [name for name in names if name not in required]
        has_other, comma = rng.random() < 0.4, rng.choice([",", ""])
        least = rng.choice([0, 0, 1, 2, 12, len(optional)])
        least = least if has_other else min(least, len(optional))
        most = rng.choice([None, least, least + 3])
        members = Members(
            tuple((literal(f"{name};"), name in required) for name in names),
            comma and literal(comma),
            literal(f"{OTHER};") if has_other else None,
            least,
            most,
        )
        rules = RuleSet()
        matcher = check_grammar("\n".join([f'start: "[" {member_rules(rules, members)} "]"', *rules.lines()]))

        for _ in range(3):
            written = random_walk(matcher, rng)
            listed, extra = [each for each in written if each != OTHER], len(written) - len(required)
            assert len(set(listed)) == len(listed) and required <= set(listed), (members, written)
            assert least <= extra and (most is None or extra <= most), (members, written)

            chosen = required | set(rng.sample(optional, min(extra, len(optional))))
            ordered = [name for name in names if name in chosen] + [OTHER] * (extra - len(optional))
            assert accepts(matcher, f"[{comma.join(f'{name};' for name in ordered)}]"), (members, ordered)
