"""Writes the grammar of the values that fit a schema, in JSON or in a notation that is like it."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

from edge.errors import RequestError
from edge.text.grammar.case import Case
from edge.text.grammar.json_schema import MAX_EXACT, Node, Nodes, Schema
from edge.text.grammar.lark import RuleSet, either, literal, regex, repeat
from edge.text.grammar.member_rules import Members, member_rules
from edge.text.grammar.string_patterns import whole_match
from edge.text.grammar.usable_cases import UsableCases

JSON_CHARACTER = r'[^"\\\x00-\x1f\x7f]'  # one that needs no escape
_MAX_OVERLAPPING = 4  # with more `patternProperties` than this, a key is written to match at most one


@dataclass(frozen=True)
class OtherKey:
    """Keys that an object doesn't list, and whose values have the same schemas."""

    listed: tuple[str, ...]  # the keys that it is not
    conditions: tuple[str, ...]  # terminals that its characters must match
    where: str
    patterns: tuple[str, ...]  # the author's regexes among the conditions

    def within(self, spellable: str) -> str:
        """A terminal for these keys, among those that match the regex `spellable`."""
        unlisted = [f"~({either(self.listed)})"] if self.listed else []
        return f"({' & '.join([regex(spellable), *self.conditions, *unlisted])})"


@dataclass(frozen=True)
class PairSpelling:
    """How an object's members are written. Each function gives a piece of Lark."""

    key: Callable[[str], str]  # with what parts it from its value
    other_key: Callable[[OtherKey], str]
    value: Callable[[Nodes], str | None]  # None if no value fits
    comma: str


class JsonRules:
    """The rules for one schema. A subclass says where its notation differs from JSON.

    llguidance compiles only strings and numbers. Its objects would hold their keys to one order.
    """

    def __init__(self, rules: RuleSet, usable: UsableCases, root: Node, keep_order: bool = False) -> None:
        """With `keep_order`, an object whose keys are all required has them in the schema's order."""
        self._rules, self._usable, self._root, self._keep_order = rules, usable, root, keep_order
        self._marks = self._punctuation()

    def value(self, nodes: Nodes) -> str | None:
        """None if no value fits."""
        cases = self._usable.of(nodes)
        return self.rule_for(cases) if cases else None

    def rule_for(self, cases: list[Case]) -> str:
        if all(case.type not in ("array", "object") for case in cases):
            return self._rules.rule(self.alternatives(cases))
        key = (type(self), *self._marks.values(), *cases)
        return self._rules.later(key, partial(self.alternatives, cases))

    def alternatives(self, cases: list[Case]) -> str:
        scalars = [
            case for case in cases if case.constant is not None and case.type not in ("array", "object")
        ]
        texts = [self._text(case.value) for case in scalars if case.type == "string"]
        others = [self._scalar(case.value) for case in scalars if case.type != "string"]
        # A long `enum` must be one lexeme, or the lexer would follow each of its values apart.
        options = [self._texts(" | ".join(texts))] if texts else []
        options += [self._rules.terminal(" | ".join(others))] if others else []
        options += [
            self._case(case) for case in cases if case.constant is None or case.type in ("array", "object")
        ]
        return " | ".join(dict.fromkeys(options))

    def spelling(self) -> PairSpelling:
        colon = self._marks[":"]
        return PairSpelling(
            lambda key: f"{self._texts(self._text(key))} {colon}",
            lambda other: f"{self._other_key(other)} {colon}",
            self.value,
            self._marks[","],
        )

    def keys(self, case: Case) -> list[str]:
        """The keys that an object may have, less those that it doesn't list."""
        return list(self._usable.keys(case) if case.constant is None else case.value)

    def pairs(self, case: Case, spelling: PairSpelling) -> str:
        """The members of an object, without its braces."""
        if case.constant is not None:
            case = self._spelled_out(case.value)
        keys, listed = self.keys(case), []
        for key in keys:
            self._usable.cases.spend()
            if value := spelling.value(self._usable.cases.property(case, key)):
                listed.append((f"{spelling.key(key)} {value}", key in case.required))
        groups = self._other_keys(case, tuple(dict.fromkeys([*keys, *case.listed, *case.banned])))
        unlisted = [(other, value) for other, nodes in groups if (value := spelling.value(nodes))]
        if not any(self._exists(other) for other, _ in unlisted):  # or else a comma would be a dead end
            unlisted = []
        others = [f"{spelling.other_key(other)} {value}" for other, value in unlisted]
        if not others and len(listed) < case.least:
            raise RequestError(f"{self.where(case)}: minProperties is more than the keys that it can have")
        required = len(case.required)
        members = Members(
            tuple(listed),
            spelling.comma,
            self._rules.rule(" | ".join(others)) if others else None,
            max(case.least - required, 0),
            None if case.most is None else case.most - required,
        )
        all_required = case.listed.keys() <= {key for keys in case.all("required") for key in keys}
        return member_rules(self._rules, members, self._keep_order and all_required)

    # What a notation may spell in its own way

    def _punctuation(self) -> dict[str, str]:
        """One layout, unless the schema asks for another.

        With free white space a small model could pad for ever, and the grammar could force few tokens.
        """
        marks = {mark: literal(mark) for mark in "{}[]"} | {",": '", "', ":": '": "'}
        if not self._root.schema.get("x-guidance"):
            return marks
        self._rules.needs_trial = True
        for mark, option in ((",", "item_separator"), (":", "key_separator")):
            marks[mark] = self._layout_regex(option) or marks[mark]
        flexible = r"/[ \n\r\t]+/" if self._root.option("whitespace_flexible") else None
        space = self._layout_regex("whitespace_pattern") or flexible
        for mark, written in marks.items():
            before, after = (f"{space}?" if space and mark not in kept else "" for kept in ("{[", "]}"))
            marks[mark] = self._rules.terminal(f"{before} {written} {after}", self._root.where)
        return marks

    def _text(self, text: str) -> str:
        """A constant string, as a terminal's body."""
        return literal(json.dumps(text, ensure_ascii=False))

    def _texts(self, body: str) -> str:
        """The lexeme for some constant strings."""
        return self._rules.terminal(body)

    def _scalar(self, value: bool | float | None) -> str:
        is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= MAX_EXACT
        return either(map(json.dumps, [value, int(value or 0)] if is_whole else [value]))

    def _string(self, case: Case) -> str:
        escapes = ("json_allowed_escapes", "json_allow_general_unicode_escapes")
        options = {name: value for name in escapes if (value := self._root.option(name)) is not None}
        return self._rules.json(case.string_schema, self.where(case), case.all("pattern"), **options)

    def _other_key(self, other: OtherKey) -> str:
        if other.conditions:  # they are about the characters, which an escape would hide
            key = other.within(f"{JSON_CHARACTER}*")
        else:
            escaped = tuple(json.dumps(key, ensure_ascii=False)[1:-1] for key in other.listed)
            key = OtherKey(escaped, (), other.where, ()).within(rf'({JSON_CHARACTER}|\\["\\bfnrt])*')
        return self._rules.terminal(rf'"\"" {key} "\""', other.where, other.patterns)

    # What all notations share

    def where(self, case: Case) -> str:
        return (case.having("pattern") or case.nodes or [self._root])[-1].where

    def _layout_regex(self, option: str) -> str | None:
        source = self._root.option(option)
        if not isinstance(source, str | None):
            raise self._root.error(f"{option} in x-guidance must be a regex")
        return source and regex(source)

    def _case(self, case: Case) -> str:
        match case.type:
            case "object":
                return f"{self._marks['{']} {self.pairs(case, self.spelling())} {self._marks['}']}"
            case "array":
                return f"{self._marks['[']} {self._items(case)} {self._marks[']']}"
            case "string":
                return self._string(case)
            case "boolean":
                return self._rules.terminal(f"{self._scalar(True)} | {self._scalar(False)}")
            case "null":
                return self._rules.terminal(self._scalar(None))
        return self._number(case)

    def _number(self, case: Case) -> str:
        schema: Schema = {"type": case.type}
        for name, bound in (("Minimum", case.lower), ("Maximum", case.upper)):
            if bound:
                schema[f"exclusive{name}" if bound.exclusive else name.lower()] = bound.value
        if multiples := case.all("multipleOf"):
            schema["allOf"] = [{"multipleOf": each} for each in multiples]
            self._rules.needs_trial = True
        return self._rules.json(schema, self.where(case))

    def _spelled_out(self, value: list[Any] | dict[str, Any]) -> Case:
        """The case whose only value is this array or object."""
        if isinstance(value, list):
            items = [{"const": each} for each in value]
            schema = {"prefixItems": items, "minItems": len(value), "maxItems": len(value)}
            return Case((Node(schema, self._root.owner),), "array")
        properties = {key: {"const": each} for key, each in value.items()}
        return Case((Node({"properties": properties, "required": list(value)}, self._root.owner),), "object")

    def _items(self, case: Case) -> str:
        """The items of an array, without its brackets."""
        if case.constant is not None:
            case = self._spelled_out(case.value)
        least, most, comma = case.least, case.most, self._marks[","]
        if case.unique:
            items = [self._rules.rule(self.alternatives([each])) for each in self._usable.unique_items(case)]
            listed = tuple((each, False) for each in items)
            return member_rules(self._rules, Members(listed, comma, least=least, most=most))
        # The items with schemas of their own, and one that stands for all the rest.
        count = case.prefix_length + 1 if most is None else min(case.prefix_length + 1, most)
        values: list[str] = []
        while len(values) < count and (value := self.value(case.item(len(values)))):
            values.append(value)
        rest = ""
        if len(values) > case.prefix_length and most != len(values):
            rest = f"({comma} {values[-1]}){repeat(max(0, least - len(values)), most and most - len(values))}"
        for index in reversed(range(least, len(values))):
            rest = self._rules.rule(f"({comma * bool(index)} {values[index]} {rest})?")
        return f"{f' {comma} '.join(values[:least])} {rest}"

    def _exists(self, other: OtherKey) -> bool:
        """Patterns may leave no key but the listed ones."""
        if not other.conditions:
            return True
        rules = RuleSet()
        key = rules.terminal(other.within(f"{JSON_CHARACTER}+"), patterns=other.patterns)
        return not self._usable.cases.is_impossible(key, rules)

    def _other_keys(self, case: Case, listed: tuple[str, ...]) -> Iterator[tuple[OtherKey, Nodes]]:
        """The keys beyond those listed, in groups by the `patternProperties` that they match."""
        owners = {each: node for node in case.nodes for each in node.keywords.get("patternProperties", ())}
        sizes = range(len(owners) + 1 if len(owners) <= _MAX_OVERLAPPING else 2)
        for name in self._usable.other_names(case):
            patterns = (*owners, *name.all("pattern"))
            where = (name.having("pattern") or [*owners.values()] or [self._root])[0].where
            own, terminals = string_conditions(name), {each: whole_match(each) for each in owners}
            if own is None or None in terminals.values():
                raise RequestError(f"{where}: a pattern for keys may have ^ and $ only at a branch's edges")
            for matched in (each for size in sizes for each in combinations(owners, size)):
                self._usable.cases.spend(len(owners))
                conditions = [
                    "~" * (key not in matched) + regex(each or "") for key, each in terminals.items()
                ]
                nodes = case.schemas_of(None, partial(_is_among, matched))
                yield OtherKey(listed, (*own, *conditions), where, patterns), nodes


def string_conditions(case: Case) -> list[str] | None:
    """The terminals that a string's characters must all match. None if a pattern has no such form."""
    sources = [*map(whole_match, case.all("pattern")), *case.formats]
    if case.least or case.most is not None:
        sources.append(f"(?s:.{repeat(case.least, case.most)})")
    return None if None in sources else [regex(each) for each in sources if each is not None]


def _is_among(patterns: tuple[str, ...], node: Node, pattern: str) -> bool:
    return pattern in patterns
