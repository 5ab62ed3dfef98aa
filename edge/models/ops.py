"""The core's operations, as Python records them."""

from enum import IntEnum
from typing import NamedTuple


class Buffer(IntEnum):
    WEIGHTS = 0
    CONSTANTS = 1
    ACTIVATIONS = 2
    LOGITS = 3
    CACHE = 4
    PAGE_TABLE = 5
    STATE = 6


class Ref(NamedTuple):
    """As edge_ref."""

    buffer: int = Buffer.WEIGHTS
    stride: int = 0
    offset: int = 0


class Op(NamedTuple):
    """As edge_op."""

    code: int
    layer: int
    format: int = 0
    width: int = 0
    number: int = 0  # edge_op.count
    kv_heads: int = 0
    window: int = 0
    value: float = 0.0
    refs: tuple[Ref, ...] = ()  # out, then a to f, then state; those at the end may be left out

    def fields(self) -> tuple[object, ...]:
        return (*self[:-1], *self.refs)
