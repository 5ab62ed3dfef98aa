import re
from pathlib import Path

import pytest
import yaml

from edge.daemon import config, config_file
from edge.daemon.mqtt_config import Mqtt, PlainText
from edge.errors import SettingsError
from edge.protocol.mqtt.broker import Broker
from tests.conftest import ROOT
from tools.demo import FIRST_MODEL

EXAMPLE = ROOT / "examples" / "edge.yaml"


@pytest.fixture
def read(tmp_path):
    def read_text(text, encoding="utf-8"):
        (tmp_path / "edge.yaml").write_bytes(text.encode(encoding))
        return config_file.read(tmp_path / "edge.yaml")

    return read_text


def test_the_example_states_the_defaults_and_has_every_key(read):
    assert config_file.read(EXAMPLE) == config.Config(model=FIRST_MODEL, serve_pulled=True)
    whole = re.sub(r"(?m)^( *)# ( *[a-z_]+:( |$))", r"\1\2", EXAMPLE.read_text())
    keys = yaml.safe_load(whole)
    for given, section in ((keys, config.Config), (keys["limits"], config.Limits), (keys["mqtt"], Mqtt)):
        assert given.keys() == set(section.__struct_fields__)
    example = read(whole.replace("mqtt://localhost", "mqtts://me@localhost"))
    assert example.mqtt.plain_text_for("doorbell") == PlainText(
        "Answer in one short sentence.", 256, 200, False, model="tiny", max_packet=256
    )
    assert example.mqtt.plain_text_for("stranger") == example.mqtt.plain_text


def test_a_config_of_the_first_release_opens_whole():
    path = Path(__file__).with_name("config-0.1.0.yaml")
    old = config_file.read(path)
    assert (old.default_model().model, old.default_model().load) == (config.Config().model, {"context": 2048})
    assert (old.limits.queue, old.limits.request_bytes, old.mqtt.url) == (32, 1 << 20, "mqtt://localhost")
    assert old.mqtt.plain_text_for("doorbell") == PlainText("Answer in one short sentence.", 256, 200)
    assert old.mqtt.plain_text_for("speaker").conversation == "chat"
    assert old.mqtt.plain_text_for("lamp").choices == ["on", "off"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(read, encoding):
    assert read(EXAMPLE.read_text().replace("\n", "\r\n"), encoding) == config_file.read(EXAMPLE)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# nothing\n",
        "version: 1\n",
        "load:\nmqtt:\n  # url: mqtt://a\n",
        "models: {a: }\nmqtt: {clients: {a: }}",
    ],
)
def test_what_is_left_out_takes_its_default(read, text):
    assert read(text) == config.Config()


def test_the_default_model_is_found_by_its_name_in_any_letter_case(read):
    assert list(read("model: Main\nmodels: {tiny: a, main: b}").named_models()) == ["main", "tiny"]


def test_client_names_stay_as_written(read):
    clients = read("mqtt: {clients: {007: {max_tokens: 1}, on: {max_tokens: 2}}}").mqtt.clients
    assert list(clients) == ["007", "on"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version: 2\nnew_key: 1", "version 2.*upgrade"),
        ("modle: a", "modle"),
        ("modle:", "modle"),
        ("mqtt: {clients: {a: {max_byte: 99}}}", "max_byte`"),
        ("load: {thread: 2}", "'thread'"),
        ("load: {threads: 0}", "threads must"),
        ("limits: {queue: many}", "limits.queue"),
        ("model: a\nmodel: b", "line 2 repeats the key `model`"),
        ("model: [a", "line 1"),
        ("model:\xa0a\nhttp: b", "line 2.*no-break space"),
        ("limits:\n\tqueue: 1", "line 2.*indented with a tab"),
        ("```yaml\nmodel: a\n```", "Delete the lines that start with ```"),
        pytest.param("model: " + "[" * 5000, "isn't valid YAML", id="deep"),
        ("- a", "Expected `object`"),
        ("mqtt: {url: localhost}", "mqtt://HOST"),
        ("mqtt: {url: 'mqtt://a..b'}", "mqtt://HOST"),
        ("mqtt: {url: 'mqtt://a:x'}", "mqtt://HOST"),
        ("models: {a: {model: b, load: {thread: 2}}}", "models.a.load: .*'thread'"),
        ("models: {a: {modle: b}}", "modle"),
        ("mqtt: {clients: {a: {model: typo}}}", "mqtt.clients.a.model is 'typo'"),
        ("context: 2048", "`context` is not a key at the top level; it belongs under `load`$"),
        ("models: {a: {model: b, num_ctx: 9}}", "of models.a; it belongs under `load`, as `context`"),
        ("load: {temperature: 1}", "`temperature` is not a key of load; it belongs under `defaults`"),
        ("models: {a: b, c: {model: d, load: {system: e}}}", "models.c.load; it belongs under `defaults`"),
        ("queue: 1", "under `limits`"),
        ("limits: {queu: 1}", r"of limits \(did you mean `queue`\?\); the keys are parallel, queue"),
        ("models: {a: b, c: {load: {}}}", "models.c: .*`model`"),
        ("models: {a: b, c: [7]}", "models.c: Expected `str | object`"),
        ("models: {a: {model: b, defaults: {top_p: 7}}}", "models.a.defaults.top_p: .*<= 1"),
        ("mqtt: {clients: {a: {regex: b, choices: [c]}}}", "mqtt.clients.a: .*only one of"),
        ("mqtt: {protocol: four}", "mqtt.protocol must be one of .*auto.*, not 'four'"),
        ("load: {kv: q4}", "kv must be one of f16, q8"),
        ("focus: sometimes", "focus must be true or false, not 'sometimes'"),
        ("http_cert_key_file: a", "needs http_cert_file"),
        ("mqtt: {node: a/b}", "node's name"),
        ("mqtt: {node: '+'}", "node's name"),
        ("mqtt: {clients: {'a#': {}}}", "mqtt.clients"),
        ("mqtt: {prefix: 'a/#'}", "prefix"),
        ("mqtt: {prefix: edge/}", "prefix"),
        ("mqtt: {prefix: $SYS}", "prefix"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(read, text, cause):
    with pytest.raises(SettingsError, match=f"edge.yaml: .*{cause}"):
        read(text)


def test_a_missing_file(tmp_path):
    with pytest.raises(SettingsError, match="No such file"):
        config_file.read(tmp_path / "absent.yaml")


def test_flags_override_the_file_and_its_phases(read):
    file = read(
        "model: a\nsocket: s\nload: {kv: q8, decode: {threads: 4, batch: 8}}\nmqtt: {node: n, prefix: p}"
    )
    chosen = config_file.override(file, {"model": "b", "socket": None}, {"node": "m"}, {"threads": 1})
    assert (chosen.model, chosen.socket, chosen.mqtt.node, chosen.mqtt.prefix) == ("b", "s", "m", "p")
    assert chosen.load == {"kv": "q8", "threads": 1, "decode": {"batch": 8}}


def test_a_models_defaults_go_over_the_common_ones_and_a_flag_over_both(read):
    file = read(
        "focus: true\ndefaults: {temperature: 1, max_tokens: 9}\n"
        "models: {a: {model: b, defaults: {temperature: 0, reasoning: true}}, c: d}"
    )
    common = {"focus": True, "temperature": 1, "max_tokens": 9, "reasoning": None}
    assert file.defaults_for("c") == file.defaults_for(None) == common
    assert file.defaults_for("a") == common | {"temperature": 0, "reasoning": True}
    assert config_file.override(file, {"reasoning": False}, {}, {}).defaults_for("a")["reasoning"] is False


def test_a_password_is_read_but_never_shown():
    broker = Broker.parse("mqtt://me:s%40cret@[::1]")
    assert (broker.user, broker.password, str(broker)) == ("me", "s@cret", "mqtt://[::1]:1883")
    assert "cret" not in repr(broker)


def test_choices_stay_as_they_are_written_and_replace_the_common_form(tmp_path):
    path = tmp_path / "edge.yaml"
    path.write_text(
        "mqtt:\n  plain_text: {schema: {enum: [on, No, true, 1]}}\n"
        "  clients: {a: {choices: [on, no, 007, null]}}"
    )
    mqtt = config_file.read(path).mqtt
    assert mqtt.plain_text_for("b").schema == {"enum": ["on", "No", True, 1]}
    assert (mqtt.plain_text_for("a").schema, mqtt.plain_text_for("a").choices) == (
        None,
        ["on", "no", "007", "null"],
    )
