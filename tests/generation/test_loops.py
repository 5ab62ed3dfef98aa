import itertools
import json
import random

import pytest

import edge
from edge.generation import loops
from edge.generation.loops import LoopDetector
from edge.generation.options import check_options
from tests.generation.test_replay_and_truncation import CHAT, check_every_cut
from tests.scripted import scripted_model

REFRAIN = "Row, row, row your boat,\nGently down the stream.\nMerrily, merrily, merrily, merrily.\n\n"
LEGITIMATE = {
    "table": "".join(f"| sensor {number} | 0 | 0 | 0 | off | - |\n" for number in range(300)),
    "array": json.dumps([{"id": number, "on": False, "room": "hall"} for number in range(300)]),
    "zeros": json.dumps([[0] * 16] * 16),
    "refrain": "".join(f"Verse {number} goes like this.\n{REFRAIN * 2}" for number in range(40)),
    "lines": "I will not talk in class.\n" * 100,
    "paragraph": (" ".join(map(str, range(150))) + "\n") * 3,
}


def end_of(tokens, **options):
    detector = LoopDetector(check_options(options))
    return next((count for count, token in enumerate(tokens, 1) if detector.add(token)), None)


@pytest.mark.parametrize(("period", "length"), [(1, 1000), (7, 1000), (250, 1000), (251, 1004), (1024, 4096)])
def test_a_loop_is_found_as_soon_as_it_is_long_enough(period, length):
    block = [0, *random.Random(period).choices(range(1, 4), k=period - 1)]
    assert end_of([9] * 30 + block * (length // period + 2)) == 30 + length


@pytest.mark.parametrize("name", LEGITIMATE)
def test_legitimate_repetition_goes_on(model, name):
    tokens = model.tokenize(LEGITIMATE[name])
    assert len(tokens) > 700 and end_of(tokens) is None


def test_what_a_format_demands_is_no_loop():
    zeros = [1, 2] * 2100
    assert end_of(zeros, schema={"properties": {"minItems": {"maxItems": 2000}}}) == 1000
    assert end_of(zeros, schema={"properties": {"a": {"minItems": 2000.0}}}) == 4002
    assert end_of(zeros, regex="(0,){2000}") == 4002


def test_only_a_request_without_a_limit_is_stopped(model, monkeypatch):
    monkeypatch.setattr(loops, "MIN_TOKENS", 20)
    stuck = scripted_model(model.packed.text, lambda _: itertools.cycle(model.tokenize(" la di da")))
    reply = stuck.generate(CHAT, max_tokens=None)
    assert (reply.finish_reason, len(reply.tokens)) == ("length", 20)
    assert "wrote the same 3 tokens 6 times in a row" in reply.warnings[0]
    for options in ({"max_tokens": 100}, {"max_tokens": None, "ignore_eos": True}):
        reply = stuck.generate([5], context=90, **options)
        assert (len(reply.tokens), reply.warnings) == (89, [])


def test_speculation_and_resuming_end_it_at_the_same_token(model, model_name, monkeypatch):
    monkeypatch.setattr(loops, "MIN_TOKENS", 25)
    prompt = "one, two, three, " * 12 + "one"
    whole = check_every_cut(model, prompt, [13, 24], max_tokens=None, context=120)
    with edge.load(model_name, speculate=False, cache=False) as plain:
        expected = plain.generate(prompt, max_tokens=None, context=120)
    assert (whole.tokens, whole.warnings) == (expected.tokens, expected.warnings)
    assert len(whole.tokens) == 25 and whole.usage.accepted_tokens
