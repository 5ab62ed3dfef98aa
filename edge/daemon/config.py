"""Every key of the daemon's config, with its type and its default.

A new key is a field here, and a commented line in systemd/units/edge.yaml, the config that is installed.
"""

import socket
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from edge.config.overrides import overlaid
from edge.config.schema import DEFAULT_MODEL, check
from edge.errors import SettingsError
from edge.protocol.addresses import tcp_address
from edge.protocol.limits import MAX_SEQUENCES
from edge.protocol.mqtt.broker import FILES, Broker, Version
from edge.protocol.mqtt.packets import MIN_PACKET
from edge.protocol.mqtt.topics import DEFAULT_PREFIX, Topics, check_name, check_prefix

VERSION = 1
MAX_MODEL_NAME = 256
_FORMS = ("schema", "regex", "choices")

Positive = Annotated[int, Meta(ge=1)]
Text = Annotated[str, Meta(min_length=1)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A part of the config. An unknown key is an error."""


class Limits(Section, frozen=True):
    parallel: Annotated[int, Meta(ge=1, le=MAX_SEQUENCES)] | None = None
    queue: Annotated[int, Meta(ge=0)] = 32
    request_bytes: Positive = 1 << 20
    json_depth: Annotated[int, Meta(ge=8, le=128)] = 64
    schema_bytes: Positive = 1 << 18
    rate: Annotated[float, Meta(gt=0)] = 200.0  # requests a second, from one client
    burst: Positive = 1000
    reply_buffer_bytes: Positive = 1 << 20
    connections: Positive = 256
    memory_mb: Positive | None = None  # for all loaded models
    hang_seconds: Annotated[float, Meta(gt=0, le=86400)] = 180.0
    drain_seconds: Annotated[float, Meta(ge=0, le=86400)] = 30.0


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


class NamedModel(Section, frozen=True):
    model: Text
    load: dict[str, Any] = field(default_factory=dict)


class Config(Section, frozen=True):
    version: Positive = VERSION
    model: Text = ""  # if left out, the first of `models`, or else Edge's default
    load: dict[str, Any] = field(default_factory=dict)
    models: dict[str, Text | NamedModel] = field(default_factory=dict)
    reasoning: bool | None = None  # the default for requests that don't set it
    focus: bool = False  # likewise
    step_down: bool = True
    log_requests: bool = False
    socket: Text | None = None
    http: str | None = None
    http_key_file: Text | None = None
    http_origins: list[str] = field(default_factory=list)
    limits: Limits = Limits()
    mqtt: Mqtt = field(default_factory=Mqtt)

    def __post_init__(self) -> None:
        if not self.model:
            msgspec.structs.force_setattr(self, "model", next(iter(self.models), DEFAULT_MODEL))
        check(self.load)
        for name, each in self.models.items():
            if not (0 < len(name) <= MAX_MODEL_NAME and name.isprintable()):
                raise SettingsError(
                    f"a name under `models` must be 1 to {MAX_MODEL_NAME} printable characters"
                )
            try:
                check({} if isinstance(each, str) else each.load)
            except SettingsError as error:
                raise SettingsError(f"models.{name}.load: {error}") from None
        clients = {f"clients.{name}": each for name, each in self.mqtt.clients.items()}
        for where, plain in ({"plain_text": self.mqtt.plain_text} | clients).items():
            if plain.model is not None and plain.model not in self.models:
                raise SettingsError(
                    f"mqtt.{where}.model is {plain.model!r}, which is not a name under `models`"
                )
        if self.http is not None:
            tcp_address(self.http)

    def named_models(self) -> dict[str | None, NamedModel]:
        """Every model with its merged `load` keywords, the default first.

        If the default is not listed under `models`, its key is None.
        """
        named = {
            name: NamedModel(each) if isinstance(each, str) else each for name, each in self.models.items()
        }
        models: dict[str | None, NamedModel] = (
            {self.model: named.pop(self.model)} if self.model in named else {None: NamedModel(self.model)}
        )
        return {
            name: NamedModel(each.model, overlaid(self.load, each.load))
            for name, each in (*models.items(), *named.items())
        }

    def default_model(self) -> NamedModel:
        return next(iter(self.named_models().values()))

    def plain_text_options(self) -> dict[str, dict[str, Any]]:
        """The options of plain-text requests, keyed by the config section that sets them."""
        if self.mqtt.url is None:
            return {}
        own = {f"mqtt.clients.{name}": self.mqtt.plain_text_for(name) for name in self.mqtt.clients}
        return {
            where: each.options() for where, each in ({"mqtt.plain_text": self.mqtt.plain_text} | own).items()
        }
