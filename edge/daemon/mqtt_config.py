"""The keys under `mqtt` in the daemon's config."""

import socket
from collections.abc import Collection
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from edge.daemon.config_section import NOT_A_SWITCH, JsonSchema, Positive, Section, Text
from edge.errors import SettingsError
from edge.protocol.mqtt import filters
from edge.protocol.mqtt.broker import FILES, Broker, Version
from edge.protocol.mqtt.packets import MIN_PACKET
from edge.protocol.mqtt.rules import RuleKey, looping
from edge.protocol.mqtt.topics import DEFAULT_PREFIX, Topics, check_name, check_prefix
from edge.protocol.status import model_key

_FORMS = ("schema", "regex", "choices")


class Answering(Section, frozen=True):
    """How to answer a payload that, unlike a JSON request, can't carry settings of its own."""

    system: str | None = None
    max_tokens: Positive | None = None
    max_bytes: Annotated[int, Meta(ge=16)] | None = None  # 16 leaves room for `error: ` and a word
    reasoning: bool | None = None
    schema: JsonSchema | None = None
    regex: str | None = None
    choices: list[str] | None = None
    model: Text | None = None
    max_packet: Annotated[int, Meta(ge=MIN_PACKET)] | None = None  # bytes, with the topic and the header
    detail: Literal["auto", "low", "high"] | None = None  # of an image

    def __post_init__(self) -> None:
        if sum(bool(getattr(self, name)) for name in _FORMS) > 1:
            raise SettingsError(f"a reply can have only one of {', '.join(_FORMS)}")

    @property
    def has_form(self) -> bool:
        return any(getattr(self, name) for name in _FORMS)

    def options(self) -> dict[str, Any]:
        """Keywords for `model.stream`."""
        given = {name: getattr(self, name) or None for name in _FORMS}
        given["reasoning"] = self.reasoning
        return {"temperature": 0.0, "max_tokens": self.max_tokens} | {
            name: value for name, value in given.items() if value is not None
        }


class PlainText(Answering, frozen=True):
    conversation: Annotated[str, NOT_A_SWITCH] | None = None
    prompt: str | None = None  # what is asked about a bare image
    payload: Literal["auto", "text"] | None = None  # with `text`, no payload is a JSON request

    def options(self) -> dict[str, Any]:
        return super().options() | ({"conversation": self.conversation} if self.conversation else {})


class Rule(Answering, frozen=True, kw_only=True):
    """Answers the messages of devices that publish on topics of their own."""

    topic: str  # a filter
    prompt: Text  # a template
    reply_topic: str  # its wildcards stand for what those of `topic` matched
    interval: Annotated[float, Meta(ge=0, le=86400)] = 0.0  # the fewest seconds between a topic's answers

    def key(self, name: str) -> RuleKey:
        return RuleKey(name, self.topic, self.reply_topic)

    def check(self, topics: Topics) -> None:
        from edge.daemon.rule_prompt import RulePrompt  # Jinja is slow to import

        for key, pattern in (("topic", self.topic), ("reply_topic", self.reply_topic)):
            if not filters.is_filter(pattern):
                raise SettingsError(
                    f"its {key} must be like tele/+/SENSOR: printable, with no $ in front, "
                    f"and with + and a final # only as whole levels, not {pattern!r}"
                )
            if own := topics.reserved(pattern):
                raise SettingsError(f"its {key} {pattern} overlaps {own}, which is Edge's own")
        if "{{" in self.reply_topic:
            raise SettingsError("its reply_topic can't be a template; a + there repeats the level in `topic`")
        wanted = filters.wildcards(self.reply_topic)
        if wanted != filters.wildcards(self.topic)[: len(wanted)]:
            raise SettingsError("the wildcards of its reply_topic must be those of its topic, in their order")
        RulePrompt(self.prompt)


class Mqtt(Section, frozen=True):
    url: str | None = None
    prefix: str = DEFAULT_PREFIX
    node: str = field(default_factory=socket.gethostname)
    plain_text: PlainText = PlainText()
    clients: dict[str, PlainText] = field(default_factory=dict)
    protocol: Literal["auto", "3.1.1", "5", "5.0"] | float = "auto"
    password_file: Text | None = None
    ca_file: Text | None = None
    cert_file: Text | None = None
    key_file: Text | None = None
    response_prefixes: list[str] = field(default_factory=list)
    discovery: bool = True
    discovery_prefix: str = "homeassistant"
    max_packet: Annotated[int, Meta(ge=1024)] | None = None  # the broker's limit, where it announces none
    rules: dict[str, Rule] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.url is not None:
            self.broker()
        if not isinstance(self.protocol, str) and self.protocol != 5:
            raise SettingsError(f"mqtt.protocol must be auto, 3.1.1 or 5, not {self.protocol:g}")
        self._check_rules(Topics(self.prefix))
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
        for where, each in self._sections().items():
            if each.model is not None and model_key(each.model) not in map(model_key, names):
                raise SettingsError(f"{where}.model is {each.model!r}, which is not a name under `models`")

    def plain_text_options(self) -> dict[str, dict[str, Any]]:
        """The options of plain-text requests and of rules, keyed by the config section that sets them."""
        return {} if self.url is None else {where: each.options() for where, each in self._sections().items()}

    def _sections(self) -> dict[str, Answering]:
        return {
            "mqtt.plain_text": self.plain_text,
            **{f"mqtt.clients.{name}": self.plain_text_for(name) for name in self.clients},
            **{f"mqtt.rules.{name}": rule for name, rule in self.rules.items()},
        }

    def _check_rules(self, topics: Topics) -> None:
        for name, rule in self.rules.items():
            check_name("a name under mqtt.rules", name)
            try:
                rule.check(topics)
            except SettingsError as error:
                raise SettingsError(f"mqtt.rules.{name}: {error}") from None
        if loop := looping([rule.key(name) for name, rule in self.rules.items()]):
            steps = "; ".join(
                f"{key.name} reads {key.topic} and answers on {key.reply_topic}" for key in loop
            )
            what = "a rule would trigger itself" if len(loop) == 1 else "rules would trigger each other"
            raise SettingsError(f"under mqtt.rules, {what}: {steps}")
