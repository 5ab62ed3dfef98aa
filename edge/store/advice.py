"""Tells the user what would make a model fit, when it needs too much memory."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from edge.engines.expert_cache import ExpertSizes
from edge.errors import SettingsError
from edge.formats.blocks import TYPES
from edge.formats.file_names import tag_of
from edge.formats.gguf import FILE_TYPES
from edge.store.estimate import MemoryEstimate, estimate_memory, estimate_native
from edge.store.hub_names import Choice, other_quants
from edge.store.locate import ModelFiles

_SMALLER = ("Q8_0", "Q5_0", "Q4_K_M", "Q4_0")  # from the most faithful to the least


def growth(tag: str) -> float:
    """The most by which packing multiplies the size of a GGUF file whose name has this quantisation."""
    return 1.061 if tag.startswith(("IQ2", "IQ3")) else 1.04  # set by IQ2_XXS and by Q3_K


def advice(
    files: ModelFiles,
    estimate: MemoryEstimate,
    context: int,
    kv: str,
    limit: int,
    experts_mb: int | None = None,
) -> str:
    """Offers the mildest change of context, cache format and quantisation that is enough on its own.

    If none is, it offers the smallest quantisation together with a shorter context. `estimate` has all
    the experts in memory, and `experts_mb` is what the user asked for.
    """

    def as_run(mapped: MemoryEstimate) -> MemoryEstimate:
        return mapped if experts_mb == 0 else mapped.streamed((experts_mb or 0) << 20)

    ways = []
    if experts_mb is not None and estimate.streamed().total(context) <= limit:
        ways.append("with experts_mb left out")
    if shorter := as_run(estimate).longest_context(limit):
        ways.append(f"with context {shorter}")
    if kv != "q8" and as_run(estimate_memory(files, "q8", estimate.engine)).total(context) <= limit:
        ways.append("with kv q8")
    others = [(name, as_run(other)) for name, other in _other_quants(files, estimate, kv)]
    smaller = sorted(others, key=lambda item: -item[1].weights)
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
            tag = tag_of(file) or ""
            if other.size and (not native or tag in (*FILE_TYPES.values(), *TYPES)):
                weights, (total, least, most, borrowed) = int(other.size * growth(tag)), estimate.experts
                total, least, most = (size * weights // estimate.size for size in (total, least, most))
                experts = ExpertSizes(total, least, most, borrowed)
                yield other.name, replace(estimate, weights=weights, experts=experts)
    smallest = math.inf
    for quant in _SMALLER if native and not files.packed else ():  # the estimate needs the source's headers
        made = hub and replace(hub, choice=Choice(hub.choice.file, quant))
        with suppress(SettingsError):  # the file is already quantised
            needs = estimate_native(files, quant, kv)
            if needs.weights < smallest:  # with a large vocabulary, Q4_0 is larger than Q4_K_M
                smallest = needs.weights
                yield made.name if made else f"{files.source.path}:{quant}", needs
