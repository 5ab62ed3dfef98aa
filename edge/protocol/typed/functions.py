"""Describes a Python function as a tool, from its signature and docstring, or a class from its fields."""

import inspect
import math
import re
from collections.abc import Callable, Container
from enum import Enum
from functools import partial
from typing import Annotated, Any, get_args, get_origin

from edge.errors import RequestError
from edge.protocol.typed.schemas import Schema, typed_schema

_ARGUMENTS = "Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Other Parameters"
_OTHERS = "Returns?|Yields?|Raises|Examples?"
# What starts a section in Google's style ("Args:"), in NumPy's (underlined) or in Sphinx's (":param name:").
_SECTION = re.compile(
    rf"^(?:(?:({_ARGUMENTS})|{_OTHERS})(?::|[ \t]*\n-{{3,}})"
    r"|(?=(:param )|:(?:type|returns?|rtype|raises?)\b))",
    re.MULTILINE,
)
# "name : type", "name (type): text" or ":param type name: text". Further text is on indented lines.
_ENTRY = re.compile(r"(?::param (?:[^:]* )?)?\*{0,2}(\w+)(?: :.*|(?: ?\(.*?\))?:(.*))?")


def tool_of(function: Callable[..., Any]) -> dict[str, Any]:
    """In OpenAI's form. The keywords that a `functools.partial` has filled in are hidden from the model."""
    filled, named = (function.keywords, function.func) if isinstance(function, partial) else ({}, function)
    name = getattr(named, "__name__", "")
    if not name.isidentifier():
        raise RequestError(f"a function needs a name to be a tool, and {function!r} has none")
    if isinstance(function, type):  # `getdoc` would give the long docstring of pydantic's base class
        schema = typed_schema(function, f"the tool {name}")[0]
        schema.pop("title", None)
        description = _read_docstring(schema.pop("description", ""))[0]
    else:
        description, notes = _read_docstring(inspect.getdoc(named) or "")
        schema = _signature_schema(function, name, filled, notes)
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def _signature_schema(
    function: Callable[..., Any], name: str, hidden: Container[str], notes: dict[str, str]
) -> Schema:
    try:
        parameters = inspect.signature(function, eval_str=True).parameters
    except (ValueError, TypeError, NameError, AttributeError, SyntaxError) as error:
        raise RequestError(f"the signature of the tool {name} can't be read: {error}") from None
    schema: Schema = {"type": "object", "properties": {}, "required": []}
    for key, parameter in parameters.items():
        if key in hidden or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        where = f"the parameter {key} of the tool {name}"
        if parameter.kind == parameter.POSITIONAL_ONLY:
            raise RequestError(f"{where} is positional only, but a model gives arguments by name")
        if type(parameter.default).__name__ == "FieldInfo":  # a call without it would get that object
            raise RequestError(
                f"{where} has pydantic's Field as its default; write Annotated[TYPE, Field(...)]"
            )
        schema["properties"][key] = own = _parameter_schema(parameter, notes.get(key), where)
        if "$defs" in own:  # references start from the root
            schema["$defs"] = schema.get("$defs", {}) | own.pop("$defs")
        if parameter.default is parameter.empty:
            schema["required"].append(key)
    return schema


def _parameter_schema(parameter: inspect.Parameter, note: str | None, where: str) -> Schema:
    """A parameter without an annotation has its default's type, or else is a string."""
    kind, default = parameter.annotation, parameter.default
    default = default.value if isinstance(default, Enum) else default
    is_plain = isinstance(default, str | int) or (isinstance(default, float) and math.isfinite(default))
    if kind is parameter.empty:
        kind = type(parameter.default) if is_plain else str
    if get_origin(kind) is Annotated:
        note = next((each for each in get_args(kind) if isinstance(each, str)), note)
    schema = typed_schema(kind, where)[0]
    schema.pop("title", None)  # only the name of a Python class
    return schema | ({"description": note} if note else {}) | ({"default": default} if is_plain else {})


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The text before the first section, and what the sections say of each parameter."""
    description, *rest = _SECTION.split(text)
    notes: dict[str, list[str]] = {}
    for heading, field, body in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        lines = [line for line in body.splitlines() if line.strip()] if heading or field else []
        note: list[str] = []
        for line in lines:
            if _indent(line) > _indent(lines[0]):
                note.append(line)
            elif _indent(line) == _indent(lines[0]) and (entry := _ENTRY.fullmatch(line.strip())):
                note = notes[entry[1]] = [entry[2] or ""]
            else:
                note = []
    return _one_line(description), {name: _one_line(" ".join(note)) for name, note in notes.items()}


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _one_line(text: str) -> str:
    return " ".join(text.split())
