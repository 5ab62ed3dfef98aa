"""Rules against Mosquitto, with a model that repeats the number that it is told."""

import json
import re
import time
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace

import pytest

from edge.daemon.config import Config
from edge.daemon.config_file import read
from edge.daemon.mqtt import rules
from edge.daemon.mqtt.frontend import MqttFrontend
from edge.daemon.mqtt_config import Mqtt, Rule
from edge.store.prepare import prepare
from tests.conftest import ROOT
from tests.daemon.mqtt.test_access import broker_with
from tests.daemon.parts import Device, Mosquitto, output_of, quick_service, until
from tests.scripted import scripted_model

MANUAL = (ROOT / "docs/mqtt.md").read_text()
POWER = Rule(
    topic="tele/+/SENSOR", prompt="It draws {{ value_json.ENERGY.Power }} W.", reply_topic="appliances/+"
)


@pytest.fixture(autouse=True)
def no_wait_for_peers(monkeypatch):
    monkeypatch.setattr(rules, "SETTLE", 0)


def slow_echo(prompt):
    time.sleep(0.05)
    return "".join(re.findall(r"draws (\d+) W", prompt)) or "ON"


def config_of(url, node="pi", **rules):
    return Config(mqtt=Mqtt(url, node=node, rules=rules))


@contextmanager
def board(model_name, folder, config):
    with (
        scripted_model(prepare(model_name, None).text, slow_echo) as model,
        quick_service(model, config) as service,
        closing(MqttFrontend(service, config, folder)) as link,
    ):
        link.start()
        yield link


def report(broker, watts, *flags, topic="tele/dryer/SENSOR"):
    lines = "".join(json.dumps({"ENERGY": {"Power": each}}) + "\n" for each in watts)
    output_of("mosquitto_pub", *broker.flags, "-t", topic, "-q", "1", "-l", *flags, input=lines)


def answers_up_to(device, last):
    answers = [int(device.read())]
    while answers[-1] != last:
        answers.append(int(device.read()))
    return answers


def test_a_thousand_readings_in_a_fleet_end_with_one_answer_to_the_last(folder, model_name):
    with (
        Mosquitto(folder) as broker,
        Device(broker, topic="appliances/dryer") as device,
        ExitStack() as first,
    ):
        report(broker, [9999], "--retain")
        a = first.enter_context(board(model_name, folder, config_of(broker.url, "a", power=POWER)))
        with board(model_name, folder, config_of(broker.url, "b", power=POWER)) as b:
            until(lambda: a._membership.peers and len(a._membership.leads + b._membership.leads) == 1)
            report(broker, range(1000))
            answers = answers_up_to(device, 999)
            assert answers == sorted(set(answers)) and len(answers) < 500
            computed = [sum(each._service.status().counters.requests.values()) for each in (a, b)]
            assert sorted(computed) == [0, len(answers)]
            first.close()
            report(broker, [1000], "--retain")
            assert device.read() == b"1000"


def test_a_reload_changes_the_subscriptions(folder, model_name):
    with (
        Mosquitto(folder) as broker,
        Device(broker, topic="appliances/#") as device,
        board(model_name, folder, config_of(broker.url, power=POWER)) as link,
    ):
        other = Rule(topic="meter", prompt=POWER.prompt, reply_topic="appliances/meter")
        link.reload(config_of(broker.url, other=other))
        until(lambda: link._membership.leads == [other.key("other")])
        report(broker, [1])
        report(broker, [2], topic="meter")
        assert device.read() == b"2"


def test_the_manuals_rules_and_acl(folder, model_name, caplog):
    (folder / "edge.yaml").write_text(re.search(r"## Rules\n.*?```yaml\n(.*?)```", MANUAL, re.S)[1])
    acl = re.search(r"```acl\n(.*?)```", MANUAL, re.S)[1]
    (folder / "acl").write_text(f"{acl}topic read zigbee2mqtt/+\nuser home\ntopic readwrite #\n")
    broker = broker_with(folder, f"acl_file {folder}/acl", login=("board", "word"))
    output_of("mosquitto_passwd", "-b", broker._config.with_suffix(".passwords"), "home", "word")
    config = config_of(broker.url.replace("//", "//board:word@"), **read(folder / "edge.yaml").mqtt.rules)
    home = SimpleNamespace(url=broker.url.replace("//", "//home:word@"), port=broker.port)
    login = ["-u", "home", "-P", "word"]
    with broker, board(model_name, folder, config), Device(home, topic="appliances/dryer") as device:
        report(broker, [1850], *login)
        assert device.read() in (b"running", b"idle")
        reading = ["-t", "zigbee2mqtt/bedroom_sensor", "-m", '{"temperature": 16.5, "humidity": 44.7}']
        output_of("mosquitto_pub", *broker.flags, *login, *reading)
        until(lambda: "refused a message on zigbee2mqtt/bedroom_heater/set/state" in caplog.text)
