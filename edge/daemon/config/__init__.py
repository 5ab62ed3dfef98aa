"""The daemon's YAML config. examples/edge.yaml explains every key."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml
from msgspec import Meta, field

from edge.config import keywords
from edge.config.keywords import DEFAULT_MODEL
from edge.daemon.config.mqtt import Mqtt
from edge.daemon.config.sections import Positive, Section, Text
from edge.daemon.http.listeners import tcp_address
from edge.errors import SettingsError
from edge.protocol.limits import MAX_SEQUENCES
from edge.util.yaml_text import load_yaml

VERSION = 1
MAX_MODEL_NAME = 256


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


class NamedModel(Section, frozen=True):
    model: Text
    load: dict[str, Any] = field(default_factory=dict)


class Config(Section, frozen=True):
    version: Positive = VERSION
    model: Text = ""  # then the first of `models`, or else Edge's default
    load: dict[str, Any] = field(default_factory=dict)
    models: dict[str, Text | NamedModel] = field(default_factory=dict)
    reasoning: bool | None = None  # for requests that don't say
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
        keywords.check(self.load)
        for name, each in self.models.items():
            if not (0 < len(name) <= MAX_MODEL_NAME and name.isprintable()):
                raise SettingsError(
                    f"a name under `models` must be 1 to {MAX_MODEL_NAME} printable characters"
                )
            try:
                keywords.check({} if isinstance(each, str) else each.load)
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
        """The default first, each with all its keywords. One that is not under `models` has no name."""
        named = {
            name: NamedModel(each) if isinstance(each, str) else each for name, each in self.models.items()
        }
        models: dict[str | None, NamedModel] = (
            {self.model: named.pop(self.model)} if self.model in named else {None: NamedModel(self.model)}
        )
        return {
            name: NamedModel(each.model, keywords.overlaid(self.load, each.load))
            for name, each in (*models.items(), *named.items())
        }

    def default_model(self) -> NamedModel:
        return next(iter(self.named_models().values()))

    def plain_text_options(self) -> dict[str, dict[str, Any]]:
        """What plain-text requests will be given, by its place in the config."""
        if self.mqtt.url is None:
            return {}
        own = {f"mqtt.clients.{name}": self.mqtt.plain_text_for(name) for name in self.mqtt.clients}
        return {
            where: each.options() for where, each in ({"mqtt.plain_text": self.mqtt.plain_text} | own).items()
        }


_NULL = "tag:yaml.org,2002:null"
_KEYS = {key for section in Section.__subclasses__() for key in section.__struct_fields__}


class _Loader(yaml.SafeLoader):
    """Keeps keys as they are written, so that a client may be called `007` or `on`, and refuses repeats."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise SettingsError(f"line {key.start_mark.line + 1} repeats the key `{key.value}`")
                seen.add(key.value)
                key.tag = self.DEFAULT_SCALAR_TAG
                if key.value in ("choices", "enum", "const"):
                    items = value.value if isinstance(value, yaml.SequenceNode) else [value]
                    self._keep_as_written(items, every=key.value == "choices")
        # A key with nothing under it, as when its lines are commented out, counts as left out.
        for key, value in node.value:
            if key.value in ("clients", "models") and isinstance(value, yaml.MappingNode):
                value.value = [entry for entry in value.value if entry[1].tag != _NULL]
        mapping = super().construct_mapping(node, deep)
        return {key: value for key, value in mapping.items() if value is not None or key not in _KEYS}

    def _keep_as_written(self, items: list[yaml.Node], every: bool) -> None:
        """YAML would read `on` and `no` as true and false."""
        for item in items:
            if (
                isinstance(item, yaml.ScalarNode)
                and item.value
                and (every or item.value.lower() in ("on", "off", "yes", "no"))
            ):
                item.tag = self.DEFAULT_SCALAR_TAG


def read(path: Path) -> Config:
    try:
        document = load_yaml(path.read_bytes(), _Loader)
        # Before anything else, since a newer file may well have keys that are unknown here.
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise SettingsError(
                f"it has version {version}, but this release reads up to {VERSION}; upgrade Edge"
            )
        return msgspec.convert({} if document is None else document, Config)
    except OSError as error:
        raise SettingsError(f"config {path}: {error.strerror}") from None
    except (msgspec.ValidationError, ValueError, SettingsError) as error:
        raise SettingsError(f"config {path}: {' '.join(str(error).split())}") from None


def override(config: Config, top: dict[str, Any], mqtt: dict[str, Any], load: dict[str, Any]) -> Config:
    """Put flags in the place of the config's values. None stands for a flag that was not given."""
    document = msgspec.to_builtins(config)
    for section, flags in ((document, top), (document["mqtt"], mqtt)):
        section.update((key, value) for key, value in flags.items() if value is not None)
    for section in (document, *(each for each in document["models"].values() if isinstance(each, dict))):
        section["load"] = keywords.overlaid(section["load"], load)
    try:
        return msgspec.convert(document, Config)
    except msgspec.ValidationError as error:
        raise SettingsError(f"a flag is wrong: {error}") from None
