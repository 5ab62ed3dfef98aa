"""One way for a value to fit a schema: a single type or constant, with all the keywords that apply to it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from edge.text.grammar.json_schema import MAX_EXACT, Node, Nodes, Schema
from edge.text.grammar.string_patterns import FORMATS

_ENDLESS = 1 << 30  # no reply has this many characters, items or keys
_SIZES = {"string": "Length", "array": "Items", "object": "Properties"}


class Bound(NamedTuple):
    value: int | float
    exclusive: bool


@dataclass(frozen=True)
class Case:
    """`anyOf`, `oneOf`, `allOf` and `$ref` are resolved: only the other keywords of `nodes` count."""

    nodes: Nodes = ()
    type: str = ""  # empty until the case is split by type
    constant: str | None = None  # the `canonical` text of `value`, if the case is that one value
    value: Any = field(default=None, compare=False)
    one_of: tuple[tuple[Node, int], ...] = ()  # each `oneOf` that led here, with the branch that was taken
    mentioned: tuple[str, ...] = ()  # keys that count as listed, since other branches require them
    tags: tuple[str, ...] = ()  # optional keys that must be written, to tell the branch from the others
    banned: tuple[str, ...] = ()  # optional keys that must be left out, for the same reason
    single: bool = False  # an array that is held to one item, which can't be a repeat

    def joined(self, other: "Case") -> "Case":
        """The case that fits both, before either is split by type."""
        return Case(
            tuple(dict.fromkeys(self.nodes + other.nodes)),
            one_of=tuple(dict.fromkeys(self.one_of + other.one_of)),
            mentioned=tuple(dict.fromkeys(self.mentioned + other.mentioned)),
            tags=tuple(dict.fromkeys(self.tags + other.tags)),
        )

    def having(self, keyword: str) -> list[Node]:
        return [node for node in self.nodes if keyword in node.keywords]

    def all(self, keyword: str) -> list[Any]:
        return [node.keywords[keyword] for node in self.nodes if keyword in node.keywords]

    def subschemas(self, keyword: str) -> Nodes:
        return tuple(node.child(keyword) for node in self.having(keyword))

    @property
    def least(self) -> int:
        """The fewest characters, items or keys."""
        return int(max(self.all(f"min{_SIZES[self.type]}"), default=0))

    @property
    def most(self) -> int | None:
        most = int(min(self.all(f"max{_SIZES[self.type]}") + [1] * self.single, default=_ENDLESS))
        return most if most < _ENDLESS else None

    @property
    def formats(self) -> list[str]:
        """The regexes of its formats. A format that Edge doesn't know is only a hint for the model."""
        return [FORMATS[name] for name in self.all("format") if name in FORMATS]

    @property
    def patterns(self) -> list[str]:
        """All that a string must match, its formats included."""
        return self.all("pattern") + [f"^({each})$" for each in self.formats]

    @property
    def string_schema(self) -> Schema:
        """For llguidance's compiler."""
        schema: Schema = {"type": "string"} | ({"minLength": self.least} if self.least else {})
        if self.most is not None:
            schema["maxLength"] = self.most
        if self.patterns:
            schema["allOf"] = [{"pattern": each} for each in self.patterns]
        return schema

    # Numbers

    @property
    def lower(self) -> Bound | None:
        return self._bound("minimum", "exclusiveMinimum", sign=-1)

    @property
    def upper(self) -> Bound | None:
        return self._bound("maximum", "exclusiveMaximum", sign=1)

    def _bound(self, inclusive: str, exclusive: str, sign: int) -> Bound | None:
        bounds = [Bound(value, True) for value in self.all(exclusive) if not isinstance(value, bool)]
        for node in self.having(inclusive):
            bounds.append(Bound(node.keywords[inclusive], node.keywords.get(exclusive) is True))
        if not bounds:
            return None
        tightest = min(bounds, key=lambda bound: (sign * bound.value, not bound.exclusive))
        if sign * tightest.value < -MAX_EXACT:
            raise self.nodes[-1].error(f"{inclusive} is beyond 2^53, where numbers can't be kept exact")
        return tightest if sign * tightest.value <= MAX_EXACT else Bound(sign * MAX_EXACT, False)

    @property
    def step(self) -> Fraction | None:
        """What every value is a multiple of."""
        steps = [exact(each) for each in self.all("multipleOf") + [1] * (self.type == "integer")]
        if not steps:
            return None
        return Fraction(
            math.lcm(*(each.numerator for each in steps)), math.gcd(*(each.denominator for each in steps))
        )

    def multiples(self) -> range | None:
        """What `step` is multiplied by to give each value. None without a step and both bounds."""
        lower, upper, step = self.lower, self.upper, self.step
        if not (lower and upper and step):
            return None
        low, high = exact(lower.value) / step, exact(upper.value) / step
        first = math.floor(low) + 1 if lower.exclusive else math.ceil(low)
        return range(first, math.ceil(high) if upper.exclusive else math.floor(high) + 1)

    # Arrays

    @property
    def prefix_length(self) -> int:
        """How many items have schemas of their own."""
        return max((len(node.keywords.get(_item_keywords(node)[0], ())) for node in self.nodes), default=0)

    def item(self, index: int) -> Nodes:
        found = []
        for node in self.nodes:
            prefix, rest = _item_keywords(node)
            if index < len(node.keywords.get(prefix, ())):
                found.append(node.child(prefix, index))
            elif rest in node.keywords:
                found.append(node.child(rest))
        return tuple(found)

    @property
    def unique(self) -> bool:
        return any(self.all("uniqueItems")) and self.most not in (0, 1)

    # Objects

    @cached_property
    def required(self) -> dict[str, None]:
        """An ordered set."""
        return dict.fromkeys(key for keys in (*self.all("required"), self.tags) for key in keys)

    @cached_property
    def listed(self) -> dict[str, None]:
        """The keys that the schema names, in its order."""
        groups = (*self.all("properties"), self.required, self.mentioned)
        return dict.fromkeys(key for keys in groups for key in keys)

    @property
    def closed(self) -> bool:
        """Whether only listed keys are written.

        JSON Schema allows others by default, but an author who lists keys and says no more wants only those.
        """
        opens = any(map(self.having, ("additionalProperties", "patternProperties", "propertyNames")))
        lists = bool(self.having("properties") or self.mentioned)
        return lists and not opens and self.least <= len(self.listed)

    def schemas_of(self, key: str | None, found: Callable[[Node, str], bool]) -> Nodes:
        """What a key's value must fit. `key` is None if it isn't listed.

        `found` says whether the key matches one of a node's `patternProperties`.
        """
        schemas = []
        for node in self.nodes:
            patterns = node.keywords.get("patternProperties", ())
            own = [node.child("patternProperties", each) for each in patterns if found(node, each)]
            if key is not None and key in node.keywords.get("properties", ()):
                own.append(node.child("properties", key))
            if not own and "additionalProperties" in node.keywords:
                own.append(node.child("additionalProperties"))
            schemas += own
        return tuple(schemas)


def exact(number: int | float) -> Fraction:
    """The decimal that the schema's author wrote, and not the double that is nearest to it."""
    return Fraction(repr(number))


def is_empty(lower: Bound | None, upper: Bound | None) -> bool:
    """Whether no number lies between the bounds."""
    if lower is None or upper is None:
        return False
    return lower.value > upper.value or (lower.value == upper.value and (lower.exclusive or upper.exclusive))


def _item_keywords(node: Node) -> tuple[str, str]:
    """The keywords for an array's first items and for the rest."""
    is_old_draft = isinstance(node.keywords.get("items"), list)
    return ("items", "additionalItems") if is_old_draft else ("prefixItems", "items")
