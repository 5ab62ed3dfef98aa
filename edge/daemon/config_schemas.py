"""Reads a JSON schema that is written in the config's YAML.

A keyword decides the type of its own value, and the schema's `type` decides that of `enum` and `const`.
"""

from typing import Any

from edge.util.yaml_text import Bare
from edge.util.yaml_types import SWITCHES, is_null, typed, untyped

_SAME_VALUE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}  # their schemas inherit `type`
_INNER_VALUE = {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "propertyNames"}
_INNER_VALUE |= {"additionalProperties", "unevaluatedProperties"}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_KINDS: dict[str, Any] = {
    **dict.fromkeys(("title", "description", "pattern", "format", "$ref", "$id", "$anchor", "$comment"), str),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems", "minContains", "maxContains"), int),
    **dict.fromkeys(("minProperties", "maxProperties"), int),
    **dict.fromkeys(("minimum", "maximum", "multipleOf"), float),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), float | bool),  # a switch in draft 4
    **dict.fromkeys(("uniqueItems", "nullable", "readOnly", "writeOnly", "deprecated"), bool),
    "required": list[str] | bool,  # a switch in draft 3
    "dependentRequired": dict[str, list[str]],
}
_SCALARS = {"string": str, "integer": int, "number": float, "boolean": bool, "null": type(None)}


def read_schema(schema: Any, types: tuple[Any, ...] = ()) -> Any:
    """`schema` is parsed YAML: one schema, or a list of them. `types` hold unless it has its own."""
    if isinstance(schema, list):
        return [read_schema(each, types) for each in schema]
    if not isinstance(schema, dict):
        return typed(schema, bool)
    types = _types(schema) or types
    result: dict[str, Any] = {}
    for key, value in schema.items():
        if key in ("const", "default"):
            result[key] = _instance(value, schema, types)
        elif key == "type" and value:
            result[key] = list(_types(schema)) if isinstance(value, list) else _type_name(value)
        elif is_null(value):
            continue
        elif key in ("enum", "examples") and isinstance(value, list):
            result[key] = _instances(value, schema, types)
        elif key in _SAME_VALUE | _INNER_VALUE:
            result[key] = read_schema(value, types if key in _SAME_VALUE else ())
        elif key in _BY_NAME and isinstance(value, dict):
            result[key] = {name: read_schema(each) for name, each in value.items() if not is_null(each)}
        elif key == "dependencies" and isinstance(value, dict):  # each is names or a schema
            result[key] = {
                name: typed(each, list[str]) if isinstance(each, list) else read_schema(each)
                for name, each in value.items()
            }
        else:
            result[key] = typed(value, _KINDS.get(key, Any))
    return result


def _types(schema: Any) -> tuple[Any, ...]:
    given = schema.get("type") if isinstance(schema, dict) else None
    return tuple(map(_type_name, given if isinstance(given, list) else [given] if given else []))


def _type_name(value: Any) -> Any:
    return "null" if is_null(value) else typed(value, str)


def _instances(values: list[Any], schema: Any, types: tuple[Any, ...]) -> Any:
    return [_instance(each, schema, types) for each in values] if types else untyped(values)


def _instance(value: Any, schema: Any, types: tuple[Any, ...]) -> Any:
    """A value that `schema` describes."""
    schema = schema if isinstance(schema, dict) else {}
    if isinstance(value, list):
        return _instances(value, schema.get("items"), _types(schema.get("items")))
    if isinstance(value, dict) and isinstance(known := schema.get("properties"), dict):
        return {key: _instance(item, known.get(key), _types(known.get(key))) for key, item in value.items()}
    kinds = [kind for name, kind in _SCALARS.items() if name in types]
    if not kinds or (is_null(value) and SWITCHES.get(str(schema.get("nullable")).lower())):
        return untyped(value)
    if str in kinds:  # then another type is meant only where it is spelt as in JSON
        guess = untyped(value)
        fits = type(guess) in kinds or (type(guess) is int and float in kinds)
        return str(value) if isinstance(value, Bare) and not fits else guess
    readings = (typed(value, kind) for kind in kinds)
    return next((each for each in readings if not isinstance(each, str)), untyped(value))
