"""A greenhouse's sensor asks what to do, and gets JSON that fits its schema.

    python examples/sensor.py HOST [PORT]

It needs only paho-mqtt, and a broker with an Edge daemon behind it.
"""

import json
import queue
import sys
import time
import uuid
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

NAME = "greenhouse"
WAIT = 60  # seconds for an answer
TRIES = 4

DECISION = {
    "type": "object",
    "properties": {
        "vent": {"enum": ["open", "closed"]},
        "water_minutes": {"type": "integer", "minimum": 0, "maximum": 30},
    },
    "required": ["vent", "water_minutes"],
    "additionalProperties": False,
}


def decide(client: Client, inbox: queue.SimpleQueue[bytes], reading: dict[str, float]) -> Any:
    request = {
        "id": uuid.uuid4().hex[:8],
        # The model sees the prompt alone, so that must say what the schema's keys are for.
        "prompt": f"A greenhouse reads {json.dumps(reading)}. Should its vent be open or closed, "
        "and for how many minutes should it be watered? Answer in JSON.",
        "schema": DECISION,
        "max_tokens": 60,
        "expires_in": WAIT,  # after that, nobody waits for the answer
    }
    for attempt in range(TRIES):
        client.publish(f"edge/ask/{NAME}", json.dumps(request), qos=1)
        try:
            while (reply := json.loads(inbox.get(timeout=WAIT)))["id"] != request["id"]:
                pass  # the late answer to an earlier question
        except queue.Empty:
            continue  # a board or the broker has gone. With the same id, a finished answer costs nothing
        if "error" not in reply:
            if reply["finish_reason"] != "stop":
                sys.exit(f"the answer was cut short: {reply['finish_reason']}")
            return json.loads(reply["text"])
        if reply["error"]["code"] not in ("busy", "rate_limited", "unavailable", "expired"):
            sys.exit(reply["error"]["message"])  # asking again would not help
        time.sleep(2**attempt)
    sys.exit(f"no board answered in {TRIES} tries")


def main(host: str = "localhost", port: str = "1883") -> None:
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    client = Client(CallbackAPIVersion.VERSION2)

    def subscribe(*_: object) -> None:
        client.subscribe(f"edge/reply/{NAME}", qos=1)

    client.on_connect = subscribe  # after each reconnection too
    client.on_message = lambda _, __, message: inbox.put(bytes(message.payload))
    subscribed: queue.SimpleQueue[None] = queue.SimpleQueue()
    client.on_subscribe = lambda *_: subscribed.put(None)
    client.connect(host, int(port))
    client.loop_start()
    subscribed.get(timeout=WAIT)
    print(json.dumps(decide(client, inbox, {"celsius": 34.5, "soil_moisture_percent": 12})))
    client.disconnect()


if __name__ == "__main__":
    main(*sys.argv[1:3])
