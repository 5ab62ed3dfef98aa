"""Reads a JSON Schema: checks its keywords, follows its references, and knows where each part stands."""

import json
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from edge.errors import RequestError

Schema = dict[str, Any]

TYPES = ("string", "number", "boolean", "null", "array", "object")  # "integer" is a kind of number
MAX_EXACT = 2**53  # llguidance holds numbers as doubles
# Schemas that were made from Python's annotations often keep its names.
_PYTHON_TYPES: dict[str, str | list[str]] = {
    **{"dict": "object", "list": "array", "tuple": "array", "str": "string"},
    **{"int": "integer", "float": "number", "bool": "boolean", "any": list(TYPES)},
}


def _is_count(value: Any) -> bool:
    return _is_number(value) and 0 <= value < math.inf and value == int(value)


def _is_number(value: Any) -> bool:
    return type(value) is int or (type(value) is float and not math.isnan(value))


def _is_type(value: Any) -> bool:
    return all(each in (*TYPES, "integer") for each in _as_list(value))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_a(*types: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, types)


_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")
_SUBSCHEMAS = ("additionalProperties", "propertyNames", "additionalItems")
# Each keyword that Edge enforces, with a test of its value and the words for what that must be.
_KEYWORDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "type": (_is_type, "the name of a JSON type, or a list of them"),
    "const": (lambda value: True, "any value"),
    "multipleOf": (lambda value: _is_number(value) and 0 < value < math.inf, "a number above 0"),
    "required": (lambda value: type(value) is list and all(map(_is_a(str), value)), "a list of strings"),
    "uniqueItems": (_is_a(bool), "true or false"),
    "items": (_is_a(dict, bool, list), "a schema"),  # before draft 2020-12, a list stood for `prefixItems`
    **dict.fromkeys(_COUNTS, (_is_count, "a whole number, 0 or more")),
    **dict.fromkeys(("minimum", "maximum"), (_is_number, "a number")),
    # In draft 4, `true` makes `minimum` or `maximum` exclusive.
    **dict.fromkeys(
        ("exclusiveMinimum", "exclusiveMaximum"),
        (lambda value: _is_number(value) or type(value) is bool, "a number"),
    ),
    **dict.fromkeys(("pattern", "format", "$ref"), (_is_a(str), "a string")),
    **dict.fromkeys(("enum", "prefixItems", "anyOf", "oneOf", "allOf"), (_is_a(list), "a list")),
    **dict.fromkeys(("properties", "patternProperties"), (_is_a(dict), "an object")),
    **dict.fromkeys(_SUBSCHEMAS, (_is_a(dict, bool), "a schema")),
}
_NUMERIC = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
# The keywords that say nothing about a value of another type.
_BY_TYPE = {
    "string": ("minLength", "maxLength", "pattern", "format"),
    "number": _NUMERIC,
    "integer": _NUMERIC,
    "array": ("items", "prefixItems", "additionalItems", "minItems", "maxItems", "uniqueItems"),
    "object": (
        *("properties", "patternProperties", "additionalProperties", "propertyNames"),
        *("required", "minProperties", "maxProperties"),
    ),
}
_LOGIC = {"$ref", "anyOf", "oneOf", "allOf"}
# The other keywords of JSON Schema that constrain a value. Any keyword beyond these is only a note.
_UNSUPPORTED = {
    *("not", "if", "then", "else", "contains", "minContains", "maxContains", "dependencies"),
    *("dependentRequired", "dependentSchemas", "unevaluatedItems", "unevaluatedProperties"),
    *("$dynamicRef", "$recursiveRef"),
}
_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "anyOf", "oneOf", "allOf", *_SUBSCHEMAS)


class Node:
    """A schema, or a part of one. Each part has one `Node`, so nodes can be compared by identity."""

    def __init__(self, schema: Any, owner: str, parent: "Node | None" = None, step: str | int = "") -> None:
        """`owner` names the whole schema in errors, as in "the tool set_lamp"."""
        self.schema, self.owner = schema, owner
        self.root: Node = parent.root if parent else self
        self._pointer: str = f"{parent._pointer}/{step}" if parent else ""
        self._children: dict[str | int, Node] = {}
        self._base: str = parent._base if parent else ""  # the URI that its references are relative to
        if isinstance(schema, dict) and isinstance(schema.get("$id"), str):
            self._base = self._absolute(schema["$id"])[0]

    @property
    def where(self) -> str:
        return f"{self.owner}, at {self._pointer[:200]}" if self._pointer else self.owner

    def error(self, cause: str) -> RequestError:
        return RequestError(f"{self.where}: {cause}")

    def child(self, *steps: str | int) -> "Node":
        node = self
        for step in steps:
            if step not in node._children:
                node._children[step] = Node(node.schema[step], self.owner, node, step)
            node = node._children[step]
        return node

    def children(self, keyword: str) -> list["Node"]:
        """The schemas in the list that `keyword` holds."""
        return [self.child(keyword, index) for index in range(len(self.keywords.get(keyword, ())))]

    @cached_property
    def keywords(self) -> Schema:
        """Those that constrain a value, once they are checked."""
        if isinstance(self.schema, bool):
            return {} if self.schema else {"enum": []}
        if not isinstance(self.schema, dict):
            raise self.error("a schema must be an object, true or false")
        if (unsupported := self.schema.keys() & _UNSUPPORTED) and not self.option("lenient"):
            raise self.error(f"{json.dumps(min(unsupported))} is not supported")
        keywords = {key: value for key, value in self.schema.items() if key in _KEYWORDS}
        if isinstance(named := keywords.get("type"), str):
            keywords["type"] = _PYTHON_TYPES.get(named, named)
        if _is_type(keywords.get("type")):  # so that draft 3's `"required": true` on a string does no harm
            names = _as_list(keywords["type"])
            idle = set().union(*_BY_TYPE.values()).difference(*(_BY_TYPE.get(name, ()) for name in names))
            keywords = {key: value for key, value in keywords.items() if key not in idle}
        for key, value in keywords.items():
            is_valid, expected = _KEYWORDS[key]
            if not is_valid(value):
                raise self.error(f"{key} must be {expected}, not {json.dumps(value)[:60]}")
            if key in ("const", "enum") and _is_inexact(value):
                raise self.error(f"{key} has a number beyond 2^53, which can't be kept exact")
        return keywords

    @property
    def constrains(self) -> bool:
        """Whether it has keywords beside those that only bring in other schemas."""
        return bool(self.keywords.keys() - _LOGIC)

    @cached_property
    def constants(self) -> dict[str, Any] | None:
        """The values that `const` and `enum` allow, by their `canonical` text. None without either."""
        listed = None
        if "enum" in self.keywords:
            listed = {canonical(value): value for value in self.keywords["enum"]}
        if "const" in self.keywords:
            text = canonical(value := self.keywords["const"])
            return {text: value} if listed is None or text in listed else {}
        return listed

    def option(self, name: str) -> Any:
        """One of llguidance's options, which a schema may set in its root's `x-guidance`."""
        options = self.root.schema.get("x-guidance", {})
        if not isinstance(options, dict):
            raise self.root.error("x-guidance must be an object")
        return options.get(name)

    def target(self) -> "Node":
        """What its `$ref` refers to."""
        reference = self.keywords["$ref"]
        base, fragment = self._absolute(reference)
        missing = self.error(f"$ref {reference[:200]} is not in the schema, and Edge fetches no other")
        is_pointer = fragment.startswith("/")
        node = self.root._named.get((base, "" if is_pointer else fragment))
        if node is None:
            raise missing
        for step in unquote(fragment).split("/")[1:] if is_pointer else ():
            step = step.replace("~1", "/").replace("~0", "~")
            if isinstance(node.schema, dict) and step in node.schema:
                node = node.child(step)
            elif isinstance(node.schema, list) and step in map(str, range(len(node.schema))):
                node = node.child(int(step))
            else:
                raise missing
        return node

    def _absolute(self, reference: str) -> tuple[str, str]:
        """A reference's URI and its fragment."""
        if reference.startswith("#"):
            return self._base, reference[1:]
        try:
            uri, fragment = urldefrag(urljoin(self._base, reference))
        except ValueError:
            raise self.error(f"{reference[:200]} is not a URI") from None
        return uri, fragment

    @cached_property
    def _named(self) -> dict[tuple[str, str], "Node"]:
        """The parts that a reference can start from, by their URIs and anchors."""
        named: dict[tuple[str, str], Node] = {}
        for node in self._parts():
            named.setdefault((node._base, ""), node)
            for anchor in map(node.schema.get, ("$anchor", "$id", "id")):
                if isinstance(anchor, str):  # before draft 2019-09, an anchor was an id such as "#name"
                    named.setdefault((node._base, anchor.removeprefix("#")), node)
        return named

    def _parts(self) -> Iterator["Node"]:
        if isinstance(self.schema, list):
            for index in range(len(self.schema)):
                yield from self.child(index)._parts()
        elif isinstance(self.schema, dict):
            yield self
            for key, value in self.schema.items():
                if key in _BY_NAME and isinstance(value, dict):
                    for name in value:
                        yield from self.child(key, name)._parts()
                elif key in _NESTED:
                    yield from self.child(key)._parts()


Nodes = tuple[Node, ...]  # a value must fit all of them, so any value fits none


def type_of(value: object) -> str:
    if isinstance(value, bool) or value is None:
        return "null" if value is None else "boolean"
    if isinstance(value, int | float):
        return "integer" if value == int(value) else "number"
    return "string" if isinstance(value, str) else "array" if isinstance(value, list) else "object"


def canonical(value: object) -> str:
    """The same text for values that JSON Schema holds equal, such as 1 and 1.0."""
    if isinstance(value, list):
        return f"[{','.join(map(canonical, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key!r}:{canonical(value[key])}" for key in sorted(value)) + "}"
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _is_inexact(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_is_inexact, value.values() if isinstance(value, dict) else value))
    if isinstance(value, float):
        return not math.isfinite(value)
    return isinstance(value, int) and abs(value) > MAX_EXACT
