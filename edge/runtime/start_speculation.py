"""Gives a native engine its drafters, and the sketch of its output head."""

import math

from edge.config.resolver import Settings
from edge.engines.draft_heads import Assistant, PredictionLayer
from edge.engines.native import NativeEngine
from edge.engines.sketch import Sketch, sketch_bytes
from edge.formats.packed import Packed
from edge.generation.prefix_cache.disk_cache import DiskCache
from edge.generation.speculation.draft_head import HeadNetwork
from edge.generation.speculation.draft_model import DraftModel
from edge.generation.speculation.draft_network import DraftNetwork
from edge.generation.speculation.reply_memory import ReplyMemory
from edge.generation.speculation.speculator import Speculator
from edge.models import draft_head_weights, gemma4_assistant
from edge.store.drafts import DRAFT_CONTEXT, DRAFT_KV
from edge.store.locate import about_draft
from edge.store.packed_cache import replies_path
from edge.store.sketch_cache import sketch_for


class _Spare:
    """A model runs without sketches or its own draft head, so these get only what its estimate leaves."""

    def __init__(self, settings: Settings) -> None:
        spare = settings.spare_memory
        self._room = math.inf if spare is None else spare - (settings.cache_mb << 20)
        self.taken = 0

    def take(self, size: int) -> bool:
        fits = 0 < size <= self._room - self.taken
        self.taken += size * fits
        return fits

    def sketch_for(self, engine: NativeEngine) -> Sketch | None:
        return sketch_for(engine) if self.take(sketch_bytes(engine.graph)) else None


def start_speculation(
    engine: NativeEngine, settings: Settings, draft: Packed | None, own_head: bool, disk: DiskCache | None
) -> tuple[Speculator, int]:
    """Also returns the bytes of spare memory that it takes. `own_head` allows the model's own draft head."""
    spare, network = _Spare(settings), None
    sketch = spare.sketch_for(engine)
    if draft:
        with about_draft():
            network = _network(engine, draft, spare)
    elif own_head and spare.take(sum(weight.size for weight in draft_head_weights(engine.packed).values())):
        network = HeadNetwork(PredictionLayer(engine, DRAFT_CONTEXT), sketch and sketch.with_own_mean())
    memory = ReplyMemory(disk, replies_path(engine.packed.path)) if settings.cache_mb else None
    return Speculator(engine, sketch, memory, network, settings.row_costs), spare.taken


def _network(main: NativeEngine, draft: Packed, spare: _Spare) -> DraftNetwork:
    if draft.architecture == gemma4_assistant.NAME:
        assistant = Assistant(main, draft)
        return HeadNetwork(assistant, spare.sketch_for(assistant.engine))
    engine = NativeEngine(
        draft, context=min(DRAFT_CONTEXT, draft.config["context"]), kv=DRAFT_KV, isa=main.isa
    )
    return DraftModel(main, engine, spare.sketch_for(engine))
