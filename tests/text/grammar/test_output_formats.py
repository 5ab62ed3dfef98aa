"""Schemas, regular expressions, choices and log-probabilities, on the real model."""

import json
import math
import random
import re

import jsonschema
import numpy as np
import pytest

import edge
from tests.daemon.parts import CHAT
from tools.fixtures.workloads import schema_request


def marked(name, value=1):
    return {"type": "object", "properties": {name: {"const": value}}, "required": [name]}


def test_varied_schemas_give_valid_json(model):
    choose = random.Random(0)
    for seed in range(24):
        prompt, schema = schema_request(choose)
        reply = model.generate(prompt, schema=schema, max_tokens=None, temperature=seed % 3 * 0.7, seed=seed)
        assert reply.finish_reason == "stop"
        jsonschema.validate(json.loads(reply.text), schema)


def test_a_schema_has_one_layout_and_only_its_properties(model):
    schema = {"type": "object", "properties": {"city": {"enum": ["Rome", "Paris"]}}, "required": ["city"]}
    assert model.generate(CHAT, schema=schema, ignore_eos=True).text == '{"city": "Paris"}'
    assert "additionalProperties" not in schema


def test_properties_that_another_part_adds_are_not_shut_out(model):
    parts = [{"properties": {name: {"const": 1}}, "required": [name]} for name in "ab"]
    reply = model.generate(CHAT, schema={"type": "object", "allOf": parts})
    assert json.loads(reply.text) == {"a": 1, "b": 1}


def test_a_tagged_union(model):
    assert model.generate(CHAT, schema={"oneOf": [marked("a", "x"), marked("a", "y")]}).text in (
        '{"a": "x"}',
        '{"a": "y"}',
    )


def test_a_number_ends_but_a_string_of_digits_need_not(model):
    digits = "3" * 30
    prompt = f'["0.{digits}", 0.{digits}]\n' * 3
    pair = [
        {"type": "string", "pattern": r"^0\.[0-9a-z]{30}$"},
        {"type": "number", "minimum": 0, "maximum": 1},
    ]
    reply = model.generate(
        prompt, schema={"type": "array", "prefixItems": pair, "items": False}, max_tokens=99
    )
    assert reply.text == f'["0.{digits}", 0.{digits[:17]}]'


@pytest.mark.parametrize(
    "pattern", [r"\d{3}-\d{2}", r"^(on|off)/[a-z]{1,5}$", "é😀{2}\n\\w", r"<\|im_end\|>"]
)
def test_a_regex(model, pattern):
    for seed in range(3):
        assert re.fullmatch(pattern, model.generate(CHAT, regex=pattern, temperature=1, seed=seed).text)


@pytest.mark.parametrize("text", ['say "hi" \\ /x/', "<|im_start|>", " 漢字\n", "%json {}", "e\u0301\x7f"])
def test_a_choice_is_text(model, text):
    reply = model.generate(CHAT, choices=[text])
    assert (reply.text, reply.finish_reason) == (text, "stop") and 1 not in reply.tokens


def test_a_choice_comes_with_its_confidence(model):
    reply = model.generate(CHAT, choices=["Paris", "London", "Berlin"], top_logprobs=20)
    assert reply.text == "Paris" and math.exp(sum(each.logprob for each in reply.logprobs)) > 0.5
    first = reply.logprobs[0].top
    assert all(re.match(each.text, "Paris London Berlin") or each.text[0] in "LB" for each in first)
    assert sum(math.exp(each.logprob) for each in first) == pytest.approx(1, abs=1e-4)


def test_logprobs_are_the_models_whatever_the_sampling(model):
    prompt = model.encode(CHAT)
    reply = model.generate(CHAT, max_tokens=9, temperature=2, seed=1, repeat_penalty=2, top_logprobs=2)
    logits = model.logits(prompt + reply.tokens)[len(prompt) - 1 : -1].astype(np.float64)
    expected = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    assert [each.token for each in reply.logprobs] == reply.tokens
    for row, each in zip(expected, reply.logprobs, strict=True):
        assert each.logprob == pytest.approx(row[each.token], abs=1e-3)
        assert [other.token for other in each.top] == list(np.argsort(-row)[:2])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"schema": {"properties": {"a": {"not": {"type": "string"}}}}}, '"not"'),
        ({"schema": {"if": {}, "then": {}}}, '"if"'),
        ({"schema": {"oneOf": [{"type": "number"}, {"type": "integer"}]}}, "oneOf"),
        ({"schema": {"oneOf": [marked("a"), marked("a") | {"maxProperties": 1}]}}, "oneOf"),
        ({"schema": {"$ref": "other.json"}}, "other.json"),
        ({"schema": {"type": "integer", "minimum": 2, "maximum": 1}}, "minimum"),
        ({"schema": {"type": "text"}}, "text"),
        ({"schema": {"properties": {}, "required": [[]]}}, "required|string"),
        ({"schema": {"enum": [1, [2**53 + 1]]}}, "enum.*2\\^53"),
        ({"schema": "{}"}, "as an object"),
        ({"regex": "(?=a)b"}, "look-around"),
        ({"regex": "(a"}, "unclosed"),
        ({"choices": []}, "choices"),
        ({"choices": ["a", ""]}, "empty"),
        ({"choices": ["a"], "regex": "a"}, "regex and choices"),
        ({"top_logprobs": 21}, "at most 20"),
    ],
)
def test_what_cannot_be_constrained_is_named(model, options, cause):
    with pytest.raises(edge.RequestError, match=cause):
        model.stream(CHAT, **options)


def test_an_unknown_format_is_only_a_hint(model):
    schema = {"type": "string", "format": "entity_id", "maxLength": 8}
    assert len(json.loads(model.generate(CHAT, schema=schema).text)) <= 8


@pytest.mark.parametrize("count", [3, 16, 300])
def test_unique_items_are_not_repeated_even_if_the_model_wants_to(model, count):
    items = {"type": "string", "enum": [f"room {number}" for number in range(count)]}
    schema = {"type": "array", "items": items, "uniqueItems": True, "minItems": 3, "maxItems": 5}
    reply = model.generate('["room 1", "room 1", "room 1"]\n' * 3, schema=schema)
    jsonschema.validate(json.loads(reply.text), schema)


def test_a_small_format_that_would_crash_or_hang_the_compiler_is_refused(model):
    chain = {str(number): {"$ref": f"#/$defs/{number + 1}"} for number in range(6000)}
    schema = {"$defs": chain | {"6000": {"type": "object"}}, "$ref": "#/$defs/0"}
    for options in (
        {"schema": schema},
        {"schema": schema | {"oneOf": [{}]}},
        {"regex": "a?" * 20_000},
        {"schema": {"type": "string", "pattern": f"^{'a?' * 20_000}b$"}},
    ):
        with pytest.raises(edge.RequestError, match="too complex"):
            model.stream(CHAT, **options)


def test_a_reply_that_is_cut_off_says_so(model):
    assert model.generate(CHAT, regex="[a-z ]{200}", max_tokens=3).finish_reason == "length"


def test_the_most_choices_and_the_widest_bounds(model):
    choices = [f"light.room_{number}" for number in range(4096)]
    assert model.generate(CHAT, choices=choices).text in choices
    for kind, bound in (("integer", 2**63), ("number", 1.797e308)):
        text = model.generate("2 + 2 =\n", schema={"type": kind, "minimum": -bound, "maximum": bound}).text
        assert abs(json.loads(text)) <= bound
