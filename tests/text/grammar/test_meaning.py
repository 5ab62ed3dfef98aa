"""A grammar must allow every value that a schema's author could mean, and no other, in every notation."""

import calendar
import ipaddress
import json
import random
import re
from itertools import permutations
from typing import Literal

import pydantic
import pytest

from edge.errors import RequestError
from edge.text.grammar import compile_limits
from edge.text.grammar.constraint import accepts, check_grammar
from edge.text.grammar.lark import regex
from edge.text.grammar.string_patterns import whole_match
from tests.text.grammar.notations import NOTATIONS, QWEN, Calls, answer_matcher

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
LIGHT = {"type": "object", "properties": {"name": STRING, "area": STRING, "level": INTEGER}}


@pytest.fixture(autouse=True)
def trials(monkeypatch):
    """The grammars that asked for a trial compile. They don't get it, since each would start a process."""
    asked = []
    monkeypatch.setattr(compile_limits, "_compile_in_child", asked.append)
    return asked


@pytest.fixture(params=[*NOTATIONS, "schema"])
def grammar_of(request):
    """Takes an object's schema, and gives a function that says whether the grammar accepts a value."""

    def for_answer(schema):
        matcher = answer_matcher(schema)
        return lambda value: accepts(matcher, json.dumps(value, ensure_ascii=False))

    if request.param == "schema":
        return for_answer
    return lambda schema: Calls(NOTATIONS[request.param], {"f": schema}).takes


@pytest.fixture
def check(grammar_of):
    """Takes a property's schema, values that must be accepted, and values that must not."""

    def checked(schema, good, bad):
        shared = {"$defs": schema.get("$defs", {})}
        takes = grammar_of({"type": "object", "properties": {"v": schema}, "required": ["v"], **shared})
        assert [value for value in good if not takes({"v": value})] == []
        assert [value for value in bad if takes({"v": value})] == []

    return checked


def orders(value):
    return [dict(items) for items in permutations(value.items())]


def test_keys_come_in_any_order_and_required_ones_must(check):
    whole = orders({"name": "lamp", "area": "hall", "level": 35})
    check(LIGHT, [*whole, {}, {"level": 35}], [{"floor": "first"}])
    check(LIGHT | {"required": ["name"]}, whole, [{}, {"level": 35, "area": "hall"}])


@pytest.mark.parametrize("notation", NOTATIONS)
@pytest.mark.parametrize("others", [False, True])
def test_a_key_comes_only_once(notation, others):
    calls = Calls(NOTATIONS[notation], {"f": LIGHT | {"additionalProperties": others}})
    text = calls.in_order({"name": "a", "level": 1, "area": "b"})
    assert calls.accepts(text) and not calls.accepts(text.replace("area", "name"))


def test_unlisted_keys_cannot_put_off_a_required_one_for_ever(check):
    others = {f"k{number}": 1 for number in range(40)}
    few = dict(list(others.items())[:8])
    schema = LIGHT | {"required": ["name"], "additionalProperties": INTEGER}
    check(schema, [few | {"name": "a"} | others], [others | {"name": "a"}])


def test_only_an_answer_whose_keys_are_all_required_keeps_their_order():
    schema, values = (
        LIGHT | {"required": ["level", "name", "area"]},
        orders({"name": "", "area": "", "level": 1}),
    )
    matcher = answer_matcher(schema)
    assert [value for value in values if accepts(matcher, json.dumps(value))] == values[:1]
    assert all(Calls(family, {"f": schema}).takes(value) for family in NOTATIONS.values() for value in values)


@pytest.mark.parametrize(
    ("written", "forced"),
    [
        ('{"l', 'evel": '),
        ('{"level": 3,', ' "'),
        ('{"level": 3, "area": "a"', ', "name": "lamp"}'),
        ('{"area": "a", "level": 3, "n', 'ame": "lamp"}'),
        ('{"name": "lamp", "area": "a",', ' "level": '),
    ],
)
def test_what_leaves_no_choice_is_forced(written, forced):
    properties = LIGHT["properties"] | {"name": {"enum": ["lamp"]}}
    matcher = answer_matcher({"type": "object", "properties": properties, "required": ["name"]})
    assert matcher.consume_tokens(list(written.encode()))
    assert matcher.compute_ff_bytes().decode() == forced


@pytest.mark.parametrize("count", [16, 64, 65, 200])
def test_unique_items_come_in_any_order(check, count):
    rooms = [f"room {number}" for number in range(count)]
    schema = {"type": "array", "items": {"enum": rooms}, "uniqueItems": True}
    rng = random.Random(count)
    fours = [rng.sample(rooms, 4) for _ in range(10)]
    everything = rooms[::-1] if count <= 64 else rooms  # a long list from a longer enum keeps its order
    repeats = [[*four, four[1]] for four in fours] + [[*rooms[:12], rooms[11]], ["cellar"]]
    check(schema, [[], *fours, everything], repeats)
    check(schema | {"minItems": 4}, [*fours, everything], [[], fours[0][:3]])
    check(schema | {"minItems": 11, "maxItems": 12}, [rooms[:11], rooms[-12:]], [rooms[-10:], rooms[:13]])


def test_a_set_that_cannot_be_recorded_holds_one_item(check):
    lights = [f"light.{number}" for number in range(600)]
    schema = {"type": "array", "items": {"enum": lights}, "uniqueItems": True}
    check(schema, [[], lights[-1:]], [lights[:1] * 2, ["fan"]])
    check(schema | {"minItems": 1}, [lights[:1]], [[]])
    check(schema | {"items": {"enum": ["a"]}, "prefixItems": [STRING]}, [["a"]], [["a", "a"]])


def test_many_long_sets_pass_their_trial_compile(monkeypatch):
    monkeypatch.undo()
    sets = {
        key: {"type": "array", "items": {"enum": [f"{key}{n}" for n in range(400)]}, "uniqueItems": True}
        for key in "abcdefghijklmnop"
    }
    matcher = answer_matcher({"type": "object", "properties": sets})
    assert accepts(matcher, '{"a": ["a9", "a1"], "p": ["p7"]}')
    assert not accepts(matcher, '{"p": ["p7", "p7"]}')


def test_unique_items_may_be_any_few_values(check):
    days = {"type": "array", "items": INTEGER | {"minimum": 1, "maximum": 7}, "uniqueItems": True}
    check(days, [[7, 1, 3]], [[1, 1], [8]])
    items = {"anyOf": [{"$ref": "#/$defs/mode"}, {"type": "boolean"}]}
    mixed = days | {"items": items, "$defs": {"mode": {"enum": ["eco", 1, 1.0]}}}
    check(mixed, [[True, "eco", False]], [["eco", "eco"], [1, 1.0]])


@pytest.mark.parametrize("count", [64, 100])
def test_an_object_with_many_keys(check, count):
    keys = [f"k{number}" for number in range(count)]
    schema = {"type": "object", "properties": dict.fromkeys(keys, INTEGER), "required": ["k9"]}
    good = [dict.fromkeys(each, 1) for each in (keys, [keys[-1], "k2", "k9", "k40", "k0"])]
    check(schema, good, [{"k1": 1}, dict.fromkeys(keys[10:], 1)])


def test_a_long_list_of_keys_passes_its_trial_compile(monkeypatch):
    monkeypatch.undo()
    schema = {"type": "object", "properties": {f"k{number}": INTEGER for number in range(500)}}
    assert accepts(answer_matcher(schema), '{"k499": 1, "k0": 2}')


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("time", ["07:30:00", "07:30:00Z", "23:59:59.5-03:30"], ["24:00:00", "7:30:00", "07:30:00-3"]),
        ("date-time", ["2028-02-29T07:30:00", "2027-01-31T07:30:00+01:00"], ["2027-02-29T07:30:00"]),
        ("date", ["2028-02-29", "2000-02-29"], ["2027-02-29", "2100-02-29", "2027-04-31", "0000-01-01"]),
        ("duration", ["PT1H30S", "P1Y2D", "PT0.5S", "P2W"], ["P", "PT", "P1H"]),
        ("email", ["o'neil+x@a-b.example"], ["a@", "a..b@c"]),
        ("uri", ["HTTP://me@[::1]:80/a%20b?c#d", "file:///a", "urn:a:1"], ["/a", "a:b c"]),
        ("uri-reference", ["../a?b#c", "//host/a", "https://a.example", "#top"], ["a b", "1:a", "%g"]),
        ("json-pointer", ["/a", "only a hint"], []),
        ("entity_id", ["light.hall"], []),
    ],
)
def test_formats(check, name, good, bad):
    check(STRING | {"format": name}, good, bad)


def test_dates_are_those_of_the_calendar():
    matcher = answer_matcher(STRING | {"format": "date"})
    days = [(year, 2, 29) for year in range(1, 2500)]
    for year, month, day in days + [(2027, month, day) for month in range(1, 13) for day in range(33)]:
        is_real = 1 <= day <= calendar.monthrange(year, month)[1]
        assert accepts(matcher, f'"{year:04}-{month:02}-{day:02}"') == is_real


def test_ipv6_addresses_are_those_that_python_reads():
    matcher, rng, valid = answer_matcher(STRING | {"format": "ipv6"}), random.Random(0), 0
    for _ in range(3000):
        groups = rng.choices(["1", "aB0f", "", "10.0.0.1"], [9, 9, 4, 1], k=rng.randint(3, 9))
        try:
            is_valid = ipaddress.IPv6Address(text := ":".join(groups)) is not None
        except ValueError:
            is_valid = False
        assert accepts(matcher, f'"{text}"') == is_valid, text
        valid += is_valid
    assert valid > 300


@pytest.mark.parametrize(
    "pattern", ["a", "^a|b$", "(^a|^b)c$", "^(a$|b)", "(^|c)a(b|$)", "(?i)^A+$", "[$^]|^(?:ab)+$", ""]
)
def test_a_pattern_outside_json_matches_anywhere_too(pattern):
    matcher, rng = check_grammar(f"start: {regex(whole_match(pattern))}"), random.Random(0)
    for text in {"".join(rng.choices("abc$", k=rng.randint(0, 4))) for _ in range(300)}:
        assert accepts(matcher, text) == bool(re.search(pattern, text)), text


def test_lists_of_required_keys_add_no_others(grammar_of):
    branches = [{"required": ["hours"]}, {"required": ["minutes"]}]
    properties = {"hours": INTEGER, "minutes": INTEGER, "name": STRING}
    both = orders({"minutes": 1, "hours": 2})
    timer = grammar_of({"type": "object", "properties": properties, "anyOf": branches})
    assert all(map(timer, [*both, {"name": "tea", "minutes": 3}]))
    assert not any(map(timer, [{}, {"name": "tea"}, {"minutes": 3, "required": []}]))
    bare = grammar_of({"type": "object", "anyOf": branches})
    assert all(map(bare, both)) and not bare({"minutes": 3, "required": []})
    exactly_one = grammar_of({"type": "object", "properties": properties, "oneOf": branches})
    assert exactly_one({"name": "tea", "hours": 3}) and not any(map(exactly_one, both))


def test_whole_objects_as_branches_do_not_mix(grammar_of):
    def branch(key, values):
        return {"type": "object", "properties": {key: values, "level": INTEGER}, "required": [key]}

    named = branch("name", {"enum": ["lamp", "12"]})
    timed = {"type": "object", "properties": {"name": STRING, "hours": INTEGER}, "required": ["hours"]}
    takes = grammar_of({"type": "object", "anyOf": [named, branch("area", {"enum": ["hall"]}), timed]})
    good = [{"level": 1, "name": "12"}, {"name": "lamp", "level": 1}, {"name": "lamp", "hours": 1}]
    assert all(map(takes, [*good, {"level": 1, "area": "hall"}]))
    assert not any(map(takes, [{"level": 1}, {"name": "lamp", "area": "hall"}, {"name": "fan", "level": 1}]))


def test_xml_gives_way_to_json_only_where_a_parameter_could_be_misread():
    def written(*levels):
        branches = [
            {"properties": {"level": level, key: INTEGER}, "required": [key]}
            for level, key in zip(levels, "ab", strict=True)
        ]
        calls = Calls(QWEN, {"f": {"anyOf": branches}})
        assert calls.takes({"level": 12, "a": 1})
        return calls.in_order({"level": 12, "a": 1})

    assert "<parameter=level>" in written(INTEGER, {"enum": ["max"]})
    assert '{"level": 12' in written(INTEGER, STRING)


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    bark: str


class Owner(pydantic.BaseModel):
    pet: Cat | Dog = pydantic.Field(discriminator="kind")


def test_a_tagged_union_always_has_its_tag(grammar_of):
    takes = grammar_of(Owner.model_json_schema())
    for pet in [
        {"kind": "cat"},
        *orders({"kind": "cat", "lives": 3}),
        *orders({"kind": "dog", "bark": "Wuff"}),
    ]:
        assert takes({"pet": pet}) and Owner.model_validate({"pet": pet}).pet.kind == pet["kind"]
    assert not any(takes({"pet": pet}) for pet in [{}, {"bark": "Wuff"}, {"kind": "cat", "bark": "Wuff"}])


@pytest.mark.parametrize(("branches", "tags"), [(400, 1), (3, 300)])
def test_a_large_tagged_union(branches, tags):
    def branch(number):
        kind = {"enum": [f"{number}.{tag}" for tag in range(tags)]}
        return LIGHT | {"properties": LIGHT["properties"] | {"kind": kind}, "required": ["kind"]}

    matcher = answer_matcher({"oneOf": list(map(branch, range(branches)))})
    assert accepts(matcher, '{"level": 1, "kind": "2.0"}') and not accepts(matcher, '{"level": 1}')


def test_a_long_constant_passes_its_trial_compile(monkeypatch):
    monkeypatch.undo()
    value = list(range(1000))
    assert accepts(answer_matcher({"const": value}), json.dumps(value))


def test_many_enums_with_patterns():
    properties = {f"k{number}": {"enum": ["a", "b"], "pattern": f"a|{number}"} for number in range(60)}
    matcher = answer_matcher({"type": "object", "properties": properties})
    assert accepts(matcher, '{"k59": "a"}') and not accepts(matcher, '{"k59": "b"}')


def test_other_one_ofs(check):
    untagged = [{"type": "object", "properties": {"kind": {"const": kind}, "n": INTEGER}} for kind in "ab"]
    check({"oneOf": untagged}, [{"n": 1, "kind": "b"}], [{"n": 1}])
    check({"oneOf": [{"enum": [1, 2]}, {"enum": [2, 3]}]}, [1, 3], [2])
    check({"oneOf": [INTEGER | {"maximum": 3}, INTEGER | {"minimum": 7}]}, [3, 7], [5])


def test_property_names(check):
    by_room = pydantic.TypeAdapter(dict[Literal["hall", "attic"], int]).json_schema()
    check(by_room, [{}, *orders({"hall": 1, "attic": 2})], [{"cellar": 1}, {"hall": "a"}])
    short = {"type": "object", "propertyNames": {"pattern": "^[a-z]+$", "maxLength": 3}}
    check(short, [{"abc": 1, "d": [2]}], [{"abcd": 1}, {"A": 1}])


def test_references_of_every_form(grammar_of):
    shared = {"a/b c": {"const": 1}, "x": {"$anchor": "two", "const": 2}, "y": {"$id": "y.json", "const": 3}}
    references = ["#/$defs/a~1b%20c", "#two", "y.json", "https://example.test/s.json#/$defs/x"]
    properties = {f"k{number}": {"$ref": each} for number, each in enumerate(references)}
    schema = {"$id": "https://example.test/s.json", "type": "object", "properties": properties}
    takes = grammar_of(schema | {"$defs": shared})
    assert takes({"k3": 2, "k2": 3, "k1": 2, "k0": 1}) and not takes({"k2": 2})


def test_the_keywords_of_older_drafts(check):
    check({"type": "array", "items": [INTEGER, STRING], "additionalItems": False}, [[1, "a"]], [[1, "a", 2]])
    check(INTEGER | {"minimum": 1, "exclusiveMinimum": True}, [2], [1])


def test_keywords_for_other_types_are_ignored(check):
    check(STRING | {"required": True, "minimum": "1", "items": "string", "maxLength": 1}, ["a"], ["ab"])
    check({"type": ["integer", "null"], "maxLength": -1, "maximum": 3}, [3, None], [4])


def test_an_anchor_of_draft_4(grammar_of):
    shared = {"definitions": {"a": {"id": "#one", "const": 1}}}
    takes = grammar_of({"type": "object", "properties": {"v": {"$ref": "#one"}}} | shared)
    assert takes({"v": 1}) and not takes({"v": 2})


def test_a_whole_constant_needs_no_fraction(check):
    check({"enum": [1.0, 2.5]}, [1, 1.0, 2.5], [2])


def test_an_optional_object_is_as_open_as_a_plain_one(check):
    check({"anyOf": [{"type": "object", "required": ["a"]}, {"type": "null"}]}, [{"a": 1, "b": 2}], [{}])


def test_a_discriminator_adds_no_key_of_its_own(check):
    branches = [{"type": "object", "properties": {key: INTEGER}} for key in "ab"]
    check({"anyOf": branches, "discriminator": {"propertyName": "kind"}}, [{"a": 1}], [{"kind": "a"}])


def test_a_part_that_nothing_fits_is_never_offered(grammar_of):
    impossible = {"type": "object", "properties": {"n": INTEGER | {"minimum": 2, "maximum": 1}}}
    matcher = answer_matcher({"type": "object", "properties": {"a": impossible | {"required": ["n"]}}})
    assert matcher.compute_ff_bytes() == b"{}"
    with pytest.raises(RequestError, match="must contain itself"):
        grammar_of({"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]})


@pytest.mark.parametrize("notation", NOTATIONS)
@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (STRING | {"pattern": "^(?=.*[0-9]).+$"}, "look-ahead"),
        ({"enum": ["a1"], "pattern": "(?!a)"}, "look-ahead"),
        ({"type": "object", "propertyNames": {"pattern": "(?=a)"}}, "look-ahead"),
        ({"type": "object", "patternProperties": {"(a": INTEGER}}, "unclosed"),
        ({"not": STRING}, '"not" is not supported'),
        ({"type": "array", "items": STRING, "uniqueItems": True}, "uniqueItems"),
        ({"oneOf": [STRING, STRING | {"maxLength": 3}]}, "oneOf.*use anyOf"),
        (INTEGER | {"minimum": "1"}, "minimum must be a number"),
        (INTEGER | {"minimum": 0.2, "maximum": 0.8}, "no number fits"),
        ({"$ref": "#/$defs/absent"}, "absent is not in the schema"),
    ],
)
def test_an_error_names_the_tool_and_the_property(notation, schema, cause):
    tools = {f"tool{number}": LIGHT for number in range(30)}
    tools["tool17"] = {"properties": {"name": STRING, "code": schema}, "required": ["code"]}
    with pytest.raises(RequestError, match=f"the tool tool17, at /properties/code.*{cause}"):
        Calls(NOTATIONS[notation], tools)


@pytest.mark.parametrize("string", [{"pattern": "^aa$", "maxLength": 1}, {"format": "date", "maxLength": 5}])
def test_a_string_that_nothing_fits_is_never_offered(check, string):
    check({"anyOf": [STRING | string, {"type": "array"}]}, [[]], ["a", "aa"])


@pytest.mark.parametrize(
    "others",
    [
        {"patternProperties": {"^a$": INTEGER}, "additionalProperties": False},
        {"propertyNames": {"pattern": "^a$"}},
    ],
)
def test_no_comma_is_offered_if_patterns_leave_no_other_key(others):
    matcher = answer_matcher({"type": "object", "properties": {"a": {"const": 1}}} | others)
    assert matcher.consume_tokens(list(b'{"a')) and matcher.compute_ff_bytes() == b'": 1}'


def test_a_schema_may_ask_for_another_layout():
    compact = answer_matcher(LIGHT | {"x-guidance": {"item_separator": ",", "key_separator": ":"}})
    assert accepts(compact, '{"level":1,"name":"a"}') and not accepts(compact, '{"level": 1}')
    loose = answer_matcher(LIGHT | {"x-guidance": {"whitespace_flexible": True}})
    assert accepts(loose, json.dumps({"level": 1, "name": "a"}, indent=2).replace(",", ", "))


def test_only_what_may_be_costly_gets_a_trial_compile(trials):
    for schema in (Owner.model_json_schema(), STRING | {"pattern": "^[a-z]{2,5}:", "format": "uri"}):
        answer_matcher(schema)
    assert not trials
    costly = [STRING | {"pattern": each} for each in ("a?" * 100, "(a{999}){999}", r"\p{L}")]
    chain = {str(n): {"type": "array", "items": {"$ref": f"#/$defs/{(n + 1) % 200}"}} for n in range(200)}
    for schema in [*costly, {"$defs": chain, "$ref": "#/$defs/0"}]:
        answer_matcher(schema)
    assert len(trials) == 4


def test_a_short_schema_that_forces_a_huge_value_is_refused():
    def doubled(number):
        half = {"$ref": f"#/$defs/{number + 1}"}
        return {"type": "object", "properties": {"a": half, "b": half}, "required": ["a", "b"]}

    shared = {str(number): doubled(number) for number in range(40)} | {"40": {"const": 1}}
    with pytest.raises(RequestError, match="too complex"):
        answer_matcher({"$defs": shared, "properties": {"optional": {"$ref": "#/$defs/0"}}})
