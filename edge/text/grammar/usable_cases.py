"""Drops the cases that no value fits, so that a grammar never leads the model into a dead end."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from edge.errors import RequestError
from edge.text.grammar.case import Case, is_empty
from edge.text.grammar.compile_limits import are_cheap
from edge.text.grammar.json_schema import Node, Nodes, canonical
from edge.text.grammar.lark import RuleSet
from edge.text.grammar.member_rules import BITS, MAX_MEMBERS
from edge.text.grammar.one_of import exclusive
from edge.text.grammar.schema_cases import SchemaCases

MAX_REQUIRED = 1 << 18  # characters in one value; the grammar may force them all before a token is sampled
_PATTERN_SIZE = 64  # characters; a guess at a string with a pattern
_MAX_LONG_SETS = 1024  # values, in all sets that have more than `BITS`; more would be too slow to compile


class UsableCases:
    """The cases to write rules for: each has a value, and all its values fit the schema."""

    def __init__(self) -> None:
        self.cases = SchemaCases()
        self.cause = ""  # why the last case was dropped
        self._exclusive: dict[Nodes, list[Case]] = {}
        self._sizes: dict[Case, float] = {}
        self._open: set[Case] = set()  # the cases whose size is being worked out
        self._long_sets: set[tuple[str | None, ...]] = set()  # the values of each

    def of(self, nodes: Nodes) -> list[Case]:
        return [case for case in self._candidates(nodes) if self._size(case) < math.inf]

    def keys(self, case: Case) -> Iterator[str]:
        """The keys that an object may have, among those that its schema lists or `propertyNames` does."""
        names = self._candidates(case.subschemas("propertyNames"))
        named = [name.value for name in names if name.type == "string" and name.constant is not None]
        for key in dict.fromkeys([*case.listed, *named]):
            if self.cases.allows_name(case, key):
                yield key

    def other_names(self, case: Case) -> list[Case]:
        """The cases of an object's keys beyond `keys`."""
        names = [] if case.closed else self.of(case.subschemas("propertyNames"))
        return [name for name in names if name.type == "string" and name.constant is None]

    def unique_items(self, case: Case) -> list[Case]:
        """Each value that an array with `uniqueItems` may hold, as a constant."""
        node, found = case.having("uniqueItems")[0], {}
        if case.prefix_length:
            raise _unique_items_error(node)
        for item in self._candidates(case.item(0)):
            if (values := _few_values(item)) is None:
                raise _unique_items_error(node)
            self.cases.spend(len(values))
            for value in values:
                found[canonical(value)] = replace(item, constant=canonical(value), value=value)
        if len(found) > MAX_MEMBERS:
            raise _unique_items_error(node)
        return list(found.values())

    def _candidates(self, nodes: Nodes) -> list[Case]:
        if nodes not in self._exclusive:
            self._exclusive[nodes] = [
                replace(part, single=True) if self._is_unrecordable(part) else part
                for case in self.cases.of(nodes)
                for part in exclusive(case, self.cases)
            ]
        if not self._exclusive[nodes]:
            self._drop(nodes, "its types, constants or branches rule each other out")
        return self._exclusive[nodes]

    def _is_unrecordable(self, case: Case) -> bool:
        """Whether it is a set of constants that no grammar can keep apart, and one item would do."""
        if case.type != "array" or case.constant is not None or not case.unique or case.least > 1:
            return False
        items = tuple(item.constant for item in self.cases.of(case.item(case.prefix_length)))
        if None in items:
            return False
        if case.prefix_length or len(items) > MAX_MEMBERS:
            return True
        if len(items) > BITS and items not in self._long_sets:
            if len(items) + sum(map(len, self._long_sets)) > _MAX_LONG_SETS:
                return True
            self._long_sets.add(items)
        return False

    def _size(self, case: Case) -> float:
        """About how many characters a short value of the case has. Infinite if it has no value."""
        if case.constant is not None:
            return len(case.constant)
        if case in self._sizes:
            return self._sizes[case]
        if case in self._open:
            return self._drop(case.nodes, "it must contain itself")
        self.cases.spend()
        self._open.add(case)
        size = self._measure(case)
        self._open.remove(case)
        if MAX_REQUIRED < size < math.inf:
            raise case.nodes[-1].error(f"it is too complex: it requires over {MAX_REQUIRED} characters")
        if size < math.inf or not self._open:  # otherwise it may have failed only for containing an open case
            self._sizes[case] = size
        return size

    def _first_size(self, nodes: Nodes) -> float:
        sizes = map(self._size, self._candidates(nodes))
        return next((size for size in sizes if size < math.inf), math.inf)

    def _measure(self, case: Case) -> float:
        if case.type in ("boolean", "null"):
            return 1
        if case.type in ("number", "integer"):
            multiples = case.multiples()
            if is_empty(case.lower, case.upper) or (multiples is not None and not multiples):
                return self._drop(case.nodes, "no number fits its minimum and maximum")
            return 1
        if case.most is not None and case.most < case.least:
            return self._drop(case.nodes, f"its minimum size, {case.least}, is over its maximum")
        if case.type == "string":
            if self._is_impossible_string(case):
                return self._drop(case.nodes, "its pattern, format and length rule each other out")
            return 2 + case.least + _PATTERN_SIZE * bool(case.having("pattern"))
        return (
            2
            + case.least
            + (self._measure_items(case) if case.type == "array" else self._measure_properties(case))
        )

    def _is_impossible_string(self, case: Case) -> bool:
        if len(case.patterns) + bool(case.least or case.most is not None) < 2:
            return False
        rules = RuleSet()
        string = rules.json(case.string_schema, "", case.all("pattern"))
        # A trial compile for each such string would cost more than the rare error that it saves.
        return are_cheap(case.all("pattern")) and self.cases.is_impossible(string, rules)

    def _measure_items(self, case: Case) -> float:
        if case.unique and len(self.unique_items(case)) < case.least:
            return self._drop(case.nodes, "minItems is more than the number of different items")
        own = min(case.least, case.prefix_length)
        size = sum(self._first_size(case.item(index)) for index in range(own))
        return size + (case.least - own) * self._first_size(case.item(own)) if case.least > own else size

    def _measure_properties(self, case: Case) -> float:
        if case.most is not None and case.most < len(case.required):
            return self._drop(case.nodes, "it requires more keys than maxProperties allows")
        size = 0.0
        for key in case.required:
            if not self.cases.allows_name(case, key):
                return self._drop(case.nodes, f"propertyNames rules out the required key {key[:60]}")
            size += len(key) + self._first_size(self.cases.property(case, key))
            if size == math.inf:
                return size
        if case.least > len(case.required) and not self._takes_other_keys(case):
            sizes = (self._first_size(self.cases.property(case, key)) for key in self.keys(case))
            if sum(each < math.inf for each in sizes) < case.least:
                return self._drop(case.nodes, "minProperties is more than the keys that it can have")
        return size

    def _takes_other_keys(self, case: Case) -> bool:
        if not self.other_names(case):
            return False
        unmatched = case.schemas_of(None, lambda node, pattern: False)
        return bool(case.having("patternProperties")) or self._first_size(unmatched) < math.inf

    def _drop(self, nodes: Nodes, cause: str) -> float:
        self.cause = f"{nodes[-1].where}: no value fits, since {cause}"
        return math.inf


def _few_values(case: Case) -> list[Any] | None:
    """All its values, if they are few enough to list."""
    if case.constant is not None:
        return [case.value]
    if case.type in ("boolean", "null"):
        return [True, False] if case.type == "boolean" else [None]
    multiples = case.multiples() if case.type == "integer" else None
    if multiples is None or not case.step or multiples[MAX_MEMBERS:]:
        return None
    return [int(each * case.step) for each in multiples]


def _unique_items_error(node: Node) -> RequestError:
    return node.error(
        f"uniqueItems is supported only where all items come from one list of at most {MAX_MEMBERS} values, "
        "such as an enum or a range of integers"
    )
