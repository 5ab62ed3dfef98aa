"""Splits a JSON Schema into cases of one type each, from which a grammar in another notation is written."""

import json
from collections.abc import Iterator
from typing import Any

from edge.errors import RequestError
from edge.text.grammar.constraint import accepts, matcher_for
from edge.text.grammar.json_schema import Schema

# The keywords that constrain each type, among those that a case may have.
KEYWORDS = {
    "string": {"minLength", "maxLength", "pattern", "format"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "boolean": set(),
    "null": set(),
    "array": {"items", "prefixItems", "minItems", "maxItems"},
    "object": {"properties", "required", "additionalProperties"},
}
_LOGIC = {"$ref", "anyOf", "allOf", "oneOf"}
_JSON_ONLY = {"patternProperties", "minProperties", "maxProperties", "additionalItems"}
_CONSTRAINTS = {"type", "enum", "const"}.union(_LOGIC, _JSON_ONLY, *KEYWORDS.values())
_MAX_DEPTH = 16  # of references and alternatives, with no array or object between them
_MAX_STEPS = 20_000  # references can multiply a short schema's cases without end


class SchemaCases:
    """A case has "const", or one "type" and its keywords, or "json": a schema that only JSON can spell.

    llguidance must have accepted the schema, so that its keywords have the right types.
    """

    def __init__(self, root: Schema) -> None:
        self._root = root
        self._steps = 0

    def of(self, schema: Schema | bool, depth: int = 0) -> Iterator[Schema]:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise RequestError("the tools are too complex: their schemas have too many alternatives")
        if schema is False:
            return
        schema = _constraints(schema)
        if "const" in schema or "enum" in schema:
            yield from ({"const": value} for value in self._values(schema))
        elif schema.keys() & _JSON_ONLY or isinstance(schema.get("items"), list) or depth > _MAX_DEPTH:
            yield {"json": schema}
        elif logic := schema.keys() & _LOGIC:
            alternatives = self._alternatives(schema, min(logic))
            if alternatives is None:
                yield {"json": schema}
            for each in alternatives or ():
                yield from self.of(each, depth + 1)
        else:
            types = schema.get("type", list(KEYWORDS))
            for kind in [types] if isinstance(types, str) else types:
                keywords = KEYWORDS["number" if kind == "integer" else kind]
                yield {"type": kind} | {key: value for key, value in schema.items() if key in keywords}

    def json_rule(self, schema: Schema) -> str:
        """The Lark that matches a part of the root schema as JSON."""
        shared = ("x-guidance", "$defs", "definitions") if '"$ref"' in json.dumps(schema) else ("x-guidance",)
        return f"%json {json.dumps(schema | {key: self._root[key] for key in shared if key in self._root})}"

    def _values(self, schema: Schema) -> list[Any]:
        """The constants that the schema lists, less those that its other keywords rule out."""
        values: list[Any] = [schema["const"]] if "const" in schema else schema["enum"]
        strings = schema == {"type": "string", "enum": values} and all(type(each) is str for each in values)
        if strings or len(schema) == 1:
            return values
        matcher = matcher_for(f"start: {self.json_rule(schema)}")
        return [value for value in values if accepts(matcher, json.dumps(value, ensure_ascii=False))]

    def _alternatives(self, schema: Schema, keyword: str) -> list[Schema] | None:
        """Schemas without `keyword`, of which a value must fit one. None if keywords would clash."""
        parts = schema[keyword]
        if keyword == "$ref":
            target: Any = self._root
            for step in parts.split("/")[1:]:
                target = target.get(step) if isinstance(target, dict) else None
            parts = [target]
        if None in parts or (keyword == "allOf" and len(parts) != 1):
            return None
        rest = {key: value for key, value in schema.items() if key != keyword}
        # `oneOf` can be read as `anyOf`, since llguidance accepts it only if its branches exclude each other.
        joined = [_both(rest, _constraints(part)) for part in parts if part is not False]
        return None if None in joined else [each for each in joined if each is not None]


def _constraints(schema: Schema | bool) -> Schema:
    return {key: schema[key] for key in schema if key in _CONSTRAINTS} if isinstance(schema, dict) else {}


def _both(first: Schema, second: Schema) -> Schema | None:
    """One schema that says what both do, if their keywords can simply be put together."""
    related = [{"properties", "additionalProperties"}, {"items", "prefixItems"}]
    if any(first.keys() & keys and second.keys() & keys for keys in related):
        return None
    if any(first[key] != second[key] for key in (first.keys() & second.keys()) - {"required"}):
        return None
    required = [*first.get("required", ()), *second.get("required", ())]
    return first | second | ({"required": required} if required else {})
