"""Moves a native engine's layers to the GPU that the settings ask for, if that GPU passes its checks."""

from dataclasses import replace
from typing import Any

from edge.config.resolver import Settings
from edge.engines.native import NativeEngine
from edge.errors import SettingsError


class Offloading:
    def __init__(self, engine: NativeEngine, room: int | None) -> None:
        """`room` is the bytes that a GPU's copies may take, if memory has a limit."""
        self._engine, self._room = engine, room
        self._request: list[tuple[object, ...]] = []
        self._changes: dict[str, Any] = {}

    @property
    def inexact(self) -> bool:
        """Whether layers are on a GPU whose results are close to the CPU's but not equal (`gpu_close`)."""
        return self._engine.fingerprint != self._engine.exact_fingerprint

    def differs(self, settings: Settings) -> bool:
        return _request(settings) != self._request

    def request(self, settings: Settings, allow_close: bool = False) -> None:
        """Each request is tried once, so a GPU that was refused or lost is not used until it changes."""
        if not self.differs(settings):
            return
        if self.inexact:
            raise SettingsError("with a GPU that is only close, its settings can be set only at load")
        if request := _request(settings):
            from edge.engines.offload import offload  # slow to import, and needless on the CPU

            phases = (settings.prefill, settings.decode)
            self._changes = offload(self._engine, phases, allow_close, room=self._room)
        else:
            self._engine.place(None)
        self._request = request

    def applied(self, settings: Settings) -> Settings:
        """`settings`, corrected for where the layers really are."""
        if not (placement := self._engine.placement):
            return replace(settings, prefill=settings.on_cpu["prefill"], decode=settings.on_cpu["decode"])
        prefill, decode = (
            replace(replace(phase, gpu_layers=min(phase.gpu_layers, placement.layers)), **self._changes)
            for phase in (settings.prefill, settings.decode)
        )
        return replace(settings, prefill=prefill, decode=decode)


def _request(settings: Settings) -> list[tuple[object, ...]]:
    if settings.decode.gpu == "off":
        return []
    phases = (settings.prefill, settings.decode)
    return [(phase.gpu, phase.gpu_layers, phase.gpu_tile, phase.gpu_group) for phase in phases]
