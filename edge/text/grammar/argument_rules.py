"""Writes the grammar of a schema's answer, and of tools' arguments in each notation.

Where a notation can't express a part of a schema, that part is written as JSON, which the readers take too.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache

from edge.errors import RequestError
from edge.text.chat.literals import BARE_KEY, GEMMA_QUOTE
from edge.text.chat.tool_syntaxes import (
    PARAMETER_END,
    CallSyntax,
    GemmaCallSyntax,
    PythonCallSyntax,
    XmlCallSyntax,
)
from edge.text.grammar.case import Case
from edge.text.grammar.constraint import accepts, matcher_for
from edge.text.grammar.json_schema import Node, Nodes, Schema
from edge.text.grammar.lark import RuleSet, either, literal, regex, repeat
from edge.text.grammar.usable_cases import UsableCases
from edge.text.grammar.value_rules import JsonRules, OtherKey, PairSpelling, string_conditions

_WORDS = {True: ("true", "True"), False: ("false", "False"), None: ("null", "None")}
_UNSPACED = r"/[^\s\x1c-\x1f](?s:.*)/"  # starts with nothing that the reader, in Python, takes for a space
_VALUE_START = re.compile(r"""[-\d\[{"]|(true|false|null|True|False|None)$""")


class _Notation(JsonRules):
    """A notation other than JSON."""

    comma, colon = ", ", ": "

    def arguments(self, cases: list[Case]) -> str:
        """The Lark for a call's arguments. Each case is an object."""
        raise NotImplementedError

    @cached_property
    def _json(self) -> JsonRules:
        return JsonRules(self._rules, self._usable, self._root)

    def _punctuation(self) -> dict[str, str]:
        return {mark: literal(mark) for mark in "{}[]"} | {",": literal(self.comma), ":": literal(self.colon)}

    def _scalar(self, value: bool | float | None) -> str:
        return either(_WORDS[value]) if isinstance(value, bool | None) else super()._scalar(value)

    def _delimited(self, start: str, case: Case, end: str) -> str | None:
        """A string without escapes, which lasts until `end` first comes. None if it can't be held to `case`.

        `end` must not come before the string fits its schema. Forbidding all of `end` until then is too
        costly for llguidance's lexer, so its first character is forbidden.
        """
        safe, patterns = f"[^\\x{ord(end[0]):02x}]", case.all("pattern")
        if not (patterns or case.formats):
            inside = f"/{safe}{{{case.least}}}(?s:.{repeat(0, case.most and case.most - case.least)})/"
        elif conditions := string_conditions(case):
            inside = f"({' & '.join(conditions)} & /{safe}*/)"
        else:
            return None
        return self._rules.rule(f"{start} {inside} {literal(end)}", self.where(case), patterns, lazy=True)


class _GemmaRules(_Notation):
    comma, colon = ",", ":"

    def arguments(self, cases: list[Case]) -> str:
        return self.alternatives(cases)

    def spelling(self) -> PairSpelling:
        quoted = super().spelling()
        return replace(
            quoted,
            key=lambda key: literal(f"{key}:") if re.fullmatch(BARE_KEY, key) else quoted.key(key),
            other_key=lambda other: self._rules.terminal(
                f'({other.within(BARE_KEY)} & {_UNSPACED}) ":"', other.where, other.patterns
            ),
        )

    def _string(self, case: Case) -> str:
        return self._delimited(literal(GEMMA_QUOTE), case, GEMMA_QUOTE) or super()._string(case)

    def _text(self, text: str) -> str:
        return super()._text(text) if GEMMA_QUOTE in text else literal(GEMMA_QUOTE + text + GEMMA_QUOTE)

    def _texts(self, body: str) -> str:
        """Lazy, as free strings are: where a lazy lexeme ends, llguidance drops those that are not."""
        return self._rules.rule(body, lazy=True)


class _PythonRules(_Notation):
    def arguments(self, cases: list[Case]) -> str:
        if not all(re.fullmatch(r"\w+", key) for case in cases for key in self.keys(case)):
            return f'"**" ({self._json.alternatives(cases)})'
        keywords = replace(
            self.spelling(),
            key=lambda key: literal(f"{key}="),
            other_key=lambda other: self._rules.terminal(
                other.within(r"\w+") + ' "="', other.where, other.patterns
            ),
        )
        return " | ".join(self.pairs(case, keywords) for case in cases)

    def _string(self, case: Case) -> str:
        """In JSON's double quotes, or in single quotes."""
        conditions, double_quoted = string_conditions(case), super()._string(case)
        if conditions is None:
            return double_quoted
        if conditions:  # no escapes, so what is written is the value
            inside = " & ".join([*conditions, regex(r"[^'\\]*")])
        else:
            escape = r"\\([^ux]|x[0-9a-fA-F]{2}|u([0-9a-cA-CeEfF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2})"
            inside = regex(rf"([^'\\]|{escape}|'[a-zA-Z])*")
        return f"""{self._rules.terminal(_single_quoted(inside), self.where(case))} | {double_quoted}"""

    def _text(self, text: str) -> str:
        escaped = text.replace("\\", "\\\\")
        quoted = ["'" + re.sub(quote, r"\\'", escaped) + "'" for quote in ("'", "'(?![a-zA-Z])")]
        return either(dict.fromkeys([*quoted, json.dumps(text, ensure_ascii=False)]))

    def _other_key(self, other: OtherKey) -> str:
        single_quoted = _single_quoted(other.within(r"[^'\\\x00-\x1f]*"))
        return f"({self._rules.terminal(single_quoted, other.where)} | {super()._other_key(other)})"


class _XmlRules(_Notation):
    """A parameter that is a string is written as it is, and any other as JSON."""

    def arguments(self, cases: list[Case]) -> str:
        keys = dict.fromkeys(key for case in cases for key in self.keys(case))
        spellable = all(re.fullmatch("[^>\n]+", key) for key in keys)
        is_clear = len(cases) == 1 or all(self._reads_alike(cases, key) for key in [*keys, None])
        if not (spellable and is_clear):
            return rf'({self._json.alternatives(cases)}) "\n"'
        parameters = PairSpelling(
            lambda key: literal(f"<parameter={key}>\n"),
            lambda other: self._rules.terminal(
                '"<parameter=" ' + other.within(r"[^>\n]+") + r' ">\n"', other.where, other.patterns
            ),
            self._parameter,
            comma="",
        )
        return " | ".join(self.pairs(case, parameters) for case in cases)

    def is_text(self, key: str, written: str) -> bool:
        """Whether a parameter is a string as it stands. Another type that it fits comes first."""
        readings = [self._readings(each) for each in self._schemas(self._usable.of((self._root,)), key)]
        others = [rule for _, rules in readings for rule in rules]
        if not any(texts for texts, _ in readings) or not others:
            return not others
        return not accepts(
            matcher_for("\n".join([f"start: {' | '.join(others)}", *self._rules.lines()])), written
        )

    def _schemas(self, cases: list[Case], key: str | None) -> list[Nodes]:
        """What a parameter may have to fit, in any of the cases. None stands for the keys that none lists."""
        found = []
        for case in cases:
            if case.constant is not None:
                case = self._spelled_out(case.value)
            if key is None:
                found += [nodes for _, nodes in self._other_keys(case, ())]
            elif key in case.listed or not case.closed:
                found.append(self._usable.cases.property(case, key))
        return found

    def _reads_alike(self, cases: list[Case], key: str | None) -> bool:
        """A parameter is read by its name alone, so what is a string in one case can't be 12 in another."""
        schemas = self._schemas(cases, key)
        others = [set(self._readings(nodes)[1]) for nodes in schemas]
        every_other = set().union(*others)
        return not any(
            case.type == "string" and (case.constant is None or _VALUE_START.match(case.value))
            for nodes, own in zip(schemas, others, strict=True)
            if own != every_other
            for case in self._usable.of(nodes)
        )

    def _parameter(self, nodes: Nodes) -> str | None:
        texts, others = self._readings(nodes)
        options = texts + [f"({' | '.join(others)}) {literal(PARAMETER_END)}"] * bool(others)
        return self._rules.rule(rf'({" | ".join(options)}) "\n"') if options else None

    def _readings(self, nodes: Nodes) -> tuple[list[str], list[str]]:
        """The rules for a parameter as text, with its closing tag, and those for it as a value, without."""
        constants, texts, words, values = [], [], [], []
        for case in self._usable.of(nodes):
            if case.type in ("boolean", "null"):
                words.append(case)
            elif case.type != "string":
                values.append(case)
            elif case.constant is not None and PARAMETER_END not in case.value:
                constants.append(case.value + PARAMETER_END)
            elif case.constant is None and (text := self._delimited("", case, PARAMETER_END)):
                texts.append(text)
            else:
                values.append(case)
        if constants:  # lazy, as free strings are: where a lazy lexeme ends, llguidance drops the others
            texts.append(self._rules.rule(either(constants), lazy=True))
        others = [self.alternatives(words)] if words else []
        return texts, others + ([self._json.rule_for(values)] if values else [])


_NOTATIONS: dict[type[CallSyntax], Callable[..., _Notation]] = {
    GemmaCallSyntax: _GemmaRules,
    PythonCallSyntax: _PythonRules,
    XmlCallSyntax: _XmlRules,
}


def answer_rules(schema: Schema) -> str:
    """The body of a rule for JSON that fits `schema`, and on further lines the rules that it uses."""
    rules, usable, root = RuleSet("f"), UsableCases(), Node(schema, "the schema")
    with _depth_limit():
        body = JsonRules(rules, usable, root, keep_order=True).alternatives(_root_cases(usable, root))
        return "\n".join([body, *rules.lines()])


def argument_rules(syntax: CallSyntax, schemas: dict[str, Schema]) -> tuple[str, ...]:
    """Lines of Lark that define `tool0`, `tool1` and so on, to match the arguments of each tool."""
    return _argument_rules(None if syntax.is_json else _NOTATIONS[type(syntax)], json.dumps(schemas))


@lru_cache(maxsize=4)  # a client sends the same tools every time
def _argument_rules(notation: Callable[..., _Notation] | None, schemas: str) -> tuple[str, ...]:
    rules, usable = RuleSet("a"), UsableCases()
    with _depth_limit():
        for number, (name, schema) in enumerate(json.loads(schemas).items()):
            root = _tool_node(name, schema)
            cases = _root_cases(usable, root)
            if notation:
                body = notation(rules, usable, root).arguments(cases)
            else:
                body = JsonRules(rules, usable, root).alternatives(cases)
            rules.define(f"tool{number}", body)
            rules.end_schema()
        return tuple(rules.lines())


def is_text(schemas: dict[str, Schema], tool: str, key: str, written: str) -> bool:
    """For `XmlCallSyntax`, in which only the schema tells the string "12" from the number."""
    return _XmlRules(RuleSet(), UsableCases(), _tool_node(tool, schemas[tool])).is_text(key, written)


def _tool_node(name: str, schema: Schema) -> Node:
    return Node(schema | {"type": "object"}, f"the tool {name}")


def _root_cases(usable: UsableCases, root: Node) -> list[Case]:
    if not (cases := usable.of((root,))):
        raise RequestError(usable.cause)
    return cases


def _single_quoted(inside: str) -> str:
    quote = literal("'")
    return f"{quote} ({inside}) {quote}"


@contextmanager
def _depth_limit() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise RequestError(
            "the schema or tools are too complex: a chain of references is too long, or leads back to itself"
        ) from None
