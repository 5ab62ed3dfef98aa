"""The MQTT topics, and the names that may go in them."""

from collections.abc import Sequence
from dataclasses import dataclass

from edge.errors import RequestError, SettingsError
from edge.protocol.mqtt.filters import MAX_TOPIC, is_filter, overlap

DEFAULT_PREFIX = "edge"
MAX_NAME = 256  # characters in a prefix, a node's or a client's name, or a request's id


def check_name(what: str, name: str) -> str:
    """A name must be one whole level of a topic, so that it can't match or reach another's."""
    if not _is_level(name):
        raise SettingsError(
            f"{what} must be 1 to {MAX_NAME} printable characters without / + #, not {name!r}"
        )
    return name


def check_prefix(what: str, prefix: str, example: str) -> None:
    if not _is_prefix(prefix, MAX_NAME):
        raise SettingsError(
            f"{what} must be like {example}: at most {MAX_NAME} printable characters, "
            f"with no + or #, no empty level and no $ in front, not {prefix!r}"
        )


def _is_prefix(prefix: str, longest: int) -> bool:
    return len(prefix) <= longest and is_filter(prefix) and all(map(_is_level, prefix.split("/")))


def _is_under(topic: str, prefix: str) -> bool:
    return f"{topic}/".startswith(f"{prefix}/")


def _is_level(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME and name.isprintable() and not set(name) & set("/+#")


@dataclass(frozen=True)
class Topics:
    """Pass `+` as a name to get a filter."""

    prefix: str = DEFAULT_PREFIX

    def __post_init__(self) -> None:
        check_prefix("the MQTT prefix", self.prefix, "edge or home/edge")

    def ask(self, client: str, node: str | None = None) -> str:
        return f"{self.prefix}/ask/{client}" if node is None else f"{self.prefix}/node/{node}/ask/{client}"

    def reply(self, client: str) -> str:
        return f"{self.prefix}/reply/{client}"

    def cancel(self, client: str) -> str:
        return f"{self.prefix}/cancel/{client}"

    def status(self, node: str) -> str:
        return f"{self.prefix}/node/{node}/status"

    def conversations(self, node: str) -> str:
        return f"{self.prefix}/node/{node}/conversations"

    def changes(self, node: str) -> str:
        return f"{self.prefix}/node/{node}/changes"

    def claims(self, node: str) -> str:
        return f"{self.prefix}/node/{node}/claims"

    def answered(self, node: str) -> str:
        return f"{self.prefix}/node/{node}/answered"

    def passed(self, client: str, node: str) -> str:
        return f"{self.prefix}/node/{node}/pass/{client}"

    def shared(self) -> str:
        """The shared subscription: the broker sends each message on it to just one board of the group."""
        return f"$share/edge/{self.ask('+')}"

    def subscriptions(self, node: str) -> list[str]:
        """A board's filters, except the shared one. Peers' state comes first, so it precedes any request."""
        others = [self.conversations("+"), self.changes("+"), self.status("+"), self.claims("+")]
        return [*others, self.cancel("+"), self.passed("+", node), self.ask("+", node)]

    def reserved(self, pattern: str) -> str | None:
        """The filter of the topics that boards act on, if `pattern` matches any of them."""
        own = (self.ask("#"), self.cancel("#"), f"{self.prefix}/node/#")
        return next((each for each in own if overlap(each, pattern)), None)

    def node_of(self, topic: str) -> str:
        """The node's name in one of the topics on which a board tells of itself."""
        return topic.split("/")[-2]

    def check_response(self, topic: str, client: str, prefixes: Sequence[str]) -> str:
        """Check an MQTT 5 response topic, or a sender could make the daemon publish anywhere."""
        allowed = [self.reply(client)]
        if not _is_under(topic, self.prefix):
            allowed += [prefix.replace("{client}", client) for prefix in prefixes]
        if not (_is_prefix(topic, MAX_TOPIC) and any(_is_under(topic, prefix) for prefix in allowed)):
            raise RequestError(
                f"the response topic must be a plain topic under {self.reply(client)}, "
                "or under one of mqtt.response_prefixes"
            )
        return topic
