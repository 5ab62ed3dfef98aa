"""In JSON Schema, 12.0 is a whole number."""

import pytest

from edge.errors import RequestError
from edge.text.grammar.argument_rules import answer_rules

KINDS = {"Length": "string", "Items": "array", "Properties": "object"}
COUNTS = {bound + size: kind for size, kind in KINDS.items() for bound in ("min", "max")}


@pytest.mark.parametrize("keyword", COUNTS)
def test_a_count(keyword):
    def rules(count):
        return answer_rules({"type": COUNTS[keyword], keyword: count})

    assert rules(12.0) == rules(12) != rules(13)
    with pytest.raises(RequestError, match=rf"{keyword} must be a whole number, 0 or more, not 30\.5"):
        rules(30.5)
