"""The MQTT topics, and the names that may go in them."""

from dataclasses import dataclass

from edge.errors import SettingsError

DEFAULT_PREFIX = "edge"
MAX_NAME = 256  # characters in a prefix, a node's or a client's name, or a request's id


def check_name(what: str, name: str) -> str:
    """A name must be one whole level of a topic, so that it can't match or reach another's."""
    if not _is_level(name):
        raise SettingsError(
            f"{what} must be 1 to {MAX_NAME} printable characters without / + #, not {name!r}"
        )
    return name


def _is_level(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME and name.isprintable() and not set(name) & set("/+#")


@dataclass(frozen=True)
class Topics:
    """Pass `+` as a name to get a filter."""

    prefix: str = DEFAULT_PREFIX

    def __post_init__(self) -> None:
        prefix = self.prefix
        if len(prefix) > MAX_NAME or prefix.startswith("$") or not all(map(_is_level, prefix.split("/"))):
            raise SettingsError(
                f"the MQTT prefix must be like edge or home/edge: at most {MAX_NAME} printable characters, "
                f"with no + or #, no empty level and no $ in front, not {prefix!r}"
            )

    def ask(self, client: str, node: str | None = None) -> str:
        return f"{self.prefix}/ask/{client}" if node is None else f"{self.prefix}/node/{node}/ask/{client}"

    def reply(self, client: str) -> str:
        return f"{self.prefix}/reply/{client}"

    def cancel(self, client: str) -> str:
        return f"{self.prefix}/cancel/{client}"

    def status(self, node: str) -> str:
        return f"{self.prefix}/node/{node}/status"

    def subscriptions(self, node: str) -> list[str]:
        """A daemon's filters. The broker deals each message of a shared one to a single member."""
        return [f"$share/edge/{self.ask('+')}", self.ask("+", node), self.cancel("+")]
