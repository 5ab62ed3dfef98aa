"""Tells the user what would make a model fit, when it needs too much memory."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from edge.errors import SettingsError
from edge.formats.file_names import tag_of
from edge.formats.floats import FLOAT_TYPES
from edge.formats.gguf import FILE_TYPES
from edge.store.estimate import MemoryEstimate, estimate_memory, estimate_native
from edge.store.hub_names import Choice, other_quants
from edge.store.locate import ModelFiles

_SMALLER = ("Q8_0", "Q5_0", "Q4_0")
_GROWTH = 1.04  # no packed layout is larger than its GGUF type by more than this factor


def advice(files: ModelFiles, estimate: MemoryEstimate, context: int, kv: str, limit: int) -> str:
    """Offers the mildest change of context, cache format and quantisation that is enough on its own.

    If none is, it offers the smallest quantisation together with a shorter context.
    """
    ways = []
    if shorter := estimate.longest_context(limit):
        ways.append(f"with context {shorter}")
    if kv != "q8" and estimate_memory(files, "q8", estimate.engine).total(context) <= limit:
        ways.append("with kv q8")
    smaller = sorted(_other_quants(files, estimate, kv), key=lambda item: -item[1].weights)
    ways += [f"as {name}" for name, other in smaller if other.total(context) <= limit][:1]
    if not ways and smaller and (shorter := smaller[-1][1].longest_context(limit)):
        ways.append(f"as {smaller[-1][0]} with context {shorter}")
    return f"It would fit {', or '.join(ways)}" if ways else "Use a smaller model or quantisation"


def _other_quants(
    files: ModelFiles, estimate: MemoryEstimate, kv: str
) -> Iterator[tuple[str, MemoryEstimate]]:
    """The same model in other quantisations, each with the name that loads it."""
    hub, native = files.hub, estimate.engine == "native"
    if hub and hub.choice.file is not None:
        for file in other_quants(hub.choice.file, hub.listing.sizes):
            other = replace(hub, choice=Choice(file, None))
            if other.size and (not native or tag_of(file) in (*FILE_TYPES.values(), *FLOAT_TYPES)):
                yield other.name, replace(estimate, weights=int(other.size * _GROWTH))
    for quant in _SMALLER if native else ():
        made = hub and replace(hub, choice=Choice(hub.choice.file, quant))
        with suppress(SettingsError):  # the file is already quantised
            yield made.name if made else f"{files.source.path}:{quant}", estimate_native(files, quant, kv)
