"""Writes the rules for the keys of an object or the items of a set: each at most once, in any order.

These are llguidance's parametric rules. Such a rule takes a 64-bit parameter: `name::set_bit(3)` passes it on
with a bit set, and an alternative with `%if bit_clear(3)` exists only while that bit is clear. Here the
parameter records which members have been written.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from edge.text.grammar.lark import RuleSet, repeat

MAX_MEMBERS = 512  # in any order; the parser tracks every member that could come next
# So many unlisted keys may always come before a required one. With no limit, a model that overlooks the
# required key would invent others for ever, since it can't close the object.
MAX_EARLY = 8
BITS = 64
_ALWAYS = "ge(_, 0)"  # and not `true`, since llguidance refuses a rule that ignores its parameter
_NEVER = "lt(_, 0)"


@dataclass(frozen=True)
class Members:
    """What may stand between an object's or a set's brackets. Each part is a piece of Lark."""

    listed: tuple[tuple[str, bool], ...]  # each member, and whether it is required
    comma: str
    other: str | None = None  # a member that may come any number of times
    least: int = 0  # these two count only the members that are not required
    most: int | None = None

    @cached_property
    def required(self) -> list[str]:
        return [member for member, is_required in self.listed if is_required]

    @cached_property
    def optional(self) -> list[str]:
        return [member for member, is_required in self.listed if not is_required]


def member_rules(rules: RuleSet, members: Members, keep_order: bool = False) -> str:
    """The Lark for a list of members. `keep_order` is for those of which all that are listed are required."""
    if members.most == 0:
        members = replace(members, listed=tuple((each, True) for each in members.required), other=None)
    if members.most is not None and not members.other and members.most >= len(members.optional):
        members = replace(members, most=None)
    if not members.optional and (keep_order or len(members.required) + bool(members.other) <= 1):
        return _fixed(members)

    name, is_new = rules.name(members)
    writer = _AnyOrder(rules, name, members)
    if is_new:
        starts = []
        if writer.is_possible:
            starts.append(writer.write())
        if not writer.is_complete:
            starts.append(_in_order(rules, name, members))
        rules.define(name, " | ".join(starts))
    return name if members.required or members.least else f"{name}?"


def _fixed(members: Members) -> str:
    """The required members in their order, and then any others."""
    comma, other, least, most = members.comma, members.other, members.least, members.most
    listed = f" {comma} ".join(members.required)
    if not other:
        return listed or '""'
    if listed:
        return f"{listed} ({comma} {other}){repeat(least, most)}"
    more = f"({comma} {other}){repeat(max(least - 1, 0), most and most - 1)}" if most != 1 else ""
    return f"({other} {more}){'?' * (not least)}"


class _AnyOrder:
    """The parameter holds a bit for each required member, then a count of the others, then a record of those.

    That record has a bit for each optional member, if there is room. Otherwise it has a few slots, each of
    which holds the number of one that was written, and the list ends when they are full.
    """

    def __init__(self, rules: RuleSet, name: str, members: Members) -> None:
        self._rules, self._name, self._members = rules, name, members
        self._required = len(members.required)
        self._early = len(members.optional) + MAX_EARLY if members.other and members.required else 0
        highest = max(members.least, members.most or 0, self._early and self._early + 1)
        if not members.other and len(members.listed) <= BITS:
            highest = 0  # the bits that are set can be counted instead
        self._record = self._required + highest.bit_length()
        self._count = f"[{self._required}:{self._record}]"
        optional, room = len(members.optional), BITS - self._record
        self._width = optional.bit_length()  # of a slot, in which 0 is for none
        self._slots = None if optional <= room else max(room, 0) // max(self._width, 1)
        enough = self._slots is None or self._slots >= max(members.least, 1)
        self.is_possible = enough and len(members.listed) <= MAX_MEMBERS
        self.is_complete = self.is_possible and (
            self._slots is None or (members.most is not None and members.most <= self._slots)
        )

    def write(self) -> str:
        for filled in range((self._slots or 0) + 1):
            self._write_step(filled)
        return f"{self._name}_next0::0"

    def _write_step(self, filled: int) -> None:
        """The rules that apply once `filled` slots are in use: a member, and what may follow a member."""
        members, name = self._members, self._name
        has_room = self._count_is("lt", members.most)
        options = [
            (f"{member} {name}_after{filled}::set_bit({bit})", f"bit_clear({bit})")
            for bit, member in enumerate(members.required)
        ]
        optional = list(self._optional(filled))
        if optional and self._record > self._required:
            # Counted before the member, since llguidance loses a change that leads to an empty match.
            _define(self._rules, f"{name}_optional{filled}", optional)
            options.append((f"{name}_optional{filled}::incr({self._count})", _all([has_room])))
        else:
            options += [(body, _all([condition, has_room])) for body, condition in optional]

        has_required = f"is_ones([0:{self._required}])" if self._required else None
        after = [('""', _all([has_required, self._count_is("ge", members.least)]))]
        # A comma is allowed only if a member can follow it.
        reasons = [f"not({has_required})"] if has_required else []
        if optional:
            all_used = f"is_ones([{self._record}:{self._record + len(members.optional)}])"
            can_run_out = self._slots is None and not members.other
            reasons.append(_all([f"not({all_used})" if can_run_out else None, has_room]))
        if options:
            after.append((f"{members.comma} {name}_next{filled}::_", _nested("or", reasons)))
            _define(self._rules, f"{name}_next{filled}", options)
        _define(self._rules, f"{name}_after{filled}", after)

    def _count_is(self, comparison: str, bound: int | None) -> str | None:
        """A condition on how many members have been written that are not required."""
        if not bound:
            return None
        if self._record > self._required:
            return f"{comparison}({self._count}, {bound})"
        return f"bit_count_{comparison}([{self._record}:{BITS}], {bound})"

    def _optional(self, filled: int) -> Iterator[tuple[str, str]]:
        """An alternative, with its condition, for each member that is not required."""
        members, after = self._members, f"{self._name}_after"
        if self._slots is None:
            for bit, member in enumerate(members.optional, self._record):
                yield f"{member} {after}0::set_bit({bit})", f"bit_clear({bit})"
        elif filled < self._slots:
            *used, free = (self._record + slot * self._width for slot in range(filled + 1))
            for number, member in enumerate(members.optional, 1):
                unused = (f"ne([{start}:{start + self._width}], {number})" for start in used)
                yield f"{member} {after}{filled + 1}::bit_or({number << free:#x})", _all(unused)
        if members.other:
            is_early = f"or(is_ones([0:{self._required}]), le({self._count}, {self._early}))"
            yield f"{members.other} {after}{filled}::_", is_early if self._early else _ALWAYS


def _in_order(rules: RuleSet, name: str, members: Members) -> str:
    """For lists too long to record: members in the schema's order. The parameter counts the optional ones."""
    has_room = f"lt(_, {members.most})" if members.most else _ALWAYS
    counted = "incr(_)" if members.least or members.most else "_"
    end = len(members.listed)
    required_later, optional_later = False, 0
    for index in range(end, -1, -1):
        # `from` matches a member at this index or later. `rest` may also match nothing.
        start, rest, options = f"{name}_from{index}", f"{name}_rest{index}", []
        if index == end:
            options += [(f"{members.other} {rest}::{counted}", has_room)] * bool(members.other)
        elif members.listed[index][1]:
            options.append((f"{members.listed[index][0]} {name}_rest{index + 1}::_", _ALWAYS))
            required_later = True
        else:
            options.append((f"{members.listed[index][0]} {name}_rest{index + 1}::{counted}", has_room))
            if index + 1 < end or members.other:
                needed = 0 if members.other else max(members.least - optional_later, 0)
                options.append((f"{name}_from{index + 1}::_", f"ge(_, {needed})"))
            optional_later += 1
        after = [] if required_later else [('""', f"ge(_, {members.least})")]
        if options:
            _define(rules, start, options)
            after.append((f"{members.comma} {start}::_", _ALWAYS if required_later else has_room))
        _define(rules, rest, after)
    # llguidance compiles a chain of rules by recursion. So that its stack stays shallow, alternatives that
    # never apply make it start from the chain's end.
    entries = [(f"{name}_from{index}::_", _NEVER) for index in range(end - 1, 0, -32)]
    _define(rules, f"{name}_ordered", [*entries, (f"{name}_from0::_", _ALWAYS)])
    return f"{name}_ordered::0"


def _define(rules: RuleSet, name: str, options: Iterable[tuple[str, str]]) -> None:
    rules.define(f"{name}::_", " | ".join(f"{body} %if {condition}" for body, condition in options))


def _all(conditions: Iterable[str | None]) -> str:
    return _nested("and", [each for each in conditions if each] or [_ALWAYS])


def _nested(operator: str, conditions: list[str]) -> str:
    first, *rest = conditions
    return f"{operator}({first}, {_nested(operator, rest)})" if rest else first
