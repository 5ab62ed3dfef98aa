"""What a board advertises on its retained status topic, for clients and for the other boards."""

from typing import Any

import msgspec
from msgspec import Struct

VERSION = 1  # of the status, and of what boards pass to each other; a status from before these has none


class ModelOffer(Struct, frozen=True):
    name: str
    loaded: bool = False
    fingerprint: str | None = None


class BoardStatus(Struct, frozen=True, kw_only=True):
    """A daemon's retained status. The keys from `engine` to `settings` are those of its default model."""

    version: int = 0
    state: str
    node: str = ""
    room: bool = False
    running: int = 0
    waiting: int = 0
    engine: str | None = None
    model: str | None = None
    fingerprint: str | None = None
    context: int | None = None
    settings: dict[str, Any] | None = None
    models: list[ModelOffer] = []
    prefill_speed: float | None = None
    decode_speed: float | None = None
    temperature: float | None = None
    step_down: int = 0
    release: str | None = None
    started: float = 0.0  # Unix time; it tells one run of a daemon from the next
    connection: int = 0  # counts a run's connections
    serial: int = 0  # counts its statuses

    @classmethod
    def read(cls, node: str, payload: bytes) -> "BoardStatus":
        """A status that was cleared, or isn't ours, counts as offline."""
        try:
            return msgspec.structs.replace(msgspec.json.decode(payload, type=cls), node=node)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return cls(state="offline", node=node)

    @property
    def online(self) -> bool:
        return self.state != "offline"

    def offers(self, model: str | None, fingerprint: str | None = None) -> bool:
        """A model that has never been loaded has no fingerprint yet, and may turn out to have this one."""
        offer = next((each for each in self.models if each.name == model), None)
        if fingerprint is None:
            return offer is not None
        return offer.fingerprint in (fingerprint, None) if offer else self.fingerprint == fingerprint
