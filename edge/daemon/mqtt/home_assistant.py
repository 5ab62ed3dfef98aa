"""Home Assistant's MQTT discovery: retained messages that make sensors out of a board's status."""

import hashlib
import re
from typing import Any

import msgspec

from edge.protocol.mqtt.packets import Message
from edge.protocol.mqtt.topics import Topics
from edge.util.version import __version__

_SPEED = {"unit_of_measurement": "tokens/s", "state_class": "measurement", "icon": "mdi:speedometer"}

# The keys are those of the board's status.
_SENSORS: dict[str, dict[str, Any]] = {
    "state": {
        "name": "State",
        "device_class": "enum",
        "options": ["loading", "ready", "draining", "offline"],
    },
    "prefill_speed": {"name": "Prefill speed", **_SPEED},
    "decode_speed": {"name": "Decode speed", **_SPEED},
    "temperature": {
        "name": "Temperature",
        "device_class": "temperature",
        "unit_of_measurement": "°C",
        "state_class": "measurement",
    },
}


def sensors(prefix: str, topics: Topics, node: str) -> list[Message]:
    """The discovery messages of a board. `prefix` is Home Assistant's discovery prefix."""
    status = topics.status(node)
    # An id may have only these characters. The hash keeps ids unique for names that differ in other
    # characters, and for boards of the same name under different MQTT prefixes.
    device = (
        f"edge_{re.sub('[^a-zA-Z0-9]+', '_', node)[:40]}_{hashlib.sha256(status.encode()).hexdigest()[:8]}"
    )
    common = {
        "state_topic": status,
        "device": {
            "identifiers": [device],
            "name": f"Edge {node}",
            "model": "Edge",
            "sw_version": __version__,
        },
        "origin": {"name": "Edge", "sw_version": __version__},
    }
    while_online = {
        "availability_topic": status,
        "availability_template": "{{ 'offline' if value_json.state == 'offline' else 'online' }}",
    }
    messages = []
    for key, own in _SENSORS.items():
        # A null is rendered as None, which Home Assistant takes for an unknown value.
        config = (
            common | own | {"unique_id": f"{device}_{key}", "value_template": f"{{{{ value_json.{key} }}}}"}
        )
        payload = msgspec.json.encode(config if key == "state" else config | while_online)
        messages.append(Message(f"{prefix}/sensor/{device}/{key}/config", payload, retained=True))
    return messages
