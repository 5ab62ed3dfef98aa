"""Ranks tools by the words that they share with a text, with BM25."""

import re
from collections import Counter
from collections.abc import Iterator
from math import log
from typing import Any

from edge.text.focus.schemas import properties_of
from edge.text.focus.spelling import singular, words_of

MOST_TOOLS = 4
LONGEST_TEXT = 1 << 13  # characters that are read from the end of a message
_NEAR_BEST = 0.6  # a tool with less than this share of the best score is dropped
_STEM = 5  # letters; so "calculate" finds "calculation"
_SATURATION, _LENGTH_WEIGHT = 1.2, 0.5  # BM25's k1 and b
_COMMON = frozenset(
    words_of(
        "a an the of to in on at by for from with and or is are be it its this that as i me my we you your "
        "can could would will do does please what which how when who if not there have has given specific e g"
    )
)
_ENGLISH = {"the", "what", "how", "who", "which", "why", "you", "and", "with"}  # in few other languages
_TELLING = 3  # words


def relevant(functions: list[dict[str, Any]], text: str) -> list[dict[str, Any]]:
    """The best few, in their own order. None if no tool shares a word with the text."""
    documents = [Counter(_terms(" ".join(_descriptions(function)))) for function in functions]
    mean_length = sum(each.total() for each in documents) / max(len(documents), 1) or 1
    frequencies = Counter(term for each in documents for term in each)
    said = set(_terms(text[-LONGEST_TEXT:]))

    def score(document: Counter[str]) -> float:
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * document.total() / mean_length)
        return sum(
            log(1 + (len(documents) - frequencies[term] + 0.5) / (frequencies[term] + 0.5))
            * count
            / (count + damping)
            for term, count in document.items()
            if term in said
        )

    scores = list(map(score, documents))
    best = sorted(range(len(scores)), key=lambda at: -scores[at])[:MOST_TOOLS]
    return [functions[at] for at in sorted(best) if scores[at] and scores[at] >= _NEAR_BEST * scores[best[0]]]


def names_a_subject(text: str) -> bool:
    """Whether a tool for it would probably share a word with it. Tools are mostly described in English."""
    text = text[-LONGEST_TEXT:]
    return len(set(_terms(text))) >= _TELLING and not _ENGLISH.isdisjoint(words_of(text))


def _descriptions(function: dict[str, Any]) -> Iterator[str]:
    """What the tool is for counts twice as much as what it takes."""
    yield from [function["name"], str(function.get("description", ""))] * 2
    for name, schema in properties_of(function["parameters"]).items():
        yield from (name, str(schema.get("description", "")), str(schema.get("enum", "")))


def _terms(text: str) -> list[str]:
    words = words_of(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))
    return [singular(word)[:_STEM] for word in words if word.isalpha() and word not in _COMMON]
