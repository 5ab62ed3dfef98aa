"""Writes the grammar of a tool's arguments in the notations that are not JSON.

Where a notation can't express a part of a schema, that part is written as JSON, which the readers take too.
"""

import json
import re
from collections import deque
from collections.abc import Callable

from edge.text.chat.literals import BARE_KEY, GEMMA_QUOTE
from edge.text.chat.tool_syntaxes import (
    PARAMETER_END,
    CallSyntax,
    GemmaCallSyntax,
    PythonCallSyntax,
    XmlCallSyntax,
)
from edge.text.grammar.constraint import accepts, matcher_for
from edge.text.grammar.json_schema import Schema, narrowed
from edge.text.grammar.lark import either, literal, regex, repeat, string_contents
from edge.text.grammar.schema_cases import KEYWORDS, SchemaCases

# Each gives the rule for one key and its value, or None if no value fits the schema.
_Pair = Callable[[str, Schema | bool], str | None]
_OtherPair = Callable[[list[str], Schema | bool], str | None]  # for any key but those listed

_CONSTANTS = {True: ("true", "True"), False: ("false", "False"), None: ("null", "None")}
# A reference that would lead elsewhere once a part of the schema is compiled on its own.
_RELATIVE_REFERENCE = re.compile(r'"\$ref": "(?!#/(\$defs|definitions)/)')


class _Rules:
    """The rules for one tool. A subclass says how its notation spells strings, keys and the arguments."""

    comma = ", "
    json_arguments = "{}"  # the arguments where only JSON can express them, around their rule

    def __init__(self, name: str, schema: Schema) -> None:
        self._name, self._schema = name, schema
        self._cases = SchemaCases(schema)
        self._lines: list[str] = []
        self._names: dict[str, str] = {}  # of rules, by their definitions or their schemas
        self._unwritten: deque[tuple[str, list[Schema]]] = deque()

    def lines(self) -> list[str]:
        """They define the rule `name`."""
        cases = list(self._cases.of(self._schema))
        if self._spells(cases) and (options := list(filter(None, map(self._arguments, cases)))):
            self._lines.append(f"{self._name}: {' | '.join(options)}")
        else:
            self._lines.append(
                f"{self._name}: " + self.json_arguments.format(f"%json {json.dumps(self._schema)}")
            )
        while self._unwritten:  # a queue, since a schema may refer to itself
            name, cases = self._unwritten.popleft()
            self._lines.append(
                f"{name}: {' | '.join(self._case(case) or self._json(case) for case in cases)}"
            )
        return self._lines

    def _spells(self, cases: list[Schema]) -> bool:
        """Whether the notation can express arguments that have these cases."""
        objects = all(case.get("type") == "object" for case in cases)
        return objects and not _RELATIVE_REFERENCE.search(json.dumps(self._schema))

    def _arguments(self, case: Schema) -> str | None:
        raise NotImplementedError

    def _string(self, case: Schema) -> str | None:
        """None if the notation can't hold a string to this case."""
        raise NotImplementedError

    def _text(self, text: str) -> str:
        raise NotImplementedError

    def _key(self, key: str) -> str:
        """An object's key, with its colon."""
        raise NotImplementedError

    def _other_key(self, listed: list[str]) -> str:
        raise NotImplementedError

    def _order(self, keys: list[str]) -> list[str]:
        return keys

    def _rule(self, body: str, lazy: bool = False) -> str:
        if body not in self._names:
            name = self._names[body] = f"{self._name}_{len(self._names)}"
            self._lines.append(f"{name}{'[lazy]' * lazy}: {body}")
        return self._names[body]

    def _terminal(self, body: str) -> str:
        if (key := f"terminal {body}") not in self._names:
            name = self._names[key] = f"{self._name}_{len(self._names)}".upper()
            self._lines.append(f"{name}: {body}")
        return self._names[key]

    def _delimited(self, start: str, case: Schema, end: str) -> str | None:
        """A string without escapes, which lasts until `end` first comes.

        `end` must not come before the string fits its schema. Forbidding all of `end` until then is too
        costly for llguidance's lexer, so its first character is forbidden.
        """
        safe = f"[^\\x{ord(end[0]):02x}]"
        if case.keys() & {"pattern", "format"}:
            contents = string_contents(case)
            return contents and self._terminal(f"{start} ({contents} & /{safe}*/) {literal(end)}")
        least, most = case.get("minLength", 0), case.get("maxLength")
        if most is not None and most < least:
            return None
        inside = f"/{safe}{{{least}}}(?s:.{repeat(0, most and most - least)})/"
        return self._rule(f"{start} {inside} {literal(end)}", lazy=True)

    def _json(self, case: Schema) -> str:
        return self._rule(self._cases.json_rule(case.get("json", case)))

    def _value(self, schema: Schema | bool) -> str | None:
        """None if no value fits."""
        cases = list(self._cases.of(schema))
        if cases and (key := json.dumps(cases)) not in self._names:
            self._names[key] = f"{self._name}_{len(self._names)}"
            self._unwritten.append((self._names[key], cases))
        return self._names[key] if cases else None

    def _case(self, case: Schema) -> str | None:
        """None where the case is written as JSON, as numbers always are."""
        if "const" in case:
            return self._constant(case["const"])
        match case.get("type"):
            case "string":
                return self._string(case)
            case "boolean":
                return f"{self._constant(True)} | {self._constant(False)}"
            case "null":
                return self._constant(None)
            case "array" if (items := self._items(case)) is not None:
                return f'"[" {items} "]"'
            case "object":
                return self._object(case)
        return None

    def _constant(self, value: object) -> str:
        if isinstance(value, str):
            return f"({self._text(value)})"
        if value is None or isinstance(value, bool):
            return f"({either(_CONSTANTS[value])})"
        comma = f" {literal(self.comma)} "
        if isinstance(value, list):
            return f'"[" {comma.join(map(self._constant, value))} "]"'
        if isinstance(value, dict):
            pairs = (f"{self._key(key)} {self._constant(value[key])}" for key in self._order(list(value)))
            return f'"{{" {comma.join(pairs)} "}}"'
        return literal(json.dumps(value))

    def _items(self, case: Schema) -> str | None:
        least, most, comma = case.get("minItems", 0), case.get("maxItems"), literal(self.comma)
        fixed = [self._value(each) for each in case.get("prefixItems", [])[:most]]
        item = self._value(case.get("items", True))
        if None in fixed or (not item and least > len(fixed)) or (most is not None and least > most):
            return None
        if not fixed and item and most != 0:
            fixed = [item]
        rest = ""
        if item and most != len(fixed):
            rest = f"({comma} {item}){repeat(max(0, least - len(fixed)), most and most - len(fixed))}"
        for index in reversed(range(len(fixed))):
            rest = self._rule(f"({comma * bool(index)} {fixed[index]} {rest}){'?' * (index >= least)}")
        return rest

    def _object(self, case: Schema) -> str | None:
        pairs = self._pairs(case, self._pair, self._other_pair, literal(self.comma))
        return pairs and f'"{{" {pairs} "}}"'

    def _pair(self, key: str, schema: Schema | bool) -> str | None:
        return (value := self._value(schema)) and f"{self._key(key)} {value}"

    def _other_pair(self, listed: list[str], schema: Schema | bool) -> str | None:
        return (value := self._value(schema)) and f"{self._other_key(listed)} {value}"

    def _pairs(self, case: Schema, pair: _Pair, other_pair: _OtherPair, comma: str) -> str | None:
        """The listed properties in order, and then any others. None if a required one can have no value."""
        schemas, required = _properties(case), case.get("required", [])
        other = other_pair(list(schemas), case.get("additionalProperties", "properties" not in case))
        # `first` matches the properties from here on if none came before them, and `later` if one did.
        later = f"({comma} {other})*" if other else '""'
        first = f"({other} {later})?" if other else '""'
        for key in reversed(self._order(list(schemas))):
            written = pair(key, schemas[key])
            if written and key in required:
                first = self._rule(f"{written} {later}")
                later = self._rule(f"{comma} {first}")
            elif written:
                onward = self._rule(f"{written} {later}")
                first, later = self._rule(f"{onward} | {first}"), self._rule(f"{comma} {onward} | {later}")
            elif key in required:
                return None
        return first


class _GemmaRules(_Rules):
    comma = ","

    def _arguments(self, case: Schema) -> str | None:
        return self._object(case)

    def _string(self, case: Schema) -> str | None:
        return self._delimited(literal(GEMMA_QUOTE), case, GEMMA_QUOTE)

    def _text(self, text: str) -> str:
        return literal(json.dumps(text) if GEMMA_QUOTE in text else GEMMA_QUOTE + text + GEMMA_QUOTE)

    def _key(self, key: str) -> str:
        return literal(f"{key}:") if re.fullmatch(BARE_KEY, key) else f'{self._text(key)} ":"'

    def _other_key(self, listed: list[str]) -> str:
        return self._terminal(f'{_unlisted(BARE_KEY, listed)} ":"')

    def _order(self, keys: list[str]) -> list[str]:
        return sorted(keys, key=str.lower)  # as the template lists them, and writes past calls


class _PythonRules(_Rules):
    json_arguments = '"**" {}'

    def _spells(self, cases: list[Schema]) -> bool:
        keys = (key for case in cases for key in _properties(case))
        return super()._spells(cases) and all(re.fullmatch(r"\w+", key) for key in keys)

    def _arguments(self, case: Schema) -> str | None:
        def keyword(key: str, schema: Schema | bool) -> str | None:
            return (value := self._value(schema)) and f"{literal(f'{key}=')} {value}"

        def other_keyword(listed: list[str], schema: Schema | bool) -> str | None:
            name = _unlisted(r"\w+", listed)
            return (value := self._value(schema)) and self._terminal(f'{name} "="') + f" {value}"

        return self._pairs(case, keyword, other_keyword, literal(self.comma))

    def _case(self, case: Schema) -> str | None:
        written = super()._case(case)
        return f"{written} | {self._json(case)}" if written and case.get("type") == "string" else written

    def _string(self, case: Schema) -> str | None:
        """In single quotes. Double quotes are JSON's, which `_case` adds."""
        if case.keys() & KEYWORDS["string"]:
            if not (contents := string_contents(case)):
                return None
            inside = f"{contents} & " + regex(r"[^'\\]*")  # no escapes, so what is written is the value
        else:
            escape = r"\\([^ux]|x[0-9a-fA-F]{2}|u([0-9a-cA-CeEfF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2})"
            inside = regex(rf"([^'\\]|{escape}|'[a-zA-Z])*")
        return self._terminal(f""""'" ({inside}) "'\"""")

    def _text(self, text: str) -> str:
        escaped = text.replace("\\", "\\\\")
        quoted = ["'" + re.sub(quote, r"\\'", escaped) + "'" for quote in ("'", "'(?![a-zA-Z])")]
        return either(dict.fromkeys([*quoted, json.dumps(text, ensure_ascii=False)]))

    def _key(self, key: str) -> str:
        return f'({self._text(key)}) ": "'

    def _other_key(self, listed: list[str]) -> str:
        key = _unlisted(r"""[^'"\\\x00-\x1f]*""", listed)
        return self._terminal(f""""'" {key} "': " | "\\"" {key} "\\": \"""")


class _XmlRules(_Rules):
    """A parameter that is a string is written as it is, and any other as JSON."""

    json_arguments = '{} "\\n"'

    def is_text(self, key: str, written: str) -> bool:
        """Whether a parameter is a string as it stands. Another type that it fits comes first."""
        case = next(self._cases.of(self._schema))
        other: Schema | bool = case.get("additionalProperties", True)
        texts, others = self._readings(_properties(case).get(key, other))
        if not texts or not others:
            return bool(texts)
        return not accepts(matcher_for("\n".join([f"start: {' | '.join(others)}", *self._lines])), written)

    def _spells(self, cases: list[Schema]) -> bool:
        """A parameter is read by its own schema, so that must be the same in every case."""
        shapes = [(_properties(case), case.get("additionalProperties")) for case in cases]
        keys = (key for case in cases for key in _properties(case))
        alike = all(shape == shapes[0] for shape in shapes)
        return super()._spells(cases) and alike and all(re.fullmatch("[^>\n]+", key) for key in keys)

    def _arguments(self, case: Schema) -> str | None:
        def parameter(key: str, schema: Schema | bool) -> str | None:
            return (value := self._parameter(schema)) and literal(f"<parameter={key}>\n") + f" {value}"

        def other_parameter(listed: list[str], schema: Schema | bool) -> str | None:
            name = '"<parameter=" ' + _unlisted(r"[^>\n]+", listed) + r' ">\n"'
            return (value := self._parameter(schema)) and f"{self._terminal(name)} {value}"

        return self._pairs(case, parameter, other_parameter, "")

    def _parameter(self, schema: Schema | bool) -> str | None:
        texts, others = self._readings(schema)
        options = texts + [f"({' | '.join(others)}) {literal(PARAMETER_END)}"] * bool(others)
        return self._rule(rf'({" | ".join(options)}) "\n"') if options else None

    def _readings(self, schema: Schema | bool) -> tuple[list[str], list[str]]:
        """The rules for a parameter as text, with its closing tag, and those for it as a value, without."""
        texts, others = [], []
        for case in self._cases.of(schema):
            value = case.get("const")
            if isinstance(value, str) and PARAMETER_END not in value:
                texts.append(literal(value + PARAMETER_END))
            elif case.get("type") == "string" and (text := self._delimited("", case, PARAMETER_END)):
                texts.append(text)
            elif case.get("type") in ("boolean", "null") or (
                "const" in case and isinstance(value, bool | None)
            ):
                others.append(f"({self._case(case)})")
            else:
                others.append(self._json(case))
        return texts, others


_RULES: dict[type[CallSyntax], type[_Rules]] = {
    GemmaCallSyntax: _GemmaRules,
    PythonCallSyntax: _PythonRules,
    XmlCallSyntax: _XmlRules,
}


def argument_rules(syntax: CallSyntax, name: str, schema: Schema) -> list[str]:
    """Lines of Lark that define the rule `name` to match the arguments that a narrowed `schema` allows."""
    if syntax.is_json:
        return [f"{name}: %json {json.dumps(schema)}"]
    return _RULES[type(syntax)](name, schema).lines()


def is_text(schemas: dict[str, Schema], tool: str, key: str, written: str) -> bool:
    """For `XmlCallSyntax`, in which only the schema tells the string "12" from the number."""
    return _XmlRules("tool", narrowed(schemas[tool])).is_text(key, written)


def _properties(case: Schema) -> dict[str, Schema | bool]:
    """The schemas of an object's listed properties, and of those that it only requires."""
    listed: dict[str, Schema | bool] = case.get("properties", {})
    other = case.get("additionalProperties", True)
    return listed | {key: other for key in case.get("required", []) if key not in listed}


def _unlisted(pattern: str, listed: list[str]) -> str:
    return f"({regex(pattern)} & ~({either(listed)}))" if listed else regex(pattern)
