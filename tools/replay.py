"""Runs a loaded model's program on another build of the core, such as the aarch64 one under qemu."""

import struct
import subprocess
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edge._core import ffi
from edge.api import Model
from edge.engines.native import NativeEngine
from edge.engines.program import Row
from edge.formats.packed import Packed
from edge.models.ops import Buffer


def recording(engine: NativeEngine, steps: Sequence[Sequence[Row]]) -> bytes:
    """In the form that native/check/replay.c reads. Every sequence gets pages of its own."""
    program = engine.program
    contents = {
        Buffer.CONSTANTS: program.buffers[Buffer.CONSTANTS].tobytes(),
        Buffer.PAGE_TABLE: np.arange(program.buffers[Buffer.PAGE_TABLE].size // 4, dtype="<u4").tobytes(),
    }
    parts = [
        struct.pack("<QQ", len(program.ops), len(Buffer)),
        ffi.buffer(program.limits),
        ffi.buffer(program.ops),
    ]
    for buffer in list(Buffer)[1:]:
        content = contents.get(buffer, b"")
        parts += [struct.pack("<QQ", program.buffers[buffer].size, len(content)), content]
    for rows in steps:
        parts += [struct.pack("<I", len(rows)), np.array(rows, "<u4").tobytes()]
    return b"".join(parts)


def replay(
    command: Sequence[str], model: Model, isa: str, threads: int, steps: Sequence[Sequence[Row]]
) -> NDArray[np.float32]:
    """`command` starts edge-replay. Returns the logits of the rows that want them."""
    assert isinstance(model.engine, NativeEngine) and isinstance(model.packed, Packed)
    result = subprocess.run(
        [*command, isa, str(threads), model.packed.path],
        input=recording(model.engine, steps),
        stdout=subprocess.PIPE,
        check=True,
    )
    return np.frombuffer(result.stdout, np.float32).reshape(-1, model.engine.vocabulary)
