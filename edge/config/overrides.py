"""Lays one set of keywords over another, as flags go over the config file."""

from collections.abc import Mapping
from typing import Any

from edge.config.schema import PHASES


def overlaid(under: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """Merge two sets of `edge.load`'s keywords. `over` wins.

    A keyword that `over` gives for both phases, such as `threads`, also beats `decode.threads` in `under`.
    """
    general = _without_phases(over)
    merged = overridden(_without_phases(under), general)
    for name in PHASES:
        own = _without_phases(over.get(name) or {})
        phase = overridden(_without_phases(under.get(name) or {}), general | own)
        if phase := {key: value for key, value in phase.items() if key in own or key not in general}:
            merged[name] = phase
    return merged


def overridden(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """`under | over`, except that turning the GPU on in `over` also drops what kept it off in `under`.

    Either `gpu` or `gpu_layers` alone turns it on, and either `gpu: off` or `gpu_layers: 0` keeps it off.
    """
    under = dict(under)
    if _names_a_gpu(over) and under.get("gpu_layers") == 0:
        del under["gpu_layers"]
    if over.get("gpu_layers") and not _names_a_gpu(under):
        under.pop("gpu", None)
    return under | over


def _names_a_gpu(keywords: dict[str, Any]) -> bool:
    return str(keywords.get("gpu") or "off").lower() != "off"  # false means off too


def _without_phases(keywords: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keywords.items() if value is not None and key not in PHASES}
