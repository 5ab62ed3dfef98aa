"""Keeps a native engine's GPU layers as the settings ask, as far as the GPU can be trusted."""

from dataclasses import replace
from typing import Any

from edge.config.resolver import Settings
from edge.engines.native import NativeEngine
from edge.errors import SettingsError


class Offloading:
    def __init__(self, engine: NativeEngine) -> None:
        self._engine = engine
        self._request: list[tuple[object, ...]] = []
        self._changes: dict[str, Any] = {}

    @property
    def close(self) -> bool:
        """Whether a GPU that is only close to the CPU takes part."""
        return self._engine.fingerprint != self._engine.exact_fingerprint

    def differs(self, settings: Settings) -> bool:
        return _request(settings) != self._request

    def ask(self, settings: Settings, allow_close: bool = False) -> None:
        """A request is tried once. So a GPU that was refused or lost stays out until the request changes."""
        if not self.differs(settings):
            return
        if self.close:
            raise SettingsError("with a GPU that is only close, its settings can be set only at load")
        if request := _request(settings):
            from edge.engines.offload import offload  # a model on the CPU starts without it

            self._changes = offload(self._engine, (settings.prefill, settings.decode), allow_close)
        else:
            self._engine.place(None)
        self._request = request

    def applied(self, settings: Settings) -> Settings:
        """What is really in use."""
        if not self._engine.placement:
            return replace(settings, prefill=settings.on_cpu["prefill"], decode=settings.on_cpu["decode"])
        changes = self._changes
        return replace(
            settings, prefill=replace(settings.prefill, **changes), decode=replace(settings.decode, **changes)
        )


def _request(settings: Settings) -> list[tuple[object, ...]]:
    if settings.decode.gpu == "off":
        return []
    phases = (settings.prefill, settings.decode)
    return [(phase.gpu, phase.gpu_layers, phase.gpu_tile, phase.gpu_group) for phase in phases]
