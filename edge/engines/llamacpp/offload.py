"""Decides which layers llama.cpp puts on a GPU."""

import logging
from collections.abc import Collection

from edge.config.phase import Offload

log = logging.getLogger(__name__)


def choose_offload(
    gpu: str | None, layers: int | None, model_layers: int, usable: Collection[str]
) -> Offload:
    """`gpu` alone means every layer, and `layers` alone the first of the `usable` back ends."""
    if gpu == "off" or layers == 0 or (gpu is None and layers is None):
        return Offload()
    chosen = gpu or next(iter(usable), "")
    if chosen not in usable:
        log.warning(
            "this build of llama.cpp finds no %s, so the model runs on the CPU", f"{chosen} GPU".strip()
        )
        return Offload()
    most = model_layers + 1  # llama.cpp counts the output as a layer
    return Offload(chosen, min(layers or most, most))
