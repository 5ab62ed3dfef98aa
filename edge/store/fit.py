"""Refuses a model that won't fit in this board's memory, and says what would."""

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from edge.board.detect import detect
from edge.board.memory import Memory, board_memory, show_size
from edge.config import profile_file
from edge.config.profile_lookup import read_measured, shipped_for
from edge.errors import EdgeError, ModelError, SettingsError, UnsupportedError
from edge.formats.checkpoint import Checkpoint
from edge.formats.file_names import tag_of
from edge.formats.floats import FLOAT_TYPES
from edge.formats.gguf import FILE_TYPES
from edge.formats.source import Source, source_at
from edge.store.estimate import PAGE, MemoryEstimate, measure, needs_of
from edge.store.hub import HubModel
from edge.store.hub_names import Choice, other_quants
from edge.store.locate import fetched, locate
from edge.store.prepare import cached

log = logging.getLogger(__name__)

_SMALLER = ("Q8_0", "Q5_0", "Q4_0")
_GROWTH = 1.04  # no packed layout is larger than its GGUF type by more than this


def check_fit(
    source: str | os.PathLike[str],
    *,
    quant: str | None = None,
    tokenizer: str | None = None,
    context: int | None = None,
    kv: str | None = None,
    engine: str | None = None,
    measured: bool = True,
) -> int | None:
    """Takes `edge.load`'s keywords, checked. A hub model is downloaded, unless its headers rule it out.

    Returns the bytes that are left over, if there is a limit. `measured` is the keyword `profile`.
    """
    memory = board_memory()
    if (limit := memory.limit) is None:
        return None
    found = locate(source, quant)
    # A download of less than half the memory fits at some context, so it is never wasted.
    if isinstance(found, HubModel) and (found.size or limit) > limit / 2:
        try:
            with sketched(found) as sketch:
                asked = fill_in(sketch, tokenizer, context, kv, measured)
                _check(sketch, measure(sketch.read(), sketch.quant, asked[1], engine), *asked, memory)
        except UnsupportedError:
            raise
        except (ModelError, OSError, ArithmeticError):
            log.debug("the headers don't tell; the whole files will", exc_info=True)

    found = fetched(found)
    context, kv = fill_in(found, tokenizer, context, kv, measured and engine != "llamacpp")
    needs = needs_of(found, kv, engine)
    _check(found, needs, context, kv, memory)
    if memory.available is not None and (total := needs.total(context)) > memory.available + needs.program:
        log.warning(
            "%s needs up to %s of memory, but other programs leave only %s, so it may run very slowly",
            *(found.name, show_size(total), show_size(memory.available)),
        )
    return limit - needs.total(context)


@contextmanager
def sketched(model: HubModel) -> Iterator[Source]:
    """A stand-in for a model that is not downloaded, with its true headers."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        try:
            yield source_at(model.sketch(folder / model.repo), model.choice.quant, model)
        except EdgeError as error:
            raise type(error)(str(error).replace(f"{folder}/", "")) from error


def fill_in(
    source: Source, tokenizer: str | None, context: int | None, kv: str | None, measured: bool = True
) -> tuple[int, str]:
    """The context and cache format that a load would use, but for the model's own limit."""
    if context is not None and kv is not None:
        return context, kv
    board = detect()
    general: dict[str, Any] = {}
    for shipped in reversed(shipped_for(board)):
        general |= shipped.general
    # A measured profile goes by the hash of the weights, so only a packed model can have one.
    if (
        measured
        and profile_file.measured_path(board, "").parent.is_dir()
        and (packed := cached(source, source.quant, tokenizer))
        and (path := profile_file.measured_path(board, packed.weights_hash)).exists()
    ):
        general |= read_measured(path, board).wanted.general
    return context or general["context"], kv or general["kv"]


def _check(source: Source, needs: MemoryEstimate, context: int, kv: str, memory: Memory) -> None:
    context = min(context, needs.trained)
    if memory.limit is None or needs.total(context) <= memory.limit:
        return
    ways = _ways(source, needs, context, kv, memory.limit)
    advice = f"It would fit {', or '.join(ways)}" if ways else "Use a smaller model or quantisation"
    about = "" if needs.engine == "native" else "about "
    raise SettingsError(
        f"{source.name} ({needs.quant}) needs {about}{show_size(needs.total(context))} of memory"
        f" at a context of {context}, but {memory.cause} allows {show_size(memory.limit)}. {advice}."
        " To load it anyway, set EDGE_MEMORY=unlimited."
    )


def _ways(source: Source, needs: MemoryEstimate, context: int, kv: str, limit: int) -> list[str]:
    """The least drastic change of each kind, or else the smallest weights with a shorter context."""
    checkpoint = source.read()
    ways = []
    if shorter := longest_context(needs, limit):
        ways.append(f"with context {shorter}")
    if kv != "q8" and measure(checkpoint, source.quant, "q8", needs.engine).total(context) <= limit:
        ways.append("with kv q8")
    smaller = sorted(_requantised(source, checkpoint, needs, kv), key=lambda item: -item[1].weights)
    for name, other in smaller:
        if other.total(context) <= limit:
            return [*ways, f"as {name}"]
    if not ways and smaller and (shorter := longest_context(smaller[-1][1], limit)):
        ways.append(f"as {smaller[-1][0]} with context {shorter}")
    return ways


def longest_context(needs: MemoryEstimate, limit: int) -> int:
    """0 if none fits."""
    room = limit - needs.total(0)
    if room < 0:
        return 0
    return min(room // needs.page * PAGE, needs.trained) if needs.page else needs.trained


def _requantised(
    source: Source, checkpoint: Checkpoint, needs: MemoryEstimate, kv: str
) -> Iterator[tuple[str, MemoryEstimate]]:
    """The same model in other quantisations, by the names that load them."""
    hub = source.hub
    if hub is not None and hub.choice.file is not None:
        for file in other_quants(hub.choice.file, hub.listing.sizes):
            other = replace(hub, choice=Choice(file, None))
            runs = needs.engine != "native" or tag_of(file) in (*FILE_TYPES.values(), *FLOAT_TYPES)
            if runs and other.size:
                yield other.name, msgspec.structs.replace(needs, weights=int(other.size * _GROWTH))
    if needs.engine == "native":
        for quant in _SMALLER:
            name = (
                replace(hub, choice=Choice(hub.choice.file, quant)).name if hub else f"{source.path}:{quant}"
            )
            with suppress(SettingsError):  # it is quantised already
                yield name, measure(checkpoint, quant, kv, "native")
