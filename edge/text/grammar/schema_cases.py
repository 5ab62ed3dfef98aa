"""Splits a JSON Schema into cases of one type each, from which a grammar in any notation is written."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from llguidance import LLMatcher

from edge.errors import RequestError
from edge.text.grammar.case import Bound, Case, exact, is_empty
from edge.text.grammar.compile_limits import TRIAL_MARK, check_cost
from edge.text.grammar.constraint import accepts, check_grammar, matches_nothing
from edge.text.grammar.json_schema import TYPES, Node, Nodes, canonical, type_of
from edge.text.grammar.lark import RuleSet

MAX_STEPS = 100_000  # for all of a request's schemas; references can multiply a short one's cases without end
# What other work counts for. A step takes about 10 µs on a desktop.
_TRIAL_STEPS, _COMPILE_STEPS, _MATCH_STEPS = 2000, 100, 3
_COMPARISONS_PER_STEP = 16


class SchemaCases:
    """Knows which values fit. It remembers its answers, so one serves all the schemas of a request."""

    def __init__(self) -> None:
        self._steps = 0
        self._branches: dict[Node, list[Case]] = {}
        self._cases: dict[Nodes, list[Case]] = {}
        self._one_ofs: dict[Node, tuple[dict[str, set[int]], list[tuple[int, Case]]]] = {}
        self._rivals: dict[Node, list[tuple[int, Case, dict[str, set[str | None]]]]] = {}
        self._impossible: dict[tuple[str, ...], bool] = {}
        self._patterns: dict[str, LLMatcher] = {}

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise RequestError("the schema or tools are too complex: they have too many alternatives")

    def of(self, nodes: Nodes) -> list[Case]:
        """A value fits if it fits one of these, and no other branch of the case's `one_of`."""
        if nodes not in self._cases:
            branches = [Case()]
            for node in nodes:
                branches = self._product(branches, self._branches_of(node))
            self._cases[nodes] = [case for branch in branches for case in self._split(branch)]
        return self._cases[nodes]

    def property(self, case: Case, key: str) -> Nodes:
        """What the value of `key` must fit."""
        return case.schemas_of(key, lambda node, pattern: self._matches(node, pattern, key))

    def allows_name(self, case: Case, key: str) -> bool:
        return self._fits_all(key, case.subschemas("propertyNames")) and key not in case.banned

    def rivals(self, case: Case) -> Iterator[tuple[Node, Case]]:
        """The cases of the other branches of its `oneOf`s, each with the node that holds the `oneOf`.

        Those with another constant for a required key are left out, since a tagged union may have hundreds.
        """
        for node, taken in case.one_of:
            if node not in self._rivals:
                self._rivals[node] = [
                    (index, rival, self._choices(rival, rival.listed))
                    for index, branch in enumerate(node.children("oneOf"))
                    for rival in self.of((branch,))
                ]
            own = self._choices(case, case.required)
            self.spend(len(self._rivals[node]) * (1 + len(own)) // _COMPARISONS_PER_STEP)
            for index, rival, theirs in self._rivals[node]:
                if index != taken and not any(own[key].isdisjoint(theirs.get(key, own[key])) for key in own):
                    yield node, rival

    def _choices(self, case: Case, keys: Iterable[str]) -> dict[str, set[str | None]]:
        """For each of an object's `keys` whose values are all constants, those constants."""
        if case.type != "object" or case.constant is not None:
            return {}
        found = {key: {each.constant for each in self.of(self.property(case, key))} for key in keys}
        self.spend(len(found))
        return {key: constants for key, constants in found.items() if constants and None not in constants}

    def fits(self, value: Any, case: Case) -> bool:
        self.spend()
        kind = type_of(value)
        if case.constant is not None:
            own = case.constant == canonical(value)
        else:
            own = (kind == case.type or (kind, case.type) == ("integer", "number")) and self._obeys(
                value, case
            )
        return own and not any(self._branches_fitted(value, node) - {taken} for node, taken in case.one_of)

    def _fits_all(self, value: Any, nodes: Nodes) -> bool:
        return not nodes or any(self.fits(value, case) for case in self.of(nodes))

    def _branches_fitted(self, value: Any, node: Node) -> set[int]:
        """Which branches of a `oneOf` a value fits. Constants are looked up, since there may be thousands."""
        if node not in self._one_ofs:
            constants: dict[str, set[int]] = {}
            others = []
            for index, branch in enumerate(node.children("oneOf")):
                for case in self.of((branch,)):
                    if case.constant is None or case.one_of:
                        others.append((index, case))
                    else:
                        constants.setdefault(case.constant, set()).add(index)
            self._one_ofs[node] = constants, others
        constants, others = self._one_ofs[node]
        fitted = {index for index, case in others if self.fits(value, case)}
        return fitted | constants.get(canonical(value), set())

    def _branches_of(self, node: Node) -> list[Case]:
        """One case, not yet split by type, for each way through the node's `anyOf`s and `oneOf`s."""
        if node not in self._branches:
            branches = [Case()]
            own = [Case((node,))] if node.constrains else branches
            for keyword in node.keywords:  # in the author's order, which becomes the order of the properties
                if keyword == "$ref":
                    parts = [self._branches_of(node.target())]
                elif keyword == "allOf":
                    parts = list(map(self._branches_of, node.children(keyword)))
                elif keyword in ("anyOf", "oneOf"):
                    parts = [list(self._alternatives(node, keyword))]
                else:
                    parts = [own] * (keyword == "properties")
                for part in parts:
                    branches = self._product(branches, part)
            self._branches[node] = self._product(branches, own)
        return self._branches[node]

    def _alternatives(self, node: Node, keyword: str) -> Iterator[Case]:
        options = node.children(keyword)
        is_loose = keyword == "anyOf" or node.option("coerce_one_of") or node.option("lenient")
        common = Case()
        if all(option.keywords.keys() - {"type"} == {"required"} for option in options):
            keys = (key for option in options for key in option.keywords["required"])
            common = Case(mentioned=tuple(dict.fromkeys(keys)))
        # OpenAPI's and pydantic's readers pick the branch by this key, even where it has a default.
        discriminator = node.schema.get("discriminator")
        if isinstance(discriminator, dict) and isinstance(tag := discriminator.get("propertyName"), str):
            common = replace(common, tags=(tag,))
        for index, option in enumerate(options):
            taken = common if is_loose else replace(common, one_of=((node, index),))
            yield from self._product(self._branches_of(option), [taken])

    def _product(self, firsts: list[Case], seconds: list[Case]) -> list[Case]:
        self.spend(len(firsts) * len(seconds))
        return list(dict.fromkeys(first.joined(second) for first in firsts for second in seconds))

    def _split(self, branch: Case) -> Iterator[Case]:
        kinds = list(TYPES)
        for named in branch.all("type"):
            names = [named] if isinstance(named, str) else named
            kinds = [each for kind in kinds if (each := _narrowest(kind, names))]
        tags = tuple(tag for tag in branch.tags if any(tag in keys for keys in branch.all("properties")))
        typed = {kind: replace(branch, type=kind, tags=tags) for kind in kinds}
        lists = [node.constants for node in branch.nodes if node.constants is not None]
        if not lists:
            yield from typed.values()
            return
        self.spend(len(lists[0]))
        for text, value in lists[0].items():
            kind = type_of(value)
            case = typed.get(kind) or typed.get("number" if kind == "integer" else kind)
            if case and all(text in each for each in lists[1:]) and self._obeys(value, case):
                yield Case(branch.nodes, kind, text, value, branch.one_of)

    def _obeys(self, value: Any, case: Case) -> bool:
        """Whether a value of the case's type meets its other keywords."""
        if isinstance(value, bool) or value is None:
            return True
        if isinstance(value, int | float):
            point, step = Bound(value, False), case.step
            outside = is_empty(case.lower, point) or is_empty(point, case.upper)
            return not outside and not (step and exact(value) % step)
        if len(value) < case.least or (case.most is not None and len(value) > case.most):
            return False
        if isinstance(value, str):
            patterns = [(node, node.keywords["pattern"]) for node in case.having("pattern")]
            patterns += [(case.nodes[0], f"^({each})$") for each in case.formats]
            return all(self._matches(node, pattern, value) for node, pattern in patterns)
        if isinstance(value, list):
            repeats = case.unique and len(set(map(canonical, value))) < len(value)
            return not repeats and all(self._fits_all(each, case.item(at)) for at, each in enumerate(value))
        return all(key in value for key in case.required) and all(
            self.allows_name(case, key) and self._fits_all(each, self.property(case, key))
            for key, each in value.items()
        )

    def _matches(self, node: Node, pattern: str, text: str) -> bool:
        """Asks llguidance, since Python's regexes differ from its own and can take exponential time."""
        if pattern not in self._patterns:
            rules = RuleSet()
            string = rules.json({"type": "string", "pattern": pattern}, node.where, [pattern])
            self._patterns[pattern] = check_grammar(self._side_grammar(string, rules))
        self.spend(_MATCH_STEPS)
        return accepts(self._patterns[pattern], json.dumps(text, ensure_ascii=False))

    def is_impossible(self, string: str, rules: RuleSet) -> bool:
        """Whether no text matches `string`, which is a name in `rules`."""
        if (lines := tuple(rules.lines())) not in self._impossible:
            self._impossible[lines] = matches_nothing(self._side_grammar(string, rules))
        return self._impossible[lines]

    def _side_grammar(self, start: str, rules: RuleSet) -> str:
        """A small grammar by which to ask llguidance about a part of a schema. It is safe to compile."""
        grammar = "\n".join([f"start: {start}", *rules.lines()])
        self.spend(_TRIAL_STEPS if TRIAL_MARK in grammar else _COMPILE_STEPS)
        check_cost(grammar, has_regex=False)
        return grammar


def _narrowest(kind: str, names: list[str]) -> str | None:
    """What is left of the type `kind` among the types that `names` allows."""
    if kind in names:
        return kind
    return "integer" if kind in ("number", "integer") and {"number", "integer"} & set(names) else None
