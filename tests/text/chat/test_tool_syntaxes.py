"""The syntaxes that are not JSON. The makers' own templates write the calls that the grammars must take."""

import json
import random
from itertools import islice

import jsonschema
import pytest

from edge.errors import RequestError
from edge.text.grammar.constraint import accepts
from tests.text.grammar.notations import GEMMA, LFM25, QWEN, Calls

FAMILIES = (GEMMA, QWEN, LFM25, "LFM3")
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
POINT = {"type": "object", "properties": {"y": INTEGER, "X": STRING, "z": STRING}, "required": ["y"]}
TREE = {"type": "object", "properties": {"below": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}}

# A parameter's schema, values that fit it, and values that don't.
VALUES = [
    (
        STRING,
        ["", "12", "true", "null", '"q"', "it's", " a\n\n<b> {c}: [d], 你好 🙂\n", "C:\\dir", "</parameter>"],
        [],
    ),
    (STRING | {"minLength": 2, "maxLength": 300}, ["é🙂", "12", "a" * 300], ["é", "a" * 301]),
    (STRING | {"pattern": r"^\d+$|x"}, ["007", "a x b"], ["", "0a"]),
    (STRING | {"format": "date"}, ["2028-02-29"], ["2027-02-29", "soon"]),
    (STRING | {"format": "date-time"}, ["2031-03-01T23:59:59+01:00"], ["2031-03-01T24:00:00Z", "2031-03-01"]),
    (STRING | {"format": "duration"}, ["PT1H30M", "P2D"], ["P", "1H"]),
    (STRING | {"format": "uri"}, ["https://a-b.example:80/c?d=%20#e", "urn:a:1"], ["a b", "/c"]),
    (STRING | {"format": "entity_id"}, ["light.hall"], []),
    (STRING | {"enum": ["1", "on", "only", "it's", 2]}, ["1", "on", "only", "it's"], ["o", 2]),
    (
        {"enum": [1, 12, "a", None, True, [1, "b"], {"k": 1}]},
        [1, 12, "a", None, True, [1, "b"], {"k": 1}],
        [2, False],
    ),
    (INTEGER | {"minimum": -3, "maximum": 40}, [-3, 0, 40], [41, 1.5, "a"]),
    ({"type": "number"}, [0, -1.5, 1e-07], ["a", None]),
    ({"type": "boolean"}, [True, False], [1, "yes"]),
    ({"type": ["string", "null"]}, [None, "12", "nullable", "[1]"], []),
    ({"anyOf": [INTEGER | {"maximum": 9}, STRING]}, [9, "10", "9 lives"], []),
    ({"oneOf": [INTEGER, {"type": "boolean"}]}, [9, True], ["a"]),
    ({}, ["a", 1, None, False, [1, ["a"]], {"a b": {"c": "1"}}], []),
    (
        {"type": "array", "items": STRING, "minItems": 1, "maxItems": 3},
        [["1"], ["a", "b\n", "it's"]],
        [[], [1], ["a"] * 4],
    ),
    (
        {"type": "array", "prefixItems": [INTEGER, STRING], "items": False},
        [[], [1], [1, "a"]],
        [["a"], [1, "a", 2]],
    ),
    ({"type": "array", "items": {"enum": ["a", "b"]}, "uniqueItems": True}, [[], ["a", "b"]], [["a", "a"]]),
    (POINT, [{"y": 1}, {"y": 1, "X": "2", "z": ""}], [{}, {"y": "1"}, {"y": 1, "w": 1}]),
    ({"type": "array", "items": POINT}, [[{"y": 1, "X": "a"}, {"y": 2}]], [[{"X": "a"}]]),
    (POINT | {"additionalProperties": INTEGER}, [{"y": 1, "zz": 2}], [{"y": 1, "z": 2}, {"y": 1, "zz": "a"}]),
    ({"$ref": "#/$defs/tree"}, [{"below": [{}, {"below": [{}]}]}], [{"below": [1]}]),
]
# What only JSON can express, and a few edges. No template writes these.
ODD = [
    STRING | {"format": "ipv6"},
    STRING | {"pattern": "(^a|^b)c$", "maxLength": 4},
    *(STRING | {"format": name} for name in ("time", "date-time", "email", "ipv4", "uuid")),
    {"allOf": [INTEGER | {"minimum": 3}, {"maximum": 5}]},
    {"type": "object", "patternProperties": {"^a$": INTEGER}, "additionalProperties": False},
    {"enum": ['<|"|>', "\n</parameter>", "\\'", "\x7f"]},
    {"type": "object", "properties": {"a:b": INTEGER, "": INTEGER, "no": False}, "required": ["a:b", ""]},
    {"type": "array", "maxItems": 0},
    STRING | {"pattern": "^[a-z<]{1,300}$", "maxLength": 200},
]


def taking(schema):
    properties = {"v": schema, "after": INTEGER}
    return {"type": "object", "properties": properties, "required": ["v"], "$defs": {"tree": TREE}}


@pytest.fixture(autouse=True)
def no_trial_compile(monkeypatch):
    """It starts a process for each grammar, and has tests of its own."""
    monkeypatch.setattr("edge.text.grammar.compile_limits._compile_in_child", lambda grammar: None)


@pytest.mark.parametrize("family", FAMILIES)
def test_values_that_the_template_writes_are_held_to_their_schema_and_read_back(family):
    for schema, good, bad in VALUES:
        calls = Calls(family, {"f": taking(schema)})
        for value in good:
            calls.check([("f", {"v": value}), ("f", {"v": value, "after": 1})])
        for arguments in [{}, {"v": good[0], "w": 1}, *({"v": value} for value in bad)]:
            assert not accepts(calls.matcher, calls.written([("f", arguments)])), (schema, arguments)


@pytest.mark.parametrize("family", [GEMMA, QWEN, LFM25])
def test_whatever_the_grammar_allows_fits_the_schema(family):
    rng = random.Random(0)
    either = {"properties": {"a": STRING, "b": INTEGER}, "anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
    roots = [either, {"additionalProperties": INTEGER}, {"properties": {"a>": INTEGER}, "required": ["a>"]}]
    roots.append({"properties": {"a": INTEGER, "b": {"$ref": "#/properties/a"}}, "required": ["b"]})
    for schema in [*map(taking, [*(each[0] for each in VALUES), *ODD]), *roots]:
        calls = Calls(family, {"f": schema}, parallel=False)
        texts = list(islice(filter(None, (calls.babble(rng) for _ in range(100))), 3))
        assert texts, schema
        for text in texts:
            [(_, arguments)] = calls.read(text)
            jsonschema.validate(
                arguments, schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER
            )


@pytest.mark.parametrize("family", FAMILIES)
def test_a_call_that_is_cut_off_anywhere_is_left_out(family):
    calls = Calls(family, {"f": taking({"type": "object"}), "g": taking(STRING), "f2": {}})
    made = [("f2", {}), ("f", {"v": {"a": ["b)", 12]}, "after": 34}), ("g", {"v": "it's}"})]
    text = calls.written(made)
    found = [calls.read(text[:end]) for end in range(len(text) + 1)]
    assert all(each == made[: len(each)] for each in found) and found[-1] == made


def test_pythons_strings_may_have_either_quotes_and_escapes():
    calls = Calls(LFM25, {"f": taking(STRING)})
    for written, value in [(r"'it\'s \\ \n\u00e9\x41'", "it's \\ \néA"), (r'"a\"b"', 'a"b')]:
        text = f"<|tool_call_start|>[f(v={written})]<|tool_call_end|>"
        assert accepts(calls.matcher, text) and calls.read(text) == [("f", {"v": value})]
    assert not accepts(calls.matcher, r"<|tool_call_start|>[f(v='\ud800')]<|tool_call_end|>")


@pytest.mark.parametrize("family", [GEMMA, QWEN, LFM25])
def test_a_schema_that_json_would_refuse_is_refused(family):
    for schema, cause in [({"not": STRING}, "not"), (STRING | {"maxLength": "9"}, "maxLength")]:
        with pytest.raises(RequestError, match=cause):
            Calls(family, {"f": taking(schema)})


def test_references_that_multiply_are_refused():
    steps = {
        f"s{n}": {"anyOf": [{"$ref": f"#/$defs/s{n + 1}", "minimum": least} for least in range(9)]}
        for n in range(7)
    } | {"s7": INTEGER}
    with pytest.raises(RequestError, match="too complex"):
        Calls(GEMMA, {"f": taking({"$ref": "#/$defs/s0"}) | {"$defs": steps}})


def from_bfcl(schema):
    """Its schemas name Python's types."""
    names = {"dict": "object", "float": "number", "tuple": "array"}
    schema = {key: value for key, value in schema.items() if (key, value) != ("type", "any")}
    if "type" in schema:
        schema["type"] = names.get(schema["type"], schema["type"])
    if "items" in schema:
        schema["items"] = from_bfcl(schema["items"])
    if "properties" in schema:
        schema["properties"] = {key: from_bfcl(each) for key, each in schema["properties"].items()}
    return schema


def first_answer(choices, schema):
    """An answer lists the right values of each property, with "" for leaving it out."""
    if isinstance(choices, list):
        return [first_answer(each, schema.get("items", {})) for each in choices]
    if not isinstance(choices, dict):
        return choices
    listed = schema.get("properties", {})
    keys = [key for key in {**listed, **choices} if choices.get(key, [""])[0] != ""]
    return {key: first_answer(choices[key][0], listed.get(key, {})) for key in keys}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_right_calls_of_the_berkeley_leaderboard(shared_data, family):
    checked = 0
    for category in ("simple_python", "multiple", "parallel"):
        questions, answers = (
            map(json.loads, (shared_data / folder / f"BFCL_v4_{category}.json").read_text().splitlines())
            for folder in ("bfcl", "bfcl/possible_answer")
        )
        for question, answer in zip(questions, answers, strict=True):
            schemas = {tool["name"]: from_bfcl(tool["parameters"]) for tool in question["function"]}
            right = [pair for call in answer["ground_truth"] for pair in call.items()]
            calls = [(name, first_answer(choices, schemas[name])) for name, choices in right]
            # A few answers break their own schemas.
            if all(jsonschema.Draft202012Validator(schemas[name]).is_valid(args) for name, args in calls):
                Calls(family, schemas).check(calls)
                checked += 1
    assert checked > 380
