from itertools import product

import pytest
from paho.mqtt.client import topic_matches_sub

from edge.protocol.mqtt.filters import filled, is_filter, match, overlap


def joined(levels, longest):
    return ["/".join(each) for count in range(1, longest + 1) for each in product(levels, repeat=count)]


TOPICS = joined(("a", "b", ""), 4)
FILTERS = list(filter(is_filter, joined(("a", "b", "", "+", "#"), 3)))


def test_matching_agrees_with_paho():
    matched = {each: {topic for topic in TOPICS if topic_matches_sub(each, topic)} for each in FILTERS}
    for pattern, topic in product(FILTERS, TOPICS):
        found = match(pattern, topic)
        assert (found is not None) == (topic in matched[pattern])
        assert found is None or filled(pattern, found) == topic
    for first, second in product(FILTERS, repeat=2):
        assert overlap(first, second) == bool(matched[first] & matched[second]), (first, second)


@pytest.mark.parametrize("text", ["", "a/#/b", "a+", "a/b#", "$share/g/a", "a\0", "a/" * 200])
def test_what_is_no_filter(text):
    assert not is_filter(text)
