"""Narrows the branches of a `oneOf` until no value fits two of them, so that a grammar can offer them all."""

from dataclasses import replace

from edge.text.grammar.case import Case, is_empty
from edge.text.grammar.json_schema import Node, Nodes
from edge.text.grammar.schema_cases import SchemaCases

_NUMBERS = {"number", "integer"}
_MAX_DEPTH = 4  # how far into nested values a difference between two branches is looked for


def exclusive(case: Case, cases: SchemaCases) -> list[Case]:
    """The parts of `case` that fit no other branch of its `oneOf`s."""
    if case.constant is not None:
        return [case] if not case.one_of or cases.fits(case.value, case) else []
    parts = [case]
    for node, rival in cases.rivals(case):
        parts = list(dict.fromkeys(each for part in parts for each in _without(part, rival, node, cases)))
    return parts


def _without(case: Case, rival: Case, node: Node, cases: SchemaCases) -> list[Case]:
    if _disjoint(case, rival, cases):
        return [case]
    if _covers(rival, case):
        return []
    parts = []
    if case.type == "object" and rival.constant is None:
        parts += [
            replace(case, banned=tuple(sorted({*case.banned, key})))
            for key in _schema_required(rival)
            if key not in case.required
        ]
        parts += [
            replace(case, tags=tuple(sorted({*case.tags, key})))
            for key in case.listed
            if key not in case.banned and _differ_at(key, case, rival, cases, depth=0)
        ]
    if not parts:
        raise node.error(
            "a value could fit two branches of this oneOf. Make them differ in type, in a required key "
            "or in a constant, or use anyOf"
        )
    return parts


def _schema_required(case: Case) -> list[str]:
    """Without its tags: a value that lacks those still fits the branch."""
    return [key for keys in case.all("required") for key in keys]


def _covers(rival: Case, case: Case) -> bool:
    """Whether the rival takes every value of the case's type."""
    if rival.constant is not None or rival.one_of or (rival.type, case.type) == ("integer", "number"):
        return False
    keywords = {key for node in rival.nodes for key in node.keywords} - {"type", "$ref", "allOf"}
    of_objects = {"properties", "required", "additionalProperties"}
    return not keywords or (case.type != "object" and keywords <= of_objects)


def _disjoint(case: Case, rival: Case, cases: SchemaCases, depth: int = 0) -> bool:
    """Whether it is certain that no value written for `case` fits `rival`."""
    cases.spend()
    if case.type != rival.type and not {case.type, rival.type} <= _NUMBERS:
        return True
    if case.constant is not None:
        return not cases.fits(case.value, rival)
    if rival.constant is not None:
        return not cases.fits(rival.value, replace(case, one_of=()))
    if case.type in _NUMBERS:
        return is_empty(case.lower, rival.upper) or is_empty(rival.lower, case.upper)
    if case.type in ("boolean", "null"):
        return False
    if any(one.most is not None and one.most < other.least for one, other in ((case, rival), (rival, case))):
        return True
    if case.type == "string" or depth == _MAX_DEPTH:
        return False
    if case.type == "array":
        certain = min(max(case.least, rival.least), max(case.prefix_length, rival.prefix_length) + 1)
        return any(_all_disjoint(case.item(at), rival.item(at), cases, depth + 1) for at in range(certain))
    needed = _schema_required(rival)
    if any(key in case.banned or (case.closed and key not in case.listed) for key in needed):
        return True
    return any(_differ_at(key, case, rival, cases, depth) for key in dict.fromkeys([*case.required, *needed]))


def _differ_at(key: str, case: Case, rival: Case, cases: SchemaCases, depth: int) -> bool:
    return _all_disjoint(cases.property(case, key), cases.property(rival, key), cases, depth + 1)


def _all_disjoint(ours: Nodes, theirs: Nodes, cases: SchemaCases, depth: int) -> bool:
    return all(_disjoint(case, rival, cases, depth) for case in cases.of(ours) for rival in cases.of(theirs))
