"""The examples for devices, and what Home Assistant is told."""

import json
import re
import sys

import jinja2
import jsonschema

from edge.daemon.mqtt.home_assistant import sensors
from edge.protocol.mqtt.topics import Topics
from examples.sensor import DECISION
from tests.daemon.parts import Device, output_of


def test_the_sensor_gets_a_decision(broker, daemon):
    decision = output_of(sys.executable, "examples/sensor.py", "127.0.0.1", str(broker.port))
    jsonschema.validate(json.loads(decision), DECISION)


def test_the_esp32_gets_an_answer_that_is_larger_than_its_buffer(broker, daemon, model):
    question = "Write a long story about a café in Zürich."
    expected = model.generate([{"role": "user", "content": question}], max_tokens=120).text
    assert len(expected) > 256 and not expected.isascii()
    assert (
        output_of(sys.executable, "examples/esp32.py", question, "127.0.0.1", str(broker.port))
        == expected + "\n"
    )


def test_home_assistants_templates_read_the_status(broker, daemon, device):
    device.ask({"prompt": "Hello", "max_tokens": 1})
    topic = sensors("homeassistant", Topics(), "first")[0].topic.replace("/state/", "/+/")
    with Device(broker, topic=topic) as assistant:
        configs = {config["name"]: config for config in (assistant.read_json() for _ in range(4))}
    [topic] = {config["state_topic"] for config in configs.values()}
    with Device(broker, topic=topic) as assistant:
        status = assistant.read_json()

    def render(name, key, **changes):
        template = jinja2.Template(configs[name][key], undefined=jinja2.StrictUndefined)
        return template.render(value_json=status | changes)

    assert render("State", "value_template") == "ready" and "ready" in configs["State"]["options"]
    for name in ("Prefill speed", "Decode speed", "Temperature"):
        assert re.fullmatch(r"None|[0-9.]+", render(name, "value_template"))
        assert render(name, "availability_template") == "online"
        assert render(name, "availability_template", state="offline") == "offline"
    assert render("Temperature", "value_template", temperature=61.5) == "61.5"


def test_any_nodes_name_gives_ids_that_home_assistant_takes():
    names = [("edge", "küche {{ 1 }}"), ("edge", "k che {{ 1 }}"), ("other", "k che {{ 1 }}")]
    messages = [
        message for prefix, node in names for message in sensors("homeassistant", Topics(prefix), node)
    ]
    assert all(
        re.fullmatch(r"homeassistant/sensor/[\w-]+/[\w-]+/config", each.topic, re.ASCII) for each in messages
    )
    assert len({json.loads(message.payload)["unique_id"] for message in messages}) == len(messages)
