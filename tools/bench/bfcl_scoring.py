"""Judge calls by the rules of the Berkeley Function Calling Leaderboard's AST checker, for Python.

A right call is `{function: {parameter: [allowed values]}}`. An allowed value of "" means that the parameter
may be left out. The checker's oddities are kept, so that scores compare with the published ones.
"""

import re
from collections.abc import Sequence
from typing import Any

Json = dict[str, Any]
Call = tuple[str, Json]  # a function's name, and its arguments

_TYPES: dict[str, type] = {
    "string": str,
    "any": str,
    "integer": int,
    "float": float,
    "boolean": bool,
    "array": list,
    "tuple": list,
    "dict": dict,
}


def is_right(calls: Sequence[Call], answers: Sequence[Json], functions: Sequence[Json]) -> bool:
    """Each answer must have a call of its own, in any order. With no answers, there must be no call."""
    schemas = {function["name"]: function["parameters"] for function in functions}
    unmatched = list(calls)
    for answer in answers:
        ((name, allowed),) = answer.items()
        fitting = [
            index
            for index, (called, arguments) in enumerate(unmatched)
            if called == name and _arguments_fit(arguments, allowed, schemas[name])
        ]
        if not fitting:
            return False
        del unmatched[fitting[0]]
    return not unmatched


def _arguments_fit(arguments: Json, allowed: Json, schema: Json) -> bool:
    needed = {*schema["required"], *(name for name, values in allowed.items() if "" not in values)}
    known = allowed.keys() & schema["properties"].keys()
    return needed <= arguments.keys() <= known and all(
        _value_fits(value, allowed[name], schema["properties"][name]) for name, value in arguments.items()
    )


def _value_fits(value: Any, allowed: list[Any], schema: Json) -> bool:
    declared = _TYPES[schema["type"]]
    if declared is float and type(value) is int:
        value = float(value)
    # An answer of another type than the declared one names a variable, and must be given exactly.
    if (written := _type_of(allowed)) not in (None, declared):
        return type(value) in (declared, written) and value in allowed
    if type(value) is not declared:
        return False
    if isinstance(value, list):
        return _list_fits(value, allowed, _TYPES[schema["items"]["type"]])
    if isinstance(value, dict):
        return any(_dict_fits(value, each) for each in allowed)
    return _normal(value) in map(_normal, allowed)


def _list_fits(items: list[Any], allowed: list[Any], item_type: type) -> bool:
    # Unlike a parameter, an item may not be an integer where a float is declared.
    types = {type(item) for item in items}
    if not any(type(each) is not list or types <= {item_type, _type_of(each)} for each in allowed):
        return False
    if item_type is dict:
        return any(len(each) == len(items) and all(map(_dict_fits, items, each)) for each in allowed)
    return list(map(_normal, items)) in (list(map(_normal, each)) for each in allowed)


def _dict_fits(value: Any, allowed: Any) -> bool:
    if type(value) is not dict or type(allowed) is not dict:
        return False
    needed = {key for key, values in allowed.items() if "" not in values}
    return needed <= value.keys() <= allowed.keys() and all(
        _normal(each) in map(_normal, allowed[key]) for key, each in value.items()
    )


def _type_of(allowed: list[Any]) -> type | None:
    return next((type(each) for each in allowed if each != ""), None)


def _normal(value: Any) -> Any:
    """Case, spaces and some punctuation don't count in a string."""
    return re.sub(r"[ ,./\-_*^]", "", value).lower().replace("'", '"') if type(value) is str else value
