"""Every key of the daemon's config, with its type and its default.

A new key is a field here, and a commented line in systemd/units/edge.yaml, the config that is installed.
"""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, field

from edge.config.overrides import overlaid
from edge.config.schema import DEFAULT_MODEL, check
from edge.daemon.config_section import Positive, Section, Text
from edge.daemon.mqtt_config import Mqtt
from edge.errors import SettingsError
from edge.protocol.addresses import tcp_address
from edge.protocol.limits import MAX_SEQUENCES

VERSION = 1
MAX_MODEL_NAME = 256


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
    hang_seconds: Annotated[float, Meta(gt=0, le=86400)] = 180.0
    drain_seconds: Annotated[float, Meta(ge=0, le=86400)] = 30.0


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
        self.mqtt.check_models(self.models)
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
