"""The type that a key expects decides what its scalar means."""

import json

import pytest

from edge.daemon import config_file
from edge.errors import SettingsError


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "edge.yaml").write_text(text)
        return config_file.read(tmp_path / "edge.yaml")

    return read_text


def nested(path, written):
    return (
        "".join(f"{'  ' * depth}{key}:\n" for depth, key in enumerate(path.split(".")))[:-1] + f" {written}"
    )


@pytest.mark.parametrize(
    ("path", "written", "meant"),
    [
        ("version", '"1"', 1),
        ("load.context", "01024", 1024),
        ("load.context", "0x400", 1024),
        ("load.context", "2048.0", 2048),
        ("load.decode.cpus", "[00, '01', 010]", [0, 1, 10]),
        ("load.gpu_tile", '"4"', 4),
        ("load.gpu", "OFF", "off"),
        ("load.draft", "no", False),
        ("load.adapter", '"no"', "no"),
        ("load.adapter", "2024-06-01", "2024-06-01"),
        ("load.cache", '"false"', False),
        ("models.a", "1.10", "1.10"),
        ("limits.queue", '"32"', 32),
        ("limits.request_bytes", "1_000_000", 1_000_000),
        ("limits.request_bytes", "1.5e6", 1_500_000),
        ("limits.rate", "1e3", 1000.0),
        ("limits.rate", ".inf", float("inf")),
        ("limits.hang_seconds", "3:00", 180.0),
        ("limits.drain_seconds", "030", 30.0),
        ("defaults.seed", "9007199254740993", 2**53 + 1),
        ("defaults.temperature", ".5", 0.5),
        ("defaults.stop", "[no, 1., 12:30, =, <<, null]", ["no", "1.", "12:30", "=", "<<", "null"]),
        ("defaults.system", "null", None),
        ("focus", "Yes", True),
        ("step_down", "0", False),
        ("mqtt.node", "42", "42"),
        ("mqtt.node", "007", "007"),
        ("mqtt.node", "no", "no"),
        ("mqtt.plain_text.regex", "1_0", "1_0"),
        ("mqtt.plain_text.detail", "Low", "low"),
        ("mqtt.plain_text.conversation", "2024", "2024"),
        ("mqtt.plain_text.conversation", '"off"', "off"),
    ],
)
def test_a_value(read, path, written, meant):
    value = read(nested(path, written))
    for key in path.split("."):
        value = value[key] if isinstance(value, dict) else getattr(value, key)
    assert repr(value) == repr(meant)


@pytest.mark.parametrize(
    ("path", "written", "cause"),
    [
        ("limits.queue", "1:30", "must be a whole number"),
        ("limits.queue", "1.5", "must be a whole number"),
        ("limits.queue", "true", "must be a whole number"),
        ("limits.queue", "1e999", "must be a whole number"),
        ("limits.burst", "1.000", "no unit or separators, not '1.000'"),
        ("limits.burst", "1,000", "no unit or separators, not '1,000'"),
        ("defaults.temperature", "0,7", "such as 0.5.*not '0,7'"),
        ("load.cpus", "[4:7]", "must be a list of CPU numbers"),
        ("load.draft", "true", "must be the path or hub name"),
        ("socket", "false", "in quotes if it reads like a switch"),
        ("mqtt.plain_text.conversation", "off", "in quotes if it reads like a switch"),
        ("mqtt.node", "!secret node", "!secret"),
        ("focus", "!!bool perhaps", "isn't valid YAML"),
    ],
)
def test_a_value_that_is_wrong_or_ambiguous(read, path, written, cause):
    with pytest.raises(SettingsError, match=cause):
        read(nested(path, written))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("enum: [06:30, 12:30, 18:00]", {"enum": ["06:30", "12:30", "18:00"]}),
        ("enum: [08, 09, 10]", {"enum": ["08", "09", "10"]}),
        ("enum: [1, 2.5, off, true, null, '3']", {"enum": [1, 2.5, "off", True, None, "3"]}),
        ("const: 2024-12-24", {"const": "2024-12-24"}),
        ("enum: [1.10, true, 21], type: string", {"enum": ["1.10", "true", "21"], "type": "string"}),
        ("type: integer, enum: [010, '20']", {"type": "integer", "enum": [10, 20]}),
        ("type: boolean, const: yes", {"type": "boolean", "const": True}),
        ("type: [string, null], enum: [1, null]", {"type": ["string", "null"], "enum": ["1", None]}),
        ("type: [string, number], enum: [1, '2']", {"type": ["string", "number"], "enum": [1, "2"]}),
        ("type: string, anyOf: [{const: 1}]", {"type": "string", "anyOf": [{"const": "1"}]}),
        ("anyOf: [{type: null}]", {"anyOf": [{"type": "null"}]}),
        ("required: [on, 1, null]", {"required": ["on", "1", "null"]}),
        ("minimum: -1e3, maxLength: '8'", {"minimum": -1000.0, "maxLength": 8}),
        ("pattern: 0123, title: No", {"pattern": "0123", "title": "No"}),
        ("additionalProperties: no, uniqueItems: on", {"additionalProperties": False, "uniqueItems": True}),
        ("items: {type: string}, const: [1]", {"items": {"type": "string"}, "const": ["1"]}),
        ("const: {model: null, on: 12:30}", {"const": {"model": None, "on": "12:30"}}),
        (
            "properties: {enum: {type: string, default: 5}, choices: true}, description: ",
            {"properties": {"enum": {"type": "string", "default": "5"}, "choices": True}},
        ),
    ],
)
def test_a_schema(read, written, meant):
    assert repr(read(nested("mqtt.plain_text.schema", f"{{{written}}}")).mqtt.plain_text.schema) == repr(
        meant
    )
    assert read(nested("mqtt.plain_text.schema", json.dumps(meant))).mqtt.plain_text.schema == meant


def test_an_alias_takes_the_type_of_each_place_and_a_merge_may_be_overridden(read):
    config = read(
        "limits: {queue: &n 010}\n"
        "mqtt:\n  node: *n\n  clients:\n"
        "    a: &a {system: s, max_tokens: 5}\n    b: &b {<<: *a, max_tokens: 6}\n    c: {<<: *b, system: }"
    )
    assert (config.limits.queue, config.mqtt.node) == (10, "010")
    clients = config.mqtt.clients.values()
    assert [(each.system, each.max_tokens) for each in clients] == [("s", 5), ("s", 6), (None, 6)]


@pytest.mark.parametrize(
    "text",
    ["a: &a [*a]", "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))],
)
def test_aliases_that_expand_without_bound_are_refused(read, text):
    with pytest.raises(SettingsError, match="over 100,000 values"):
        read(text)
