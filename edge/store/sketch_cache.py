"""Keeps the sketch of a model's output head beside its packed file. A damaged one can cost only speed."""

import logging
import struct
from contextlib import suppress
from pathlib import Path

from edge.engines.block_pool import Bytes
from edge.engines.memory import HostMemory
from edge.engines.native import NativeEngine
from edge.engines.sketch import Sketch, make_sketch, sketch_bytes
from edge.errors import EdgeError
from edge.store.packed_cache import sketch_path
from edge.util.lock import writing_in
from edge.util.paths import replacing

log = logging.getLogger(__name__)

_VERSION = 1
_HEADER = struct.Struct("<8sI32s20x")  # a name, the version and the packed weights' hash, in a cache line


def sketch_for(engine: NativeEngine) -> Sketch | None:
    """None if the model's head is too small to need one. It is made on the first use."""
    if not (size := sketch_bytes(engine.graph)):
        return None
    path = sketch_path(engine.packed.path)
    header = _HEADER.pack(b"EDGESKCH", _VERSION, bytes.fromhex(engine.packed.weights_hash))
    if (data := _mapped(path, header, size)) is None:
        made = make_sketch(engine)
        try:
            with writing_in(path.parent), replacing(path) as file:
                file.write(header)
                file.write(made.data)
        except EdgeError as error:
            log.warning("the sketch of the output head is made again at each start: %s", error)
        if (data := _mapped(path, header, size)) is None:
            data = made
    return Sketch(engine, data)


def _mapped(path: Path, header: bytes, size: int) -> Bytes | None:
    with suppress(EdgeError, ValueError):  # it is missing, or empty
        data = HostMemory().weights(path, ())
        if data.size == len(header) + size and data[: len(header)].tobytes() == header:
            return data[len(header) :]
    return None
