"""A broker's address and credentials, and a paho client that is set up with them."""

import socket
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from edge.errors import SettingsError
from edge.util.secrets import read_secret

KEEPALIVE = 10  # seconds; the broker sends the last will after 1.5 times this much silence
QOS = 1
FILES = ("password_file", "ca_file", "cert_file", "key_file")

Version = Literal["3.1.1", 5]

_PORTS = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class Broker:
    """The files are read again for each connection, so that renewed credentials need no restart."""

    host: str
    port: int
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: bool = False
    password_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None

    def __post_init__(self) -> None:
        if self.password_file is not None and self.password is not None:
            raise SettingsError("the broker's password is both in its URL and in password_file; keep one")
        if self.password_file is not None and not self.user:
            raise SettingsError("password_file needs a user in the broker's URL: mqtt://USER@HOST")
        if not self.tls and (self.ca_file, self.cert_file, self.key_file) != (None, None, None):
            raise SettingsError("ca_file, cert_file and key_file are for TLS, so the URL needs mqtts://")
        if self.key_file is not None and self.cert_file is None:
            raise SettingsError("key_file needs cert_file, the certificate that the key belongs to")

    @classmethod
    def parse(cls, url: str, **files: str | None) -> "Broker":
        # The message leaves the URL out, since it may hold a password.
        wrong = SettingsError(
            "the broker's URL must be mqtt://HOST, or mqtt://USER:PASSWORD@HOST:PORT in full; "
            "mqtts:// is for TLS"
        )
        try:
            parts = urlsplit(url)
            host, port = (parts.hostname or "").encode("idna").decode(), parts.port
        except ValueError:
            raise wrong from None
        if (
            parts.scheme not in _PORTS
            or not host
            or port == 0
            or parts.path.strip("/")
            or parts.query
            or parts.fragment
        ):
            raise wrong
        user, password = (part and unquote(part) for part in (parts.username, parts.password))
        return cls(host, port or _PORTS[parts.scheme], user, password, parts.scheme == "mqtts", **files)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"mqtt{'s' if self.tls else ''}://{host}:{self.port}"

    def check_files(self) -> None:
        self.client("")

    def client(self, identifier: str, version: Version = "3.1.1") -> Client:
        """A client with a clean session, not yet connected. Raises if a credential's file is unusable."""
        protocol = MQTTProtocolVersion.MQTTv5 if version == 5 else MQTTProtocolVersion.MQTTv311
        client = Client(CallbackAPIVersion.VERSION2, identifier, protocol=protocol)
        from_file = self.password_file and read_secret(self.password_file, "broker's password")
        client.username_pw_set(self.user, from_file or self.password)
        if self.tls:
            client.tls_set_context(self._context())
        client.on_socket_open = _set_nodelay
        return client

    def _context(self) -> ssl.SSLContext:
        ca, cert, key = (
            name and Path(name).expanduser() for name in (self.ca_file, self.cert_file, self.key_file)
        )

        def locked() -> str:  # without this callback, OpenSSL would ask for the passphrase on the terminal
            raise SettingsError(f"the key in {key or cert} has a passphrase; Edge needs one without")

        try:
            context = ssl.create_default_context(cafile=ca)
        except (OSError, ValueError) as error:
            raise SettingsError(f"can't read PEM certificates from ca_file {ca}: {error}") from None
        # Python 3.13 turns on strict checking, which refuses the CAs that most Mosquitto guides create.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if cert:
            try:
                context.load_cert_chain(cert, key, locked)
            except (OSError, ValueError) as error:
                raise SettingsError(
                    f"can't read a PEM certificate from {cert} and its key from {key or cert}: {error}"
                ) from None
        return context


def _set_nodelay(client: Client, userdata: Any, connection: Any) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
