"""Reads and changes the parts of a tool's schema. A malformed part is left for the grammar to refuse."""

from typing import Any

Schema = dict[str, Any]

_LONGEST_EXCLUDED = 64  # characters of a string that a pattern can rule out


def properties_of(schema: Schema) -> dict[str, Schema]:
    listed = schema.get("properties")
    return (
        {key: each for key, each in listed.items() if isinstance(each, dict)}
        if isinstance(listed, dict)
        else {}
    )


def required_of(schema: Schema) -> list[str]:
    listed = schema.get("required")
    return [key for key in listed if isinstance(key, str)] if isinstance(listed, list) else []


def definitions_of(schema: Schema) -> Schema:
    return {key: schema[key] for key in ("$defs", "definitions") if key in schema}


def with_properties(schema: Schema, changed: dict[str, Schema]) -> Schema:
    return schema | {"properties": schema["properties"] | changed} if changed else schema


def without_arguments(schema: Schema, arguments: dict[str, Any]) -> Schema | None:
    """The schema of the objects that differ from `arguments` in some key. None if it can't be written."""
    if schema.keys() & {"anyOf", "oneOf", "allOf", "$ref"}:
        return None
    required, cases = required_of(schema), []
    for key, own in properties_of(schema).items():
        other = _other_than(own, arguments[key]) if key in arguments else own
        if other is not None:
            cases.append(
                with_properties(schema, {key: other}) | {"required": list(dict.fromkeys([*required, key]))}
            )
        if key in arguments and key not in required:
            cases.append(with_properties(schema, {key: False}))  # type: ignore[dict-item]
    return {"type": "object", "anyOf": cases} | definitions_of(schema) if cases else None


def _other_than(schema: Schema, value: object) -> Schema | None:
    """None if there is no other value, or no schema for the others."""
    listed = [True, False] if schema.get("type") == "boolean" else schema.get("enum")
    if isinstance(listed, list):
        others = [each for each in listed if each != value]
        return schema | {"enum": others} if others else None
    if schema.get("type") in ("integer", "number") and isinstance(value, int | float):
        return {"allOf": [schema, {"anyOf": [{"exclusiveMaximum": value}, {"exclusiveMinimum": value}]}]}
    if schema.get("type") != "string" or "pattern" in schema:
        return None
    if not isinstance(value, str) or len(value) > _LONGEST_EXCLUDED:
        return None
    pattern = "(?s:.+)"  # the text goes on, or stops short, or differs at some character
    for character in reversed(value):
        code = rf"\x{{{ord(character):x}}}"
        pattern = f"(|[^{code}](?s:.*)|{code}{pattern})"
    return schema | {"pattern": f"^{pattern}$"}
