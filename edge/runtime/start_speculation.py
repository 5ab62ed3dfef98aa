"""Gives a native engine its drafters, and the sketch of its output head."""

import math

from edge.config.resolver import Settings
from edge.engines.native import NativeEngine
from edge.engines.sketch import Sketch, sketch_bytes
from edge.formats.packed import Packed
from edge.generation.prefix_cache.disk_cache import DiskCache
from edge.generation.speculation.draft_model import DraftModel
from edge.generation.speculation.reply_memory import ReplyMemory
from edge.generation.speculation.speculator import Speculator
from edge.store.drafts import DRAFT_CONTEXT, DRAFT_KV
from edge.store.locate import about_draft
from edge.store.sketch_cache import sketch_for


def start_speculation(
    engine: NativeEngine, settings: Settings, draft: Packed | None, disk: DiskCache | None
) -> Speculator:
    """A model runs without sketches, so the memory estimate leaves them out. They take what is spare."""
    spare = math.inf if settings.spare_memory is None else settings.spare_memory - (settings.cache_mb << 20)

    def sketch_if_room(engine: NativeEngine) -> Sketch | None:
        nonlocal spare
        if (size := sketch_bytes(engine.graph)) > spare:
            return None
        spare -= size
        return sketch_for(engine)

    sketch, draft_model = sketch_if_room(engine), None
    if draft:
        with about_draft():
            context = min(DRAFT_CONTEXT, draft.config["context"])
            small = NativeEngine(draft, context=context, kv=DRAFT_KV, isa=engine.isa)
            draft_model = DraftModel(small, sketch_if_room(small))
    memory = ReplyMemory(engine.vocabulary, disk) if settings.cache_mb else None
    return Speculator(engine, sketch, memory, draft_model)
