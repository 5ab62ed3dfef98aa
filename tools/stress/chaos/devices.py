"""Devices that know nothing of Edge: they publish readings, and the fleet's rules answer them."""

import itertools
import threading
import time
from collections import defaultdict

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion

from tools.stress.chaos.fleet import DEADLINE


class Devices:
    """Each reading has a topic of its own, so that no answer can pass for another's."""

    def __init__(self, port: int) -> None:
        self.answers: defaultdict[str, list[bytes]] = defaultdict(list)  # by reading
        self._waiting: dict[str, float] = {}  # when each was published
        self._numbers = itertools.count()
        self._changed = threading.Condition()
        self._subscribed = threading.Event()
        self._client = client = Client(CallbackAPIVersion.VERSION2)
        client.on_connect = self._subscribe
        client.on_subscribe = lambda *_: self._subscribed.set()
        client.on_disconnect = lambda *_: self._subscribed.clear()
        client.on_message = lambda _, __, message: self._receive(message)
        client.reconnect_delay_set(1, 1)
        client.connect("127.0.0.1", port)
        client.loop_start()

    def ask(self, rule: int, payload: bytes) -> str:
        """Returns the reading's name once it has an answer or is given up. Raises TimeoutError otherwise."""
        name = f"{rule}/{next(self._numbers)}"
        self._subscribed.wait(DEADLINE)
        with self._changed:
            self._waiting[name] = time.monotonic()
        self._client.publish(f"readings/{name}", payload)
        with self._changed:
            if not self._changed.wait_for(lambda: name not in self._waiting, DEADLINE):
                raise TimeoutError(f"no board answered the reading {name}")
        return name

    def give_up(self, published_before: float) -> None:
        with self._changed:
            self._waiting = {name: at for name, at in self._waiting.items() if at >= published_before}
            self._changed.notify_all()

    def close(self) -> None:
        self._client.disconnect()
        self._client.loop_stop()

    def _subscribe(self, *_: object) -> None:
        self._client.subscribe("answers/#", 1)

    def _receive(self, message: MQTTMessage) -> None:
        with self._changed:
            self.answers[name := message.topic.removeprefix("answers/")].append(bytes(message.payload))
            self._waiting.pop(name, None)
            self._changed.notify_all()
