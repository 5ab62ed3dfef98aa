"""The JSON Schema of a Python type, and a parser for it: pydantic's for its own types, and else msgspec's."""

import sys
from collections.abc import Callable
from typing import Any, get_args

import msgspec

from edge.errors import RequestError

Schema = dict[str, Any]

_DEFINITIONS = "#/$defs/"
_JSON_TYPES = {str: "string", int: "integer", bool: "boolean"}
_VALUES = ("const", "default", "enum", "examples")  # keywords that hold values, and not schemas
_BY_NAME = ("properties", "patternProperties")  # keywords that hold schemas under names of any spelling
_MOST_INLINED = 64  # references; definitions that use each other could otherwise multiply without bound


def typed_schema(kind: Any, what: str) -> tuple[Schema, Callable[[str], Any]]:
    """`what` names the type in errors. The parser takes JSON, and raises ValueError if that doesn't fit."""
    try:
        if not _is_pydantic(kind):
            try:
                return _from_msgspec(kind)
            except TypeError:  # a dataclass may have a pydantic model among its fields
                if "pydantic" not in sys.modules:
                    raise
        adapter = sys.modules["pydantic"].TypeAdapter(kind)
        return _inlined(adapter.json_schema()), adapter.validate_json
    except (TypeError, NameError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise RequestError(f"{what} has a type that JSON can't express, {kind!r}: {cause}") from None


def _is_pydantic(kind: Any) -> bool:
    """Whether it is or holds a pydantic class, or an annotation of pydantic's, which msgspec would ignore."""
    is_annotation = type(kind).__module__.partition(".")[0] in ("pydantic", "annotated_types")
    own = "pydantic" in sys.modules and (is_annotation or hasattr(kind, "__pydantic_validator__"))
    return own or any(map(_is_pydantic, get_args(kind)))


def _from_msgspec(kind: Any) -> tuple[Schema, Callable[[str], Any]]:
    schema, decoder = _inlined(msgspec.json.schema(kind)), msgspec.json.Decoder(kind)
    _add_time_formats(schema, msgspec.inspect.type_info(kind))

    def parse(text: str) -> Any:
        try:
            return decoder.decode(text)
        except msgspec.DecodeError as error:
            raise ValueError(error) from None

    return schema, parse


def _inlined(schema: Schema) -> Schema:
    """With definitions in place of their references, and a `type` beside each `enum`.

    Some chat templates show a model neither `$defs` nor a property without a type. A recursive type keeps
    its references.
    """
    definitions, inlined, kept = schema.get("$defs", {}), list[str](), list[str]()

    def copy(part: Any, within: tuple[str, ...]) -> Any:
        if not isinstance(part, dict):
            return [copy(each, within) for each in part] if isinstance(part, list) else part
        if (name := part.get("$ref", "").removeprefix(_DEFINITIONS)) in definitions:
            if name not in within and len(inlined) < _MOST_INLINED:
                inlined.append(name)
                rest = {key: value for key, value in part.items() if key != "$ref"}
                return copy(definitions[name] | rest, (*within, name))
            kept.append(name)
        kinds = {_JSON_TYPES.get(type(value)) for value in part.get("enum", ())}
        result = {"type": kinds.pop()} if len(kinds) == 1 and None not in kinds else {}
        for key, value in part.items():
            if key in _BY_NAME:
                value = {member: copy(each, within) for member, each in value.items()}
            result[key] = value if key in (*_VALUES, *_BY_NAME) else copy(value, within)
        return result

    whole: Schema = copy({key: value for key, value in schema.items() if key != "$defs"}, ())
    return whole | {"$defs": definitions} if kept else whole


def _add_time_formats(schema: Any, info: Any) -> None:
    """msgspec gives no `format` to a time that may lack an offset. Edge's formats allow that."""
    if not isinstance(schema, dict):
        return
    kinds = msgspec.inspect
    if isinstance(info, kinds.Metadata):
        _add_time_formats(schema, info.type)
    elif isinstance(info, kinds.UnionType):
        for branch in schema.get("anyOf", ()):
            for member in info.types:
                _add_time_formats(branch, member)
    elif isinstance(info, kinds.DateTimeType | kinds.TimeType) and schema.get("type") == "string":
        schema.setdefault("format", "time" if isinstance(info, kinds.TimeType) else "date-time")
    elif isinstance(info, kinds.CollectionType):
        _add_time_formats(schema.get("items"), info.item_type)
    elif isinstance(info, kinds.TupleType):
        for item, member in zip(schema.get("prefixItems", ()), info.item_types, strict=False):
            _add_time_formats(item, member)
    elif isinstance(info, kinds.DictType):
        _add_time_formats(schema.get("additionalProperties"), info.value_type)
    elif hasattr(info, "fields") and schema.get("title") == info.cls.__name__:
        for field in info.fields:
            _add_time_formats(schema.get("properties", {}).get(field.encode_name), field.type)
