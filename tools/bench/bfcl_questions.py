"""The Berkeley Function Calling Leaderboard's questions, with their functions as tools in OpenAI's form."""

import json
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tools.bench.bfcl_scoring import Json

CATEGORIES = ("simple_python", "multiple", "parallel", "irrelevance")
_HINT = " Note that the provided function is in Python 3 syntax."  # BFCL adds it for every model
# Words of a function's name that say nothing about its subject.
_GENERIC = {
    "get",
    "find",
    "calculate",
    "calc",
    "compute",
    "search",
    "info",
    "details",
    "by",
    "of",
    "to",
    "in",
}


@dataclass(frozen=True)
class Question:
    id: str
    category: str
    messages: list[Json]
    functions: list[Json]  # in BFCL's own dialect of JSON Schema
    answers: list[Json]  # the right calls, of which an irrelevant question has none


def read_questions(folder: Path) -> list[Question]:
    questions = []
    for category in CATEGORIES:
        name = f"BFCL_v4_{category}.json"
        lines = [] if category == "irrelevance" else _lines(folder / "possible_answer" / name)
        answers = {each["id"]: each["ground_truth"] for each in lines}
        for each in _lines(folder / name):
            right = answers[each["id"]] if answers else []
            questions.append(Question(each["id"], category, each["question"][0], each["function"], right))
    return questions


def _lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def as_tool(function: Json) -> Json:
    """With its types' Python names, as the leaderboard shows them: models call less readily with those."""
    return {"type": "function", "function": function | {"description": function["description"] + _HINT}}


def with_extra_tools(question: Question, others: Sequence[Question], count: int, seed: int) -> Question:
    """Add unrelated functions from other questions, and shuffle them with the question's own."""
    choose = random.Random(f"{seed} {question.id}")
    pool = {function["name"]: function for other in others for function in other.functions}
    unrelated = [function for name, function in pool.items() if not _is_related(name, question)]
    functions = [*question.functions, *choose.sample(unrelated, count)]
    return replace(question, functions=choose.sample(functions, len(functions)))


def _is_related(name: str, question: Question) -> bool:
    """Many questions have near twins of each other's functions, and calling a twin is not a mistake."""
    subject = _words(name)
    if not subject or any(subject & _words(own["name"]) for own in question.functions):
        return True
    # Where no call is right, an added function must not be one that would answer the question.
    return not question.answers and 2 * len(subject & _words(question.messages[-1]["content"])) > len(subject)


def _words(text: str) -> set[str]:
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", text)} - _GENERIC
