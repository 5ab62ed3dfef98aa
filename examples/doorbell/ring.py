"""A doorbell publishes its camera's picture, and learns whether someone is there.

    python examples/doorbell/ring.py PICTURE [HOST [PORT]]

It needs only paho-mqtt, and a daemon that runs the edge.yaml beside it, which holds the question.
"""

import argparse
import queue
import sys
from pathlib import Path

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

NAME = "doorbell"
WAIT = 120  # seconds; a small board needs tens of them for a picture


def ask(picture: bytes, host: str, port: int) -> str:
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    client = Client(CallbackAPIVersion.VERSION2)

    def subscribe(*_: object) -> None:
        client.subscribe(f"edge/reply/{NAME}", qos=1)

    def publish(*_: object) -> None:
        client.publish(f"edge/ask/{NAME}", picture, qos=1)

    client.on_connect = subscribe
    client.on_subscribe = publish  # no sooner, or a quick answer could be missed
    client.on_message = lambda _, __, message: inbox.put(bytes(message.payload))
    client.connect(host, port)
    client.loop_start()
    try:
        return inbox.get(timeout=WAIT).decode()
    finally:
        client.disconnect()


def main() -> None:
    parser = argparse.ArgumentParser(description="Ask whether a picture shows someone at the door.")
    parser.add_argument("picture", type=Path, help="a JPEG or PNG file")
    parser.add_argument("host", nargs="?", default="localhost", help="the broker's")
    parser.add_argument("port", nargs="?", type=int, default=1883)
    arguments = parser.parse_args()
    try:
        answer = ask(arguments.picture.read_bytes(), arguments.host, arguments.port)
    except OSError as error:
        sys.exit(f"error: {error.filename or arguments.host}: {error.strerror}")
    except queue.Empty:
        sys.exit(f"error: no answer in {WAIT} s; is the daemon connected to this broker?")
    if answer.startswith("error: "):
        sys.exit(answer)
    print("Someone is at the door." if answer == "Yes" else "Nobody is at the door.")


if __name__ == "__main__":
    main()
