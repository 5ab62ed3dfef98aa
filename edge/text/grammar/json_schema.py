"""Narrows a JSON Schema to what a device expects: one layout, and only the properties that it lists."""

import json
from collections.abc import Iterator
from copy import deepcopy
from itertools import combinations
from math import comb
from typing import Any

from llguidance import LLMatcher

from edge.errors import RequestError
from edge.text.grammar.compile_limits import check_cost

Schema = dict[str, Any]

# With flexible white space a small model could pad for ever, and the grammar could force few tokens.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}

_MAX_EXACT = 2**53  # llguidance holds numbers as doubles
_BOUNDS = {"minimum": -1, "exclusiveMinimum": -1, "maximum": 1, "exclusiveMaximum": 1}
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_OPEN = {"additionalProperties", "patternProperties", "minProperties", "const", "enum"}
# The formats that JSON Schema defines. Others, such as Home Assistant's `entity_id`, are ignored.
_FORMATS = (
    *("date-time", "date", "time", "duration", "email", "idn-email", "hostname", "idn-hostname"),
    *("ipv4", "ipv6", "uri", "uri-reference", "iri", "iri-reference", "uri-template", "uuid"),
    *("json-pointer", "relative-json-pointer", "regex"),
)
_MAX_COMBINATIONS = 128  # the most combinations listed for one `uniqueItems` array; each slows every token
_SHORT_LIST = 1024  # characters; with a longer `enum`, such an array is limited to one item
_MAX_UNIQUE_ARRAYS = 32  # the most such arrays in a schema


def narrowed(schema: Schema) -> Schema:
    """A stricter copy of `schema`: whatever fits the result also fits the original."""
    own = schema.get("x-guidance", {})
    if not isinstance(own, dict):
        raise RequestError("the schema's x-guidance must be an object")
    schema = deepcopy(schema) | {"x-guidance": _LAYOUT | own}
    parts = list(_subschemas(schema))
    for part in parts:
        _clamp_numbers(part)
        if isinstance(part.get("format"), str) and part["format"] not in _FORMATS:
            del part["format"]
    for part in [part for part in parts if "uniqueItems" in part][:_MAX_UNIQUE_ARRAYS]:
        _expand_unique_items(part)
    if any("oneOf" in part for part in parts):
        check_cost(alone := f"start: %json {json.dumps(schema)}", has_regex=False)
        if LLMatcher.validate_grammar(alone):
            return schema  # it will be refused; narrowing would only hide that its `oneOf` cases overlap
    if not any(map(_merges, parts)):  # if subschemas merge, one could forbid the properties of another
        for part in parts:
            listed, required = part.get("properties"), part.get("required", [])
            closable = isinstance(listed, dict) and isinstance(required, list) and not part.keys() & _OPEN
            if closable and all(name in list(part["properties"]) for name in required):
                part["additionalProperties"] = False
    return schema


def _clamp_numbers(part: Schema) -> None:
    for key, sign in _BOUNDS.items():
        if isinstance(part.get(key), int | float) and sign * part[key] > _MAX_EXACT:
            part[key] = sign * _MAX_EXACT
    for key in ("const", "enum", *_BOUNDS):
        if _is_huge(part.get(key)):
            raise RequestError(
                f"the schema's {key} has a whole number beyond 2^53, which can't be kept exact"
            )


def _expand_unique_items(part: Schema) -> None:
    """A grammar can't enforce `uniqueItems`, so an array of `enum` items becomes a list of combinations."""
    items, least, most = part.get("items"), part.get("minItems", 0), part.get("maxItems", _MAX_EXACT)
    texts = items.get("enum") if isinstance(items, dict) else None
    if part["uniqueItems"] is False:
        del part["uniqueItems"]
    elif (
        isinstance(texts, list)
        and all(isinstance(text, str) for text in texts)
        and type(least) is type(most) is int
        and 0 <= least <= 1
        and not part.keys() & {"enum", "const"}
    ):
        texts = list(dict.fromkeys(texts))
        size, room = 1, _MAX_COMBINATIONS - 1 - len(texts) if len(json.dumps(texts)) <= _SHORT_LIST else 0
        while size < len(texts) and (room := room - comb(len(texts), size + 1)) >= 0:
            size += 1
        del part["uniqueItems"]
        if size == 1:
            part["maxItems"] = min(most, 1)
        else:
            counts = range(least, min(most, size) + 1)
            part["enum"] = [list(chosen) for count in counts for chosen in combinations(texts, count)]


def _is_huge(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_is_huge, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int) and abs(value) > _MAX_EXACT


def _merges(part: Schema) -> bool:
    alternatives = part.keys() & {"anyOf", "oneOf", "$ref"}
    own = part.keys() & {"properties", "required", "minProperties"}
    return "allOf" in part or len(alternatives) + bool(own) > 1


def _subschemas(schema: object) -> Iterator[Schema]:
    if isinstance(schema, list):
        for each in schema:
            yield from _subschemas(each)
    elif isinstance(schema, dict):
        yield schema
        for key, value in schema.items():
            if key in _BY_NAME and isinstance(value, dict):
                yield from _subschemas(list(value.values()))
            elif key in _NESTED:
                yield from _subschemas(value)
