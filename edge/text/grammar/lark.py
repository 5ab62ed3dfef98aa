"""Small pieces of llguidance's Lark, and a set of rules to put them in."""

import json
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence

from llguidance import regex_to_lark

from edge.errors import RequestError
from edge.text.grammar.compile_limits import CHEAP_RULES, TRIAL_MARK, are_cheap
from edge.text.grammar.constraint import PLACE_MARK
from edge.text.grammar.json_schema import Schema

MAX_CHARACTERS = 1 << 22


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def either(texts: Iterable[str]) -> str:
    return " | ".join(map(literal, texts))


def regex(source: str) -> str:
    return f"/{regex_to_lark(source, 'dws')}/"


def repeat(least: int, most: int | None) -> str:
    return f"{{{least},{'' if most is None else most}}}"


class RuleSet:
    """Names rules and terminals. Each is defined once, however many schemas use it.

    `where` is the place in a schema that a definition comes from, for llguidance's errors. `patterns` are
    the regexes in it that the schema's author wrote.
    """

    def __init__(self, prefix: str = "r") -> None:
        self._prefix = prefix
        self._lines: list[str] = []
        self._characters = 0
        self._chain = 0  # how many rules the current schema has; at worst, each refers to the next
        self._names: dict[Hashable, str] = {}
        self._unwritten: deque[tuple[str, Callable[[], str]]] = deque()
        self._patterns: list[str] = []
        self.needs_trial = False  # whether it may be costly to compile, whatever its patterns

    def name(self, key: Hashable) -> tuple[str, bool]:
        """The name for what `key` stands for, and whether it is new, so that the caller must define it."""
        is_new = key not in self._names
        return self._names.setdefault(key, f"{self._prefix}{len(self._names)}"), is_new

    def define(self, head: str, body: str, where: str = "", patterns: Sequence[str] = ()) -> None:
        self._lines += [PLACE_MARK + json.dumps(where)] * bool(where) + [f"{head}: {body}"]
        self._patterns += patterns
        self._chain += not head.isupper()
        self._characters += len(body)
        if self._characters > MAX_CHARACTERS:
            raise RequestError("the schema or tools are too complex: their grammar is too long")

    def rule(self, body: str, where: str = "", patterns: Sequence[str] = (), lazy: bool = False) -> str:
        """A `lazy` rule is one lexeme, which ends as soon as it matches."""
        name, is_new = self.name((body, lazy))
        if is_new:
            self.define(name + "[lazy]" * lazy, body, where, patterns)
        return name

    def terminal(self, body: str, where: str = "", patterns: Sequence[str] = ()) -> str:
        name, is_new = self.name(body)
        if is_new:
            self.define(name.upper(), body, where, patterns)
        return name.upper()

    def json(self, schema: Schema, where: str, patterns: Sequence[str] = (), **options: object) -> str:
        """A string or a number in JSON, by llguidance's own compiler. `options` are for that."""
        layout = {"x-guidance": options | {"whitespace_flexible": False}}
        return self.rule(f"%json {json.dumps(schema | layout)}", where, patterns)

    def later(self, key: Hashable, write_body: Callable[[], str]) -> str:
        """A rule whose body is written at the end, so that it may refer to itself."""
        name, is_new = self.name(key)
        if is_new:
            self._unwritten.append((name, write_body))
        return name

    def end_schema(self) -> None:
        """Writes the rules that were left for later."""
        while self._unwritten:
            name, write_body = self._unwritten.popleft()
            self.define(name, write_body())
        self.needs_trial |= self._chain > CHEAP_RULES
        self._chain = 0

    def lines(self) -> list[str]:
        self.end_schema()
        return self._lines + [TRIAL_MARK] * (self.needs_trial or not are_cheap(self._patterns))
