"""Every key of the daemon's config, with its type and its default.

A new key is a field here, and a commented line in systemd/units/edge.yaml, the config that is installed.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, field

from edge.config.overrides import overlaid
from edge.config.schema import DEFAULT_MODEL, check
from edge.daemon.config_section import NOT_A_SWITCH, Load, Positive, Seconds, Section, Text
from edge.daemon.mqtt_config import Mqtt
from edge.errors import SettingsError
from edge.protocol.addresses import tcp_address
from edge.protocol.limits import MAX_SEQUENCES
from edge.protocol.status import model_key

VERSION = 1
MAX_MODEL_NAME = 256

_Share = Annotated[float, Meta(ge=0, le=1)]
_Penalty = Annotated[float, Meta(ge=-100, le=100)]


class Limits(Section, frozen=True):
    parallel: Annotated[int, Meta(ge=1, le=MAX_SEQUENCES)] | None = None
    queue: Annotated[int, Meta(ge=0)] = 32
    request_bytes: Positive = 1 << 20
    image_bytes: Annotated[int, Meta(ge=0)] = 1 << 24  # as sent, and on top of `request_bytes`
    json_depth: Annotated[int, Meta(ge=8, le=128)] = 64
    schema_bytes: Positive = 1 << 18
    rate: Annotated[float, Meta(gt=0)] = 200.0  # requests a second, from one client
    burst: Positive = 1000
    reply_buffer_bytes: Positive = 1 << 20
    connections: Positive = 256
    memory_mb: Positive | None = None  # for all loaded models
    conversation_messages: Positive | None = None  # past this many, a conversation's oldest turns are deleted
    hang_seconds: Annotated[Seconds, Meta(gt=0, le=86400)] = 180.0
    drain_seconds: Annotated[Seconds, Meta(ge=0, le=86400)] = 30.0


class Defaults(Section, frozen=True):
    """What a request gets for the options that it leaves out."""

    system: str | None = None  # for a chat that doesn't open with a system message
    max_tokens: Positive | None = None
    temperature: Annotated[float, Meta(ge=0, le=100)] | None = None
    top_k: Annotated[int, Meta(ge=0)] | None = None
    top_p: _Share | None = None
    min_p: _Share | None = None
    repeat_penalty: Annotated[float, Meta(ge=0.01, le=100)] | None = None
    presence_penalty: _Penalty | None = None
    frequency_penalty: _Penalty | None = None
    seed: int | None = None
    stop: Text | Annotated[list[Text], Meta(max_length=256)] | None = None
    reasoning: bool | None = None
    focus: bool | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in msgspec.structs.asdict(self).items() if value is not None}


class NamedModel(Section, frozen=True):
    model: Text
    load: Load = field(default_factory=dict)
    defaults: Defaults = Defaults()


class Config(Section, frozen=True):
    version: Positive = VERSION
    model: Text = ""  # if left out, the first of `models`, or else Edge's default
    load: Load = field(default_factory=dict)
    models: dict[str, Text | NamedModel] = field(default_factory=dict)
    serve_pulled: bool = False  # also serve every model that has been pulled, under its own name
    strict_models: bool = False  # an unknown name is an error, and doesn't mean the default
    defaults: Defaults = Defaults()  # for every model
    reasoning: bool | None = None  # the default for requests that don't set it
    focus: bool = False  # likewise
    step_down: bool = True
    verify_hours: Annotated[float, Meta(ge=0)] = 24.0  # between checks of the cache while idle; 0 is never
    log_requests: bool = False
    socket: Annotated[Text, NOT_A_SWITCH] | None = None
    http: str | None = None
    http_key_file: Text | None = None
    http_cert_file: Text | None = None  # turns on TLS
    http_cert_key_file: Text | None = None
    http_manage_models: bool = False  # whether a client on TCP may pull and delete models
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
        self.mqtt.check_models(self.models)
        if self.http is not None:
            tcp_address(self.http)
        if self.http_cert_key_file and not self.http_cert_file:
            raise SettingsError("http_cert_key_file needs http_cert_file, the certificate that it belongs to")

    def named_models(self) -> dict[str | None, NamedModel]:
        """Every model with its merged `load` keywords, the default first.

        If the default is not listed under `models`, its key is None.
        """
        named = {
            name: NamedModel(each) if isinstance(each, str) else each for name, each in self.models.items()
        }
        alike = (name for name in named if model_key(name) == model_key(self.model))
        first = self.model if self.model in named else next(alike, None)
        models = {first: NamedModel(self.model) if first is None else named.pop(first)}
        return {
            name: msgspec.structs.replace(each, load=overlaid(self.load, each.load))
            for name, each in (*models.items(), *named.items())
        }

    def default_model(self) -> NamedModel:
        return next(iter(self.named_models().values()))

    def defaults_for(self, name: str | None) -> dict[str, Any]:
        """The options of a request that sets none. `name` may be a key of `models`."""
        entry = self.models.get(name or "")
        own = entry.defaults.given() if isinstance(entry, NamedModel) else {}
        return (
            {"max_tokens": None, "reasoning": self.reasoning, "focus": self.focus}
            | self.defaults.given()
            | own
        )
