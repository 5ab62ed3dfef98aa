"""The questions and the scorer of `make bfcl`."""

import pytest

from tools.bench.bfcl_questions import Question, read_questions, with_extra_tools
from tools.bench.bfcl_scoring import is_right


def function(name, **properties):
    parameters = {"type": "dict", "properties": properties, "required": list(properties)[:1]}
    return {"name": name, "description": "Does it.", "parameters": parameters}


STRING, INTEGER, FLOAT = ({"type": name} for name in ("string", "integer", "float"))
TRIP = function("plan.trip", city=STRING, days=INTEGER, unit=STRING)
PARIS = {"plan.trip": {"city": ["Paris"], "days": [2], "unit": ["km", ""]}}
ROME = {"plan.trip": {"city": ["Rome"], "days": [3]}}


@pytest.mark.parametrize(
    ("schema", "allowed", "right", "wrong"),
    [
        (STRING, ["New York, NY", "NYC"], ["new-york ny", "nyc"], ["York", 5]),
        (INTEGER, [1], [1], [1.0, "1", True, 2]),
        (FLOAT, [2.0], [2, 2.0], [2.5, "2"]),
        ({"type": "array", "items": STRING}, [["a b", "c"]], [["AB", "c"]], [["c", "a b"], ["a b"], "a b"]),
        ({"type": "array", "items": FLOAT}, [[1.0, 2.0]], [[1.0, 2.0]], [[1, 2]]),
        ({"type": "array", "items": FLOAT}, ["data['x']"], ["data['x']"], ["DATA['x']", []]),
        ({"type": "dict"}, [{"a": ["X"], "b": [1, ""]}], [{"a": "x"}], [{"b": 1}, {"a": "x", "c": 1}]),
        ({"type": "array", "items": {"type": "dict"}}, [[{"a": [1]}]], [[{"a": 1}]], [[{"a": 2}], [], [1]]),
    ],
)
def test_a_value_must_be_an_allowed_one(schema, allowed, right, wrong):
    def fits(value):
        return is_right([("f", {"x": value})], [{"f": {"x": allowed}}], [function("f", x=schema)])

    assert [value for value in [*right, *wrong] if fits(value)] == right


@pytest.mark.parametrize(
    ("name", "arguments", "right"),
    [
        ("plan.trip", {"city": "Paris", "days": 2}, True),
        ("plan.trip", {"city": "Paris", "days": 2, "unit": "km"}, True),
        ("plan.trip", {"city": "Paris", "days": 2, "unit": "mi"}, False),
        ("plan.trip", {"city": "Paris", "days": 2, "pets": 1}, False),
        ("plan.trip", {"city": "Paris"}, False),
        ("plan.walk", {"city": "Paris", "days": 2}, False),
    ],
)
def test_only_an_optional_argument_may_be_left_out(name, arguments, right):
    assert is_right([(name, arguments)], [PARIS], [TRIP]) == right


def test_calls_may_come_in_any_order_but_each_once():
    paris, rome = ("plan.trip", {"city": "Paris", "days": 2}), ("plan.trip", {"city": "Rome", "days": 3})
    assert is_right([rome, paris], [PARIS, ROME], [TRIP])
    for calls in ([paris], [paris, paris], [paris, rome, rome]):
        assert not is_right(calls, [PARIS, ROME], [TRIP])


def test_an_irrelevant_question_takes_no_call():
    assert is_right([], [], [TRIP])
    assert not is_right([("plan.trip", {"city": "Paris"})], [], [TRIP])


def test_extra_tools_are_neither_twins_nor_answers():
    question = Question("a", "irrelevance", [{"role": "user", "content": "How is the weather?"}], [TRIP], [])
    names = ("book_trip", "get_weather", "get_price", "playSong")
    others = [Question("b", "multiple", [], [function(name) for name in names], [])]
    for seed in range(10):
        functions = with_extra_tools(question, others, 2, seed).functions
        assert {each["name"] for each in functions} == {"plan.trip", "get_price", "playSong"}


def test_the_public_questions_are_read_with_their_answers(shared_data):
    questions = read_questions(shared_data / "bfcl")
    assert (len(questions), sum(bool(each.answers) for each in questions)) == (520, 400)
    crowded = with_extra_tools(questions[0], questions, 30, seed=0)
    assert len({each["name"] for each in crowded.functions}) == 31
    assert crowded == with_extra_tools(questions[0], questions, 30, seed=0)
