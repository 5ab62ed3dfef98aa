"""The core's operations, as Python records them. native/include/operations.h is their table."""

from enum import IntEnum
from typing import NamedTuple

from edge._core import ffi, lib
from edge.formats.blocks import Bytes
from edge.formats.packed import PackedWeight


class Buffer(IntEnum):
    WEIGHTS = 0
    CONSTANTS = 1
    ACTIVATIONS = 2
    LOGITS = 3
    CACHE = 4  # the KV cache of the layers that attend to every position
    PAGE_TABLE = 5  # [cache group, sequence, index]
    STATE = 6
    VECTORS = 7  # inputs that take the place of embeddings
    WINDOW_CACHE = 8  # the KV cache of the layers with a sliding window
    ADAPTER = 9  # a LoRA adapter's matrices


CACHES = (Buffer.CACHE, Buffer.WINDOW_CACHE)  # by cache group


class LowRank(NamedTuple):
    """What a LoRA adapter adds to a matrix: scale * B A. An embedding's A has a row for each token."""

    a: PackedWeight
    b: PackedWeight
    scale: float


class PackedAdapter(NamedTuple):
    updates: dict[str, LowRank]  # by the weight's name. "head" is the output matrix, even if it is tied
    data: Bytes  # the buffer that the matrices' offsets are in
    weights_hash: str


class Ref(NamedTuple):
    """Where an operand is. It has the fields of C's edge_ref."""

    buffer: int = Buffer.WEIGHTS
    stride: int = 0
    offset: int = 0


class Op(NamedTuple):
    """One operation of a program. It has the fields of C's edge_op."""

    code: int
    layer: int
    format: int = 0
    width: int = 0
    number: int = 0  # edge_op.count, by another name since tuples have a method `count`
    kv_heads: int = 0
    window: int = 0
    value: float = 0.0
    refs: tuple[Ref, ...] = ()  # out, then a to f, then state; those at the end may be left out

    def fields(self) -> tuple[object, ...]:
        return (*self[:-1], *self.refs)

    @property
    def name(self) -> str:
        name: str = ffi.string(lib.edge_operations[self.code].name).decode()
        return name

    @property
    def gpu_kernel(self) -> str | None:
        name: str = ffi.string(lib.edge_operations[self.code].gpu).decode()
        return None if name == "none" else name

    def activations(self, column: str) -> set[Ref]:
        """Those of its operands that a column of the table names: "reads", "writes" or "whole"."""
        bits = getattr(lib.edge_operations[self.code], column)
        return {ref for i, ref in enumerate(self.refs) if bits >> i & 1 and ref.buffer == Buffer.ACTIVATIONS}
