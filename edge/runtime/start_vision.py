"""Starts a model's vision tower, if it has one."""

import logging
from typing import TYPE_CHECKING

from edge.engines.native import NativeEngine
from edge.errors import EdgeError, ModelError
from edge.formats.packed import Packed
from edge.store.locate import ModelFiles
from edge.store.towers import pack_tower
from edge.text.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    from edge.generation.vision import Vision

log = logging.getLogger(__name__)


def start_vision(
    files: ModelFiles,
    engine: NativeEngine,
    tokenizer: Tokenizer,
    mmproj: str | None,
    may_download: bool,
    remembers: bool,
) -> "Vision | str":
    """Or else why the model can't see. Only a tower that the user named can stop a load."""
    try:
        packed = pack_tower(files, engine.packed, mmproj, may_download)
        if not isinstance(packed, Packed):
            return packed
        from edge.engines.tower import Tower
        from edge.generation.vision import Vision  # only a model that sees pays for importing Pillow

        return Vision(
            Tower(packed, engine.kv, engine.isa, engine.packed.config["layers"]), engine, tokenizer, remembers
        )
    except EdgeError as error:
        if mmproj is not None:
            raise ModelError(f"mmproj: {error}") from error
        log.warning("%s runs without its vision tower: %s", engine.packed.name, error)
        return str(error)
