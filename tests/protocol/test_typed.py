import dataclasses
import enum
import json
import sys
from datetime import datetime, time
from functools import partial
from typing import Annotated, Literal

import msgspec
import pydantic
import pytest

import edge
from edge.protocol.typed.functions import tool_of
from edge.protocol.typed.schemas import typed_schema
from tests.daemon.parts import CHAT, output_of
from tests.scripted import scripted_model


class Room(enum.Enum):
    HALL = "hall"
    ATTIC = "attic"


@dataclasses.dataclass
class AlarmClass:
    room: Room
    at: time | None


class AlarmModel(pydantic.BaseModel):
    room: Room
    at: time | None


class AlarmStruct(msgspec.Struct):
    room: Room
    at: time | None


@dataclasses.dataclass
class Mixed:
    alarm: AlarmModel


@dataclasses.dataclass
class Tree:
    children: list["Tree"]


class Even(pydantic.BaseModel):
    number: int

    @pydantic.field_validator("number")
    @classmethod
    def even(cls, number):
        raise ValueError(f"{number} is odd")


ALARM, VALUES = '{"room": "hall", "at": "07:30:00"}', {"room": Room.HALL, "at": time(7, 30)}


def saying(model, text):
    return scripted_model(model.packed.text, lambda _: text)


@pytest.mark.parametrize("kind", [AlarmClass, AlarmModel, AlarmStruct])
def test_a_real_model_fills_in_a_class(model, kind):
    *pieces, last = model.stream(CHAT, schema=kind)
    written = json.loads("".join(piece.text for piece in [*pieces, last]))
    assert last.parsed == kind(
        room=Room(written["room"]), at=written["at"] and time.fromisoformat(written["at"])
    )
    assert {piece.parsed is None for piece in pieces} == {True}
    assert typed_schema(kind, "")[0]["properties"]["at"]["anyOf"][0] == {"type": "string", "format": "time"}


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (list[AlarmModel], f"[{ALARM}]", [AlarmModel(**VALUES)]),
        (list[AlarmClass], f"[{ALARM}]", [AlarmClass(**VALUES)]),
        (Mixed, f'{{"alarm": {ALARM}}}', Mixed(AlarmModel(**VALUES))),
        (Tree, '{"children": [{"children": []}]}', Tree([Tree([])])),
        (Literal["on", "off"], '"off"', "off"),
        ({"type": "array"}, "[1]", [1]),
    ],
)
def test_other_types(model, kind, text, value):
    replies = saying(model, text).generate_many([CHAT], schema=kind)
    assert [reply.parsed for reply in replies] == [value]


def test_an_answer_without_a_value_keeps_its_text_and_says_why(model):
    odd = saying(model, '{"number": 3}')
    reply = odd.generate(CHAT, schema=Even)
    assert (reply.text, reply.parsed) == ('{"number": 3}', None) and "3 is odd" in reply.warnings[0]
    assert odd.generate(CHAT, schema=Even, max_tokens=2).warnings == [
        "The answer was not parsed: it was cut off."
    ]
    with pytest.raises(edge.RequestError, match=r"schema has a type that JSON can't express.*Client"):
        odd.generate(CHAT, schema=edge.Client)


def test_pydantic_and_asyncio_are_not_imported():
    code = (
        "import dataclasses, sys, edge; "
        "kind = dataclasses.make_dataclass('Lamp', [('on', bool)]); "
        "edge.Client().stream('a', schema=kind, tools=[kind]); "
        "print(sorted({'pydantic', 'asyncio', 'numpy'} & sys.modules.keys()))"
    )
    assert output_of(sys.executable, "-c", code).strip() == "[]"


GOOGLE = """Dim a lamp,
slowly.

Args:
    room (Room): Where it is,
        as in: hall.
    level: In percent.

Returns:
    level: The new one.
"""
NUMPY = """Dim a lamp, slowly.

Parameters
----------
room : Room
    Where it is, as in: hall.
level
    In percent.

Returns
-------
level : int
    The new one.
"""
SPHINX = """Dim a lamp, slowly.

:param Room room: Where it is,
    as in: hall.
:param level: In percent.
:type level: int
:returns: The new one.
"""


@pytest.mark.parametrize("docstring", [GOOGLE, NUMPY, SPHINX], ids=["google", "numpy", "sphinx"])
def test_a_function_becomes_a_tool(docstring):
    def dim(room: "Room", level: Annotated[int, msgspec.Meta(le=100)] = 50, **more): ...

    dim.__doc__ = docstring
    room = {"type": "string", "enum": ["attic", "hall"], "description": "Where it is, as in: hall."}
    level = {"type": "integer", "maximum": 100, "description": "In percent.", "default": 50}
    parameters = {"type": "object", "properties": {"room": room, "level": level}, "required": ["room"]}
    assert tool_of(dim) == {
        "type": "function",
        "function": {"name": "dim", "description": "Dim a lamp, slowly.", "parameters": parameters},
    }


def test_other_parameters():
    async def plan(
        secret,
        name,
        when: Annotated[datetime, "Local time"],
        count: Annotated[int, pydantic.Field(ge=1)],
        tree: Tree,
        loud=False,
    ): ...

    schema = tool_of(partial(plan, "key", count=2))["function"]["parameters"]
    assert schema["required"] == ["name", "when", "tree"] and list(schema["$defs"]) == ["Tree"]
    assert schema["properties"]["name"] == {"type": "string"}
    assert schema["properties"]["when"] == {
        "type": "string",
        "format": "date-time",
        "description": "Local time",
    }
    assert schema["properties"]["loud"] == {"type": "boolean", "default": False}
    assert tool_of(plan)["function"]["parameters"]["properties"]["count"] == {"type": "integer", "minimum": 1}


def test_a_class_is_a_tool_with_its_own_fields_and_docstring():
    class Dim(pydantic.BaseModel):
        level: int = pydantic.Field(description="In percent.", le=100)

    @dataclasses.dataclass
    class Switch:
        """Switch a lamp."""

        on: bool

    dim, switch = (tool_of(each)["function"] for each in (Dim, Switch))
    assert (dim["name"], dim["description"], switch["description"]) == ("Dim", "", "Switch a lamp.")
    assert dim["parameters"]["properties"]["level"].items() >= {
        ("description", "In percent."),
        ("maximum", 100),
    }
    assert switch["parameters"] == {
        "type": "object",
        "properties": {"on": {"type": "boolean"}},
        "required": ["on"],
    }


def test_a_field_as_a_default_is_refused():
    def dim(level: int = pydantic.Field(le=100)): ...

    with pytest.raises(edge.RequestError, match=r"level of the tool dim .* write Annotated"):
        tool_of(dim)


def opaque(client: edge.Client): ...


def unknown(thing: "Absent"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda: None, "needs a name"),
        (abs, "positional only"),
        (opaque, "the parameter client of the tool opaque has a type"),
        (unknown, "'Absent' is not defined"),
    ],
)
def test_a_function_that_cannot_be_a_tool(function, cause):
    with pytest.raises(edge.RequestError, match=cause):
        tool_of(function)


def test_a_model_calls_a_function_among_other_tools(model):
    def light(room: Room): ...

    reply = model.generate(CHAT, tools=[{"function": {"name": "other"}}, light], tool_choice=light)
    [call] = [each["function"] for each in reply.tool_calls]
    assert call["name"] == "light" and json.loads(call["arguments"])["room"] in ("hall", "attic")
