"""What a board advertises on its retained status topic, for clients and for the other boards."""

from typing import Any

import msgspec
from msgspec import Struct

from edge.protocol.mqtt.rules import RuleKey
from edge.protocol.status import WriteBudget, model_key

VERSION = 1  # of the status and of messages between boards; an older daemon's status has none


class ModelOffer(Struct, frozen=True):
    name: str
    loaded: bool = False
    fingerprint: str | None = None
    sees: bool | None = None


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
    rules: list[RuleKey] = []
    leads: list[RuleKey] = []  # those of its rules that it runs for the fleet
    prefill_speed: float | None = None
    decode_speed: float | None = None
    temperature: float | None = None
    step_down: int = 0
    write_budget: WriteBudget | None = None
    release: str | None = None
    follows_changes: bool = False  # it reads the topic of changes to a board's list of conversations
    started: float = 0.0  # Unix time of the daemon's start, by which a restart is noticed
    connection: int = 0  # goes up with each connection to the broker
    serial: int = 0  # goes up with each status that is published

    @classmethod
    def read(cls, node: str, payload: bytes) -> "BoardStatus":
        """Parse a status. One that was cleared, or that Edge didn't write, counts as offline."""
        try:
            return msgspec.structs.replace(msgspec.json.decode(payload, type=cls), node=node)
        except (msgspec.DecodeError, ValueError, RecursionError):
            return cls(state="offline", node=node)

    @property
    def online(self) -> bool:
        return self.state != "offline"

    def sees(self, model: str | None) -> bool:
        """Whether the model that would answer takes images. One that was never loaded may."""
        offer = self._named(model) or next(iter(self.models), None)
        return offer is None or bool(offer.sees) or offer.fingerprint is None

    def offers(self, model: str | None, fingerprint: str | None = None) -> bool:
        """Whether the board has the model.

        One that was never loaded has no fingerprint yet, so it matches.
        """
        offer = self._named(model)
        if fingerprint is None:
            return offer is not None
        return offer.fingerprint in (fingerprint, None) if offer else self.fingerprint == fingerprint

    def _named(self, model: str | None) -> ModelOffer | None:
        alike = [each for each in self.models if model and model_key(each.name) == model_key(model)]
        return min(alike, key=lambda each: each.name != model, default=None)
