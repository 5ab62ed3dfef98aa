"""The keys under `mqtt` in the daemon's config."""

import socket
from collections.abc import Collection
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from edge.daemon.config_section import Positive, Section, Text
from edge.errors import SettingsError
from edge.protocol.mqtt.broker import FILES, Broker, Version
from edge.protocol.mqtt.packets import MIN_PACKET
from edge.protocol.mqtt.topics import DEFAULT_PREFIX, Topics, check_name, check_prefix

_FORMS = ("schema", "regex", "choices")


class PlainText(Section, frozen=True):
    """The settings of plain-text requests, which unlike JSON requests can't carry their own."""

    system: str | None = None
    max_tokens: Positive | None = None
    max_bytes: Annotated[int, Meta(ge=16)] | None = None  # 16 leaves room for `error: ` and a word
    reasoning: bool | None = None
    conversation: str | None = None
    schema: dict[str, Any] | None = None
    regex: str | None = None
    choices: list[str] | None = None
    model: Text | None = None
    max_packet: Annotated[int, Meta(ge=MIN_PACKET)] | None = None  # bytes, with the topic and the header

    def __post_init__(self) -> None:
        if sum(bool(getattr(self, name)) for name in _FORMS) > 1:
            raise SettingsError(f"a reply can have only one of {', '.join(_FORMS)}")

    @property
    def has_form(self) -> bool:
        return any(getattr(self, name) for name in _FORMS)

    def options(self) -> dict[str, Any]:
        """Keywords for `model.stream`."""
        given = {name: getattr(self, name) or None for name in ("conversation", *_FORMS)}
        given["reasoning"] = self.reasoning
        return {"temperature": 0.0, "max_tokens": self.max_tokens} | {
            name: value for name, value in given.items() if value is not None
        }


class Mqtt(Section, frozen=True):
    url: str | None = None
    prefix: str = DEFAULT_PREFIX
    node: str = field(default_factory=socket.gethostname)
    plain_text: PlainText = PlainText()
    clients: dict[str, PlainText] = field(default_factory=dict)
    protocol: Literal["auto", "3.1.1", "5", "5.0"] | float = "auto"  # YAML reads 5 as a number
    password_file: Text | None = None
    ca_file: Text | None = None
    cert_file: Text | None = None
    key_file: Text | None = None
    response_prefixes: list[str] = field(default_factory=list)
    discovery: bool = True
    discovery_prefix: str = "homeassistant"

    def __post_init__(self) -> None:
        if self.url is not None:
            self.broker()
        if not isinstance(self.protocol, str) and self.protocol != 5:
            raise SettingsError(f"mqtt.protocol must be auto, 3.1.1 or 5, not {self.protocol:g}")
        Topics(self.prefix)
        check_name("the node's name", self.node)
        for client in self.clients:
            check_name("a name under mqtt.clients", client)
        check_prefix("mqtt.discovery_prefix", self.discovery_prefix, "homeassistant")
        for prefix in self.response_prefixes:
            check_prefix("each of mqtt.response_prefixes", prefix, "replies/{client}")

    @property
    def version(self) -> Version | None:
        return None if self.protocol == "auto" else "3.1.1" if self.protocol == "3.1.1" else 5

    def broker(self) -> Broker:
        assert self.url is not None
        return Broker.parse(self.url, **{name: getattr(self, name) for name in FILES})

    def check_files(self) -> None:
        if self.url is not None:
            self.broker().check_files()

    def plain_text_for(self, client: str) -> PlainText:
        own = msgspec.structs.asdict(self.clients.get(client, self.plain_text))
        given = {key: value for key, value in own.items() if value is not None}
        if given.keys() & _FORMS:  # a client's schema, regex or choices replaces all three defaults
            given = dict.fromkeys(_FORMS) | given
        return msgspec.structs.replace(self.plain_text, **given)

    def check_models(self, names: Collection[str]) -> None:
        clients = {f"clients.{name}": each for name, each in self.clients.items()}
        for where, plain in ({"plain_text": self.plain_text} | clients).items():
            if plain.model is not None and plain.model not in names:
                raise SettingsError(
                    f"mqtt.{where}.model is {plain.model!r}, which is not a name under `models`"
                )

    def plain_text_options(self) -> dict[str, dict[str, Any]]:
        """The options of plain-text requests, keyed by the config section that sets them."""
        if self.url is None:
            return {}
        own = {f"mqtt.clients.{name}": self.plain_text_for(name) for name in self.clients}
        return {where: each.options() for where, each in ({"mqtt.plain_text": self.plain_text} | own).items()}
