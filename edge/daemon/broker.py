"""A broker's address, and a paho client set up for it."""

import socket
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edge.errors import SettingsError

KEEPALIVE = 30  # seconds; the broker sends the last will after 1.5 times this much silence
QOS = 1


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    user: str | None = None
    password: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, url: str) -> "Broker":
        # The message leaves the URL out, since it may hold a password.
        wrong = SettingsError(
            "the broker's URL must be mqtt://HOST, or mqtt://USER:PASSWORD@HOST:PORT in full"
        )
        try:
            parts = urlsplit(url)
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            raise wrong from None
        if parts.scheme == "mqtts":
            raise SettingsError("this release does not support TLS (mqtts://); use mqtt://")
        if (
            parts.scheme != "mqtt"
            or not host
            or port == 0
            or parts.path.strip("/")
            or parts.query
            or parts.fragment
        ):
            raise wrong
        user, password = (part and unquote(part) for part in (parts.username, parts.password))
        return cls(host, port or 1883, user, password)

    def __str__(self) -> str:
        return f"mqtt://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    def client(self, identifier: str) -> Client:
        """An MQTT 3.1.1 client with a clean session, not yet connected."""
        client = Client(CallbackAPIVersion.VERSION2, identifier)
        client.username_pw_set(self.user, self.password)
        client.on_socket_open = _send_at_once
        return client


def _send_at_once(client: Client, userdata: Any, connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
