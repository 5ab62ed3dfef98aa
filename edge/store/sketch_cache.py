"""Keeps the sketch of a model's output head beside its packed file. A damaged one can cost only speed."""

import logging
from contextlib import suppress
from pathlib import Path

from edge.engines.block_pool import Bytes
from edge.engines.memory import HostMemory
from edge.engines.native import NativeEngine
from edge.engines.sketch import Sketch, make_sketch, sketch_bytes
from edge.errors import EdgeError
from edge.formats.sketch_file import HEADER_BYTES, checksum_of, start_of
from edge.store.packed_cache import sketch_path
from edge.util.lock import writing_in
from edge.util.paths import replacing

log = logging.getLogger(__name__)


def sketch_for(engine: NativeEngine) -> Sketch | None:
    """None if the model's head is too small to need one. It is made on the first use."""
    if not (size := sketch_bytes(engine.graph)):
        return None
    path = sketch_path(engine.packed.path)
    start = start_of(engine.packed.weights_hash)
    if (data := _mapped(path, start, size)) is None:
        made = make_sketch(engine)
        try:
            with writing_in(path.parent), replacing(path) as file:
                file.write(start + checksum_of(start, made.data))
                file.write(made.data)
        except EdgeError as error:
            log.warning("the sketch of the output head is made again at each start: %s", error)
        if (data := _mapped(path, start, size)) is None:
            data = made
    return Sketch(engine, data)


def _mapped(path: Path, start: bytes, size: int) -> Bytes | None:
    with suppress(EdgeError, ValueError):  # it is missing, or empty
        data = HostMemory().weights(path, ())
        if data.size == HEADER_BYTES + size and data[: len(start)].tobytes() == start:
            return data[HEADER_BYTES:]
    return None
