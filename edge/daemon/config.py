"""The daemon's YAML config. examples/edge.yaml explains every key."""

import socket
from pathlib import Path
from typing import Annotated, Any

import msgspec
import yaml
from msgspec import Meta, Struct, field

from edge import settings
from edge.daemon.broker import Broker
from edge.daemon.listeners import loopback_address
from edge.daemon.topics import DEFAULT_PREFIX, Topics, check_name
from edge.engines.protocol import MAX_SEQUENCES
from edge.errors import SettingsError
from edge.prepare import DEFAULT_MODEL

VERSION = 1

_FORMS = ("schema", "regex", "choices")

_Positive = Annotated[int, Meta(ge=1)]
_Text = Annotated[str, Meta(min_length=1)]


class _Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Limits(_Section, frozen=True):
    parallel: Annotated[int, Meta(ge=1, le=MAX_SEQUENCES)] | None = None
    queue: Annotated[int, Meta(ge=0)] = 32
    request_bytes: _Positive = 1 << 20


class PlainText(_Section, frozen=True):
    """What a plain-text request can't say for itself."""

    system: str | None = None
    max_tokens: _Positive | None = None
    max_bytes: Annotated[int, Meta(ge=16)] | None = None  # room for `error: ` and a word
    reasoning: bool | None = None
    conversation: str | None = None
    schema: dict[str, Any] | None = None
    regex: str | None = None
    choices: list[str] | None = None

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


class Mqtt(_Section, frozen=True):
    url: str | None = None
    prefix: str = DEFAULT_PREFIX
    node: str = field(default_factory=socket.gethostname)
    plain_text: PlainText = PlainText()
    clients: dict[str, PlainText] = {}

    def __post_init__(self) -> None:
        if self.url is not None:
            Broker.parse(self.url)
        Topics(self.prefix)
        check_name("the node's name", self.node)
        for client in self.clients:
            check_name("a name under mqtt.clients", client)

    def plain_text_for(self, client: str) -> PlainText:
        own = msgspec.structs.asdict(self.clients.get(client, self.plain_text))
        given = {key: value for key, value in own.items() if value is not None}
        if given.keys() & _FORMS:  # a client's form takes the place of the common one, of whatever kind
            given = dict.fromkeys(_FORMS) | given
        return msgspec.structs.replace(self.plain_text, **given)


class Config(_Section, frozen=True):
    version: _Positive = VERSION
    model: _Text = DEFAULT_MODEL
    load: dict[str, Any] = {}
    reasoning: bool | None = None  # for requests that don't say
    socket: _Text | None = None
    http: str | None = None
    limits: Limits = Limits()
    mqtt: Mqtt = field(default_factory=Mqtt)

    def __post_init__(self) -> None:
        settings.check(self.load)
        if self.http is not None:
            loopback_address(self.http)


_KEYS = {key for section in (Config, Limits, Mqtt, PlainText) for key in section.__struct_fields__}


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
        with path.open("rb") as file:
            document = yaml.load(file, _Loader)
        # Before anything else, since a newer file may well have keys that are unknown here.
        version = document.get("version") if isinstance(document, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise SettingsError(
                f"it has version {version}, but this release reads up to {VERSION}; upgrade Edge"
            )
        return msgspec.convert({} if document is None else document, Config)
    except OSError as error:
        raise SettingsError(f"config {path}: {error.strerror}") from None
    except (yaml.YAMLError, msgspec.ValidationError, ValueError, SettingsError) as error:
        raise SettingsError(f"config {path}: {' '.join(str(error).split())}") from None


def override(config: Config, top: dict[str, Any], mqtt: dict[str, Any], load: dict[str, Any]) -> Config:
    """Put flags in the place of the config's values. None stands for a flag that was not given."""
    document = msgspec.to_builtins(config)
    for section, flags in ((document, top), (document["mqtt"], mqtt), (document["load"], load)):
        section.update((key, value) for key, value in flags.items() if value is not None)
    # A phase's own value would otherwise win over the flag.
    for phase in settings.PHASES:
        for key in load:
            (document["load"].get(phase) or {}).pop(key, None)
    try:
        return msgspec.convert(document, Config)
    except msgspec.ValidationError as error:
        raise SettingsError(f"a flag is wrong: {error}") from None
