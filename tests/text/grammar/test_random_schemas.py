"""Seeded random schemas, in every notation: the grammar and the `jsonschema` package must agree."""

import json
import random

import pytest
from jsonschema import Draft202012Validator

from edge.errors import RequestError
from tests.text.grammar.notations import NOTATIONS, Calls

# Few keys and values, so that a random value often fits a random schema.
KEYS = ["a", "b", "c", "ab"]
SCALARS = [None, True, False, -1, 0, 2, 3, 12, 0.5, "", "on", "only", "x y", "é'\\"]
SCHEMAS = 120


def some(rng, **keywords):
    return {key: value for key, value in keywords.items() if rng.random() < 0.35}


def random_schema(rng, depth, one_of):
    kind = rng.choice(
        ["enum", "number", "string", "types"] + ["array", "set", "object", "logic"] * (depth > 0)
    )
    if kind == "enum":
        return {"enum": rng.sample([*SCALARS, [2, "on"], {"a": 0, "b": "on"}], rng.randint(1, 6))}
    if kind == "number":
        bounds = some(rng, minimum=0, exclusiveMinimum=-1, maximum=3, exclusiveMaximum=12)
        return {"type": rng.choice(["integer", "number"]), **bounds}
    if kind == "string":
        return {"type": "string", **some(rng, minLength=1, maxLength=3, pattern=rng.choice(["^on", "y$"]))}
    if kind == "types":
        return {"type": rng.sample(["null", "boolean", "integer", "string"], rng.randint(1, 3))}
    sizes = some(rng, minItems=rng.randint(1, 2), maxItems=rng.randint(0, 3))
    if kind == "set":
        return {"type": "array", "items": {"enum": rng.sample(SCALARS, 9)}, "uniqueItems": True, **sizes}
    if kind == "object":
        return random_object(rng, depth, one_of)
    parts = [random_schema(rng, depth - 1, one_of) for _ in range(2)]
    if kind == "array":
        return {"type": "array", "items": parts[0], **sizes, **some(rng, prefixItems=parts[1:])}
    logic = rng.choice(["anyOf", "allOf", "$ref"] + ["oneOf"] * one_of)
    return {"$ref": "#/$defs/shared"} if logic == "$ref" else {logic: parts}


def random_object(rng, depth, one_of, merges=True):
    """Edge writes no unlisted key unless the schema speaks of them. So it does, or it lists all of `KEYS`."""
    keys = rng.sample(KEYS, rng.randint(1, len(KEYS)))
    schema = {"type": "object", "properties": {key: random_schema(rng, depth - 1, one_of) for key in keys}}
    if len(keys) < len(KEYS):
        schema["additionalProperties"] = rng.choice([False, False, True, {"type": "integer"}])
    schema |= some(rng, required=keys[: rng.randint(1, 2)])
    rare = {
        "minProperties": rng.randint(1, 2),
        "maxProperties": rng.randint(1, 3),
        "propertyNames": rng.choice([{"enum": KEYS[:3]}, {"maxLength": 1}, {"pattern": "^[ab]"}]),
        "patternProperties": {"^a": {"type": ["integer", "string"]}, "b$": {"type": ["integer", "null"]}},
    }
    schema |= some(rng, **some(rng, **rare))
    if merges and rng.random() < 0.4:
        branches = [{"required": [key]} for key in rng.sample(KEYS, 2)]
        if rng.random() < 0.5:
            branches = [random_object(rng, 1, one_of, merges=False) for _ in range(2)]
            schema = rng.choice([schema, {"type": "object"}])
        schema[rng.choice(["anyOf", "anyOf", "allOf"] + ["oneOf"] * 3 * one_of)] = branches
    return schema


def random_value(rng, schema, root, depth=3):
    """Often fits, since it follows the schema loosely. Keys and items come in any order."""
    if not isinstance(schema, dict) or rng.random() < 0.05 or not depth:
        return rng.choice(SCALARS)
    if "$ref" in schema:
        return random_value(rng, root["$defs"]["shared"], root, depth)
    branches = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
    if branches and "properties" not in schema:
        return random_value(rng, rng.choice(branches), root, depth)
    if "enum" in schema:
        value = rng.choice(schema["enum"])
        return dict(rng.sample(list(value.items()), len(value))) if isinstance(value, dict) else value
    if schema.get("type") == "array":
        items = [*schema.get("prefixItems", []), *[schema["items"]] * 4][: rng.randint(0, 4)]
        return [random_value(rng, each, root, depth - 1) for each in items]
    if schema.get("type") == "object":
        keys = [
            key for key in rng.sample(KEYS, 4) if rng.random() < (0.6 if key in schema["properties"] else 0.2)
        ]
        return {key: random_value(rng, schema["properties"].get(key), root, depth - 1) for key in keys}
    return rng.choice(list(filter(Draft202012Validator(schema).is_valid, SCALARS)) or SCALARS)


def random_tools(family, one_of):
    """Schemas with their grammars, and values for them. A schema is refused only for a reason given here."""
    for seed in range(SCHEMAS):
        rng = random.Random(seed)
        shared = random_object(rng, 1, one_of, merges=False)
        schema = random_object(rng, 2, one_of) | {"$defs": {"shared": shared}}
        values = [random_value(rng, schema, schema) for _ in range(25)]
        values = [each for each in values if isinstance(each, dict)]
        validator = Draft202012Validator(schema)
        try:
            calls = Calls(family, {"f": schema}, parallel=False)
        except RequestError as error:
            is_empty = "no value fits" in str(error) and not any(map(validator.is_valid, values))
            assert is_empty or (one_of and "oneOf" in json.dumps(schema)), (schema, error)
            continue
        yield rng, validator, calls, values


def counting_repeats(pairs):
    """A grammar can't remember unlisted keys. One that comes again counts as a new key of the same kind."""
    result = {}
    for key, value in pairs:
        result[RepeatedKey(key) if key in result else key] = value
    return result


class RepeatedKey(str):
    __hash__ = object.__hash__

    def __eq__(self, other):
        return self is other


@pytest.fixture(autouse=True)
def no_trial_compile(monkeypatch):
    """It starts a process for each grammar, and has tests of its own."""
    monkeypatch.setattr("edge.text.grammar.compile_limits._compile_in_child", lambda grammar: None)


@pytest.mark.parametrize("notation", NOTATIONS)
def test_every_valid_value_is_accepted_in_any_order_of_keys(notation):
    checked = 0
    for _, validator, calls, values in random_tools(NOTATIONS[notation], one_of=False):
        for value in filter(validator.is_valid, values):
            assert calls.takes(value), (validator.schema, value)
            checked += len(value) > 1
    assert checked > 250


@pytest.mark.parametrize("notation", NOTATIONS)
def test_whatever_is_accepted_is_valid(notation):
    checked = 0
    for rng, validator, calls, values in random_tools(NOTATIONS[notation], one_of=True):
        near_misses = [calls.in_order(value) for value in values if not validator.is_valid(value)]
        babble = filter(None, (calls.babble(rng) for _ in range(3)))
        for text in [*babble, *filter(calls.accepts, near_misses)]:
            [(_, written)] = calls.syntax.read(text.removeprefix(calls.syntax.opening))
            arguments = json.loads(written, object_pairs_hook=counting_repeats)
            assert validator.is_valid(arguments), (validator.schema, text)
            checked += 1
    assert checked > 150
