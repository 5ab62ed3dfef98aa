"""Records an architecture's forward pass as the core's flat list of operations."""

import math
import struct
from collections.abc import Iterator, Mapping
from decimal import Context, Decimal
from enum import IntEnum
from typing import NamedTuple

from edge._core import lib
from edge.errors import ModelError
from edge.formats.packed import PackedWeight

_LINE = 64
_FLOAT_LAYOUTS = ("F32", "F16", "BF16")
_TURN = Decimal("6.283185307179586476925286766559")
_LOG2_E = 1.4426950408889634


class Buffer(IntEnum):
    WEIGHTS = 0
    CONSTANTS = 1
    ACTIVATIONS = 2
    LOGITS = 3
    CACHE = 4
    PAGE_TABLE = 5


class Ref(NamedTuple):
    """As edge_ref."""

    buffer: Buffer = Buffer.WEIGHTS
    stride: int = 0
    offset: int = 0


class Op(NamedTuple):
    """As edge_op. A cache's stride is left at 0, since the last layer decides the size of a page."""

    code: int
    layer: int
    format: int = 0
    width: int = 0
    number: int = 0  # edge_op.count
    kv_heads: int = 0
    window: int = 0
    value: float = 0.0
    out: Ref = Ref()
    a: Ref = Ref()
    b: Ref = Ref()


class Value(NamedTuple):
    """`width` floats for each row of a step."""

    ref: Ref
    width: int


class Cache(NamedTuple):
    """One layer's part of every page."""

    ref: Ref
    kv_heads: int
    head_size: int


class Graph:
    """Methods that return nothing work in place. A value made in a layer lasts only for that layer."""

    def __init__(self, weights: Mapping[str, PackedWeight], kv: str, max_rows: int) -> None:
        self.ops: list[Op] = []
        self.constants = bytearray()
        self.activation_bytes = 0
        self.logits_stride = 0  # bytes
        self.page_bytes = 0
        self.bytes_per_token = 0  # of weights
        self._weights = weights
        self._kv = getattr(lib, f"EDGE_KV_{kv.upper()}")
        self._max_rows = max_rows
        self._layer = 0
        self._used = 0  # bytes of activations
        self._staged: dict[tuple[Value, bool], Ref] = {}

    def layers(self, count: int) -> Iterator[int]:
        """What comes before the loop runs with the first layer, and what comes after with the last."""
        lasting = self._used
        for layer in range(count):
            self._layer, self._used = layer, lasting
            self._staged.clear()
            yield layer

    def embed(self, name: str) -> Value:
        weight = self._weights[name]
        out = self._value(weight.columns)
        self._emit("EMBED", out, format=_layout(weight), number=weight.rows, b=Ref(offset=weight.offset))
        return out

    def angles(self, size: int, base: float) -> Value:
        """Decimal arithmetic gives the same frequencies on every machine."""
        exact = Context(prec=30)
        logarithm = exact.ln(Decimal(base))
        table = Ref(Buffer.CONSTANTS, offset=len(self.constants))
        for i in range(0, size, 2):
            radians = exact.exp(exact.divide(exact.multiply(logarithm, -i), size))
            self.constants += struct.pack(
                "<I", round(exact.divide(exact.multiply(radians, 2**32), _TURN)) % 2**32
            )
        out = self._value(size)
        self._emit("ANGLES", out, b=table)
        return out

    def rms_norm(self, x: Value, name: str, epsilon: float) -> Value:
        out = self._value(x.width)
        self._emit("RMS_NORM", out, value=epsilon, a=x.ref, b=self._read(name))
        return out

    def matmul(self, x: Value, name: str) -> Value:
        out = self._value(self._weights[name].rows)
        self._product(out, x, name)
        return out

    def logits(self, x: Value, name: str) -> None:
        rows = self._weights[name].rows
        self.logits_stride = -(-rows // lib.EDGE_TILE) * _LINE
        self._product(Value(Ref(Buffer.LOGITS, self.logits_stride), rows), x, name)

    def add(self, x: Value, y: Value) -> None:
        self._emit("ADD", x, a=y.ref)

    def swiglu(self, gate: Value, up: Value) -> Value:
        """Takes over `gate`'s memory."""
        self._emit("SWIGLU", gate, a=gate.ref, b=up.ref)
        return gate

    def rope(self, x: Value, angles: Value, heads: int) -> None:
        self._emit("ROPE", x, width=x.width // heads, number=heads, a=angles.ref)

    def remember(self, keys: Value, values: Value, kv_heads: int) -> Cache:
        size = keys.width // kv_heads
        if size % lib.EDGE_TILE or size > lib.EDGE_MAX_HEAD:
            raise ModelError(
                f"heads have {size} values; "
                f"Edge needs a multiple of {lib.EDGE_TILE}, up to {lib.EDGE_MAX_HEAD}"
            )
        cache = Cache(Ref(Buffer.CACHE, offset=self.page_bytes), kv_heads, size)
        self.page_bytes += kv_heads * lib.edge_head_bytes(self._kv, size)
        self._emit(
            "REMEMBER", Value(cache.ref, size), format=self._kv, kv_heads=kv_heads, a=keys.ref, b=values.ref
        )
        return cache

    def attend(self, queries: Value, cache: Cache, window: int = 0) -> Value:
        heads = queries.width // cache.head_size
        if heads % cache.kv_heads:
            raise ModelError(f"{heads} query heads can't share {cache.kv_heads} key heads equally")
        out = self._value(queries.width)
        self._emit(
            "ATTEND",
            out,
            format=self._kv,
            width=cache.head_size,
            number=heads,
            kv_heads=cache.kv_heads,
            window=window,
            value=_LOG2_E / math.sqrt(cache.head_size),
            a=queries.ref,
            b=cache.ref,
        )
        return out

    def keep_wanted_rows(self, x: Value, y: Value) -> None:
        """From here on, only rows that want logits are computed, and only `x` and `y` may be read."""
        self._staged.clear()
        self._emit("SELECT", x, a=x.ref, b=y.ref)

    def _product(self, out: Value, x: Value, name: str) -> None:
        weight = self._weights[name]
        layout, key = _layout(weight), (x, weight.layout in _FLOAT_LAYOUTS)
        if key not in self._staged:
            self._staged[key] = self._reserve(
                lib.edge_staged_bytes(layout, x.width), self._max_rows // lib.EDGE_QUAD
            )
            self._emit("STAGE", Value(self._staged[key], x.width), format=layout, a=x.ref)
        self._emit("MATMUL", out, format=layout, number=x.width, a=self._staged[key], b=self._read(name))

    def _read(self, name: str) -> Ref:
        weight = self._weights[name]
        self.bytes_per_token += weight.size
        return Ref(offset=weight.offset)

    def _value(self, width: int) -> Value:
        if width % lib.EDGE_TILE:
            raise ModelError(f"a layer is {width} values wide; Edge needs a multiple of {lib.EDGE_TILE}")
        # An odd number of lines, so that a column of rows spreads over all of a cache's sets.
        return Value(self._reserve((width // lib.EDGE_TILE | 1) * _LINE, self._max_rows), width)

    def _reserve(self, stride: int, count: int) -> Ref:
        ref = Ref(Buffer.ACTIVATIONS, stride, self._used)
        self._used += stride * count
        self.activation_bytes = max(self.activation_bytes, self._used)
        return ref

    def _emit(self, code: str, out: Value, **fields: Ref | float) -> None:
        for is_float in (False, True):
            self._staged.pop((out, is_float), None)
        op = Op(getattr(lib, f"EDGE_OP_{code}"), self._layer, width=out.width, out=out.ref)
        self.ops.append(op._replace(**fields))  # type: ignore[arg-type]


def _layout(weight: PackedWeight) -> int:
    layout: int = getattr(lib, f"EDGE_{weight.layout}")
    return layout
