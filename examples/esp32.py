"""Streams a long answer under the limits of an ESP32 with Arduino's PubSubClient.

    python examples/esp32.py QUESTION [HOST [PORT]]

Those are MQTT 3.1.1, QoS 0, and one buffer of 256 bytes: a larger packet is dropped without a word.
`PubSub` stands in for that library, and `ask` is the part to carry over to a sketch.
"""

import json
import random
import socket
import sys

NAME = "esp32"
BUFFER = 256
WAIT = 60  # seconds of silence before giving up


class PubSub:
    def __init__(self, host: str, port: int) -> None:
        self._socket = socket.create_connection((host, port), WAIT)
        self._input = self._socket.makefile("rb")
        # A clean session, and no keep-alive: PubSubClient's loop() would send the pings.
        self._send(0x10, _string("MQTT") + bytes([4, 2, 0, 0]) + _string(NAME))
        if self._receive() != (0x20, bytes(2)):
            sys.exit("the broker refused the connection")

    def subscribe(self, topic: str) -> None:
        self._send(0x82, bytes([0, 1]) + _string(topic) + bytes([0]))
        self._receive()

    def publish(self, topic: str, text: str) -> None:
        self._send(0x30, _string(topic) + text.encode())

    def read(self) -> bytes:
        """The next message's payload."""
        _, body = self._receive()
        return body[2 + int.from_bytes(body[:2]) :]

    def _send(self, kind: int, body: bytes) -> None:
        if 5 + len(body) > BUFFER:
            sys.exit(f"the request doesn't fit in {BUFFER} bytes")
        high, low = divmod(len(body), 128)
        self._socket.sendall(bytes([kind, low | 128, high] if high else [kind, low]) + body)

    def _receive(self) -> tuple[int, bytes]:
        while True:
            kind, digits = self._byte(), [self._byte()]
            while digits[-1] & 128:
                digits.append(self._byte())
            body = self._input.read(sum((digit & 127) << 7 * at for at, digit in enumerate(digits)))
            if 1 + len(digits) + len(body) <= BUFFER:
                return kind, body

    def _byte(self) -> int:
        return (self._input.read(1) or sys.exit("the broker has gone"))[0]


def _string(text: str) -> bytes:
    return len(text.encode()).to_bytes(2) + text.encode()


def ask(mqtt: PubSub, question: str) -> None:
    # A new id each time, also after a restart: the same id and question get the remembered reply.
    identifier = random.randrange(1 << 30)
    request = {"id": identifier, "prompt": question, "stream": True, "max_packet": BUFFER, "max_tokens": 120}
    mqtt.publish(f"edge/ask/{NAME}", json.dumps(request, ensure_ascii=False, separators=(",", ":")))
    seq = 0
    while True:
        reply = json.loads(mqtt.read())
        if reply["id"] != identifier or reply["seq"] < seq:
            continue
        if reply["seq"] > seq:
            sys.exit("a part of the reply was lost; ask again")
        seq += 1
        print(reply["text"], end="", flush=True)
        if "error" in reply:
            sys.exit(f"{reply['error']['code']}: {reply['error']['message']}")
        if reply["done"]:
            print()
            return


def main(question: str = "Why is the sky blue?", host: str = "localhost", port: str = "1883") -> None:
    try:
        mqtt = PubSub(host, int(port))
        mqtt.subscribe(f"edge/reply/{NAME}")
        ask(mqtt, question)
    except TimeoutError:
        sys.exit(f"nothing came for {WAIT} s; ask again")


if __name__ == "__main__":
    main(*sys.argv[1:4])
