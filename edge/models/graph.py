"""Records an architecture's forward pass as the core's flat list of operations."""

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from decimal import Context, Decimal
from typing import Literal, NamedTuple

from edge._core import lib
from edge.errors import ModelError, UnsupportedError
from edge.formats.blocks import BLOCK_TYPES
from edge.formats.floats import FLOAT_TYPES
from edge.formats.packed import PackedWeight
from edge.models.allocation import place
from edge.models.ops import Buffer, Op, Ref
from edge.protocol.limits import MAX_BATCH

_LINE = 64
_TURN = Decimal("6.283185307179586476925286766559")
_LOG2_E = 1.4426950408889634
_CHANNELS = 128  # in a task of a recurrence that has no heads
_OPERANDS = 6


class Value(NamedTuple):
    """`width` floats for each row of a step."""

    ref: Ref
    width: int


class Cache(NamedTuple):
    """Where one layer's keys and values are in each page of the KV cache."""

    ref: Ref
    kv_heads: int
    head_size: int


class Graph:
    """Methods that return nothing work in place. Call `finish` at the end.

    The core trusts its operations, so sizes that disagree are refused here.
    """

    def __init__(self, weights: Mapping[str, PackedWeight], kv: str, context: int) -> None:
        self.context = context
        self.ops: list[Op] = []
        self.constants = bytearray()
        self.activation_bytes = 0
        self.logits_stride = 0  # bytes
        self.page_bytes = 0
        self.state_bytes = 0  # of one sequence
        self.bytes_per_token = 0  # of weights
        self.weights = weights
        self._kv = getattr(lib, f"EDGE_KV_{kv.upper()}")
        self._layer = 0
        self._sizes: list[int] = []  # of the activations
        self._tables: dict[bytes, Ref] = {}
        self._writers: dict[Ref, int] = {}  # the index of the last operation that changed each
        self._quantised: dict[int, dict[tuple[Ref, bool], Op]] = {}  # matrix inputs, by their writer

    def finish(self) -> None:
        ops = [each for i, op in enumerate(self.ops) for each in (op, *self._quantised.get(i, {}).values())]
        strides: dict[int, int] = {Buffer.CACHE: self.page_bytes, Buffer.STATE: self.state_bytes}
        self.ops, self.activation_bytes = place(ops, self._sizes, strides)

    def layers(self, count: int) -> Iterator[int]:
        """Operations before this loop count as part of the first layer, and those after it of the last."""
        for self._layer in range(count):
            yield self._layer

    def select_output_rows(self, *values: Value) -> None:
        """Drop the rows that want no logits. Of earlier values, only these (up to three) remain usable."""
        self._writers.update({value.ref: len(self.ops) for value in values})
        self._emit("SELECT_ROWS", values[0], *(value.ref for value in values))

    # Weights and constants.

    def vector(self, name: str) -> Value:
        weight = self.weights[name]
        if weight.layout != "F32" or weight.size < 4 * weight.columns:
            raise ModelError(f"{name} is not a vector of {weight.columns} floats")
        return Value(self._read(name), weight.columns)

    def constant(self, number: float, width: int) -> Value:
        return Value(self._table(struct.pack("<f", number) * width), width)

    def numbers(self, row: Sequence[float]) -> Value:
        return Value(self._table(struct.pack(f"<{len(row)}f", *row)), len(row))

    def embed(self, name: str) -> Value:
        weight = self.weights[name]
        out, matrix = self._value(weight.columns), Ref(offset=weight.offset)
        return self._emit("EMBED", out, Ref(), matrix, format=_layout(weight), number=weight.rows)

    def matmul(self, x: Value, name: str) -> Value:
        """The core runs consecutive products, and element-wise work between them, as one stage."""
        return self._product(self._value(self.weights[name].rows), x, name)

    def logits(self, x: Value, name: str) -> None:
        rows = self.weights[name].rows
        self.logits_stride = -(-rows // lib.EDGE_TILE) * _LINE
        self._product(Value(Ref(Buffer.LOGITS, self.logits_stride), rows), x, name)

    # Element by element.

    def add(self, x: Value, y: Value) -> None:
        _require_width(x.width, y)
        self._emit("MAP", x, x.ref, y.ref, format=lib.EDGE_ADD)

    def multiply(self, a: Value, b: Value) -> Value:
        return self._map("MULTIPLY", a, b)

    def scale(self, x: Value, number: float) -> Value:
        return self.multiply(x, self.constant(number, x.width))

    def multiply_add(self, a: Value, b: Value, c: Value) -> Value:
        return self._map("MULTIPLY_ADD", a, b, c)

    def lerp(self, start: Value, end: Value, weight: Value) -> Value:
        return self._map("LERP", start, end, weight)

    def exp(self, x: Value, factor: float = 1.0) -> Value:
        return self._map("EXP2", x, self.constant(factor * _LOG2_E, x.width))

    def squared_relu(self, x: Value) -> Value:
        return self._map("SQUARED_RELU", x)

    def sigmoid(self, x: Value) -> Value:
        return self._map("SIGMOID", x)

    def tanh(self, x: Value) -> Value:
        return self._map("TANH", x)

    def glu(self, gate: Value, up: Value) -> Value:
        return self._map("GLU", gate, up)

    def swiglu(self, gate: Value, up: Value) -> Value:
        return self._map("SWIGLU", gate, up)

    def geglu(self, gate: Value, up: Value) -> Value:
        return self._map("GEGLU", gate, up)

    # Head by head.

    def rms_norm(self, x: Value, name: str, epsilon: float) -> Value:
        """A weight that is narrower than `x` applies to each head."""
        return self._rms_norm(x, self.vector(name), epsilon)

    def unit_length(self, x: Value, size: int) -> Value:
        return self._rms_norm(x, self.constant(1 / math.sqrt(size), size), 2.0**-80)

    def layer_norm(self, x: Value, name: str, epsilon: float, size: int | None = None) -> Value:
        """With NAME.weight and NAME.bias, over the whole of `x` or each head of `size`."""
        out = self._heads("LAYER_NORM", self._value(x.width), size or x.width, x.ref, value=epsilon)
        return self.multiply_add(out, self.vector(f"{name}.weight"), self.vector(f"{name}.bias"))

    def add_wkv_bonus(self, x: Value, a: Value, b: Value, c: Value, size: int) -> None:
        """Each head of `x` gains its part of `c`, times the dot product of its parts of `a` and `b`."""
        _require_width(x.width, a, b, c)
        self._heads("WKV_BONUS", x, size, a.ref, b.ref, c.ref)

    # Across positions.

    def angles(self, radians: Sequence[Decimal], magnitude: float = 1.0) -> Value:
        """The rope's cosines and sines. `radians` are its frequencies, as decimals: floats would vary."""
        exact = Context(prec=30)
        turns = [round(exact.divide(exact.multiply(each, 2**32), _TURN)) % 2**32 for each in radians]
        table = self._table(struct.pack(f"<{len(turns)}I", *turns))
        width = 2 * len(turns)
        out = Value(self._value(width + -width % lib.EDGE_TILE).ref, width)
        return self._emit("ANGLES", out, Ref(), table, value=float(magnitude))

    def rope(self, x: Value, angles: Value, heads: int) -> None:
        """With fewer angles than a head has values, it rotates only the head's start."""
        if not 0 < angles.width <= x.width // heads:
            raise ModelError(f"a rope can't turn {angles.width} values in each of {heads} heads of {x.width}")
        self._heads("ROPE", x, x.width // heads, angles.ref, window=angles.width)

    def store_kv(self, keys: Value, values: Value, kv_heads: int) -> Cache:
        size = keys.width // kv_heads
        _require_width(max(size, 1) * kv_heads, keys, values)
        if size % lib.EDGE_TILE or size > lib.EDGE_MAX_HEAD:
            raise UnsupportedError(
                f"heads have {size} values; "
                f"Edge needs a multiple of {lib.EDGE_TILE}, up to {lib.EDGE_MAX_HEAD}"
            )
        cache = Cache(Ref(Buffer.CACHE, offset=self.page_bytes), kv_heads, size)
        self.page_bytes += kv_heads * lib.edge_head_bytes(self._kv, size)
        out = Value(cache.ref, size)
        self._emit("KV_STORE", out, keys.ref, values.ref, format=self._kv, kv_heads=kv_heads)
        return cache

    def attend(self, queries: Value, cache: Cache, window: int = 0, scale: float | None = None) -> Value:
        size, kv_heads = cache.head_size, cache.kv_heads
        if (heads := queries.width // size) % kv_heads:
            raise ModelError(f"{heads} query heads can't share {kv_heads} key heads equally")
        if type(window) is not int or not 0 <= window < 2**31:
            raise ModelError(f"attention can't have a window of {window!r}")
        value = _LOG2_E / math.sqrt(size) if scale is None else _LOG2_E * scale
        fields = {"format": self._kv, "kv_heads": kv_heads, "window": window, "value": value}
        return self._heads("ATTENTION", self._value(queries.width), size, queries.ref, cache.ref, **fields)

    def token_shift(self, x: Value) -> Value:
        """`x` at the position before, and zero at position 0."""
        return self.recur("TOKEN_SHIFT", x)

    def recur(
        self, kind: Literal["TOKEN_SHIFT", "WKV4", "WKV6", "WKV7"], *operands: Value, size: int = 0
    ) -> Value:
        """native/cpu/scalar_recurrence.c has the operands. `size` is a head's, where there are heads."""
        width, recurrence = operands[0].width, getattr(lib, f"EDGE_{kind}")
        _require_width(width, *operands)
        size = size or math.gcd(width, _CHANNELS)
        if size > lib.EDGE_MAX_HEAD:
            raise UnsupportedError(f"heads have {size} values; Edge takes up to {lib.EDGE_MAX_HEAD}")
        state = Ref(Buffer.STATE, offset=self.state_bytes)
        self.state_bytes += width // size * lib.edge_state_bytes(recurrence, size)
        refs = [value.ref for value in operands] + [Ref()] * (_OPERANDS - len(operands))
        return self._heads("RECURRENCE", self._value(width), size, *refs, state, format=recurrence)

    def _map(self, function: str, *operands: Value) -> Value:
        out = self._value(operands[0].width)
        _require_width(out.width, *operands)
        return self._emit("MAP", out, *(x.ref for x in operands), format=getattr(lib, f"EDGE_{function}"))

    def _rms_norm(self, x: Value, weight: Value, epsilon: float) -> Value:
        return self._heads("RMS_NORM", self._value(x.width), weight.width, x.ref, weight.ref, value=epsilon)

    def _heads(self, code: str, out: Value, size: int, *operands: Ref, **fields: float) -> Value:
        if type(size) is not int or size < 1 or out.width % size:
            raise ModelError(f"heads of {size!r} values don't divide a width of {out.width}")
        fields["value"] = float(fields.get("value", 0))
        self._emit(code, Value(out.ref, size), *operands, number=out.width // size, **fields)
        return out

    def _product(self, out: Value, x: Value, name: str) -> Value:
        """`x` is quantised right after it is made, once for all the matrices that read it in one form."""
        weight, writer = self.weights[name], self._writers[x.ref]
        _require_width(weight.columns, x)
        layout, key = _layout(weight), (x.ref, weight.layout in FLOAT_TYPES)
        inputs = self._quantised.setdefault(writer, {})
        if key not in inputs:
            ref = self._reserve(lib.edge_input_bytes(layout, x.width), MAX_BATCH // lib.EDGE_QUAD)
            inputs[key] = Op(
                lib.EDGE_OP_QUANTISE_INPUT, self.ops[writer].layer, layout, x.width, refs=(ref, x.ref)
            )
        return self._emit("MATMUL", out, inputs[key].refs[0], self._read(name), format=layout, number=x.width)

    def _read(self, name: str) -> Ref:
        weight = self.weights[name]
        self.bytes_per_token += weight.size
        return Ref(offset=weight.offset)

    def _table(self, data: bytes) -> Ref:
        if data not in self._tables:
            self._tables[data] = Ref(Buffer.CONSTANTS, offset=len(self.constants))
            self.constants += data + bytes(-len(data) % _LINE)
        return self._tables[data]

    def _value(self, width: int) -> Value:
        if width % lib.EDGE_TILE:
            raise UnsupportedError(
                f"a layer is {width} values wide; Edge needs a multiple of {lib.EDGE_TILE}"
            )
        # With an odd number of cache lines in a row, the rows don't all compete for the same cache sets.
        return Value(self._reserve((width // lib.EDGE_TILE | 1) * _LINE, MAX_BATCH), width)

    def _reserve(self, stride: int, count: int) -> Ref:
        self._sizes.append(stride * count)
        return Ref(Buffer.ACTIVATIONS, stride, len(self._sizes) - 1)

    def _emit(self, code: str, out: Value, *operands: Ref, **fields: float) -> Value:
        self._writers[out.ref] = len(self.ops)
        opcode = getattr(lib, f"EDGE_OP_{code}")
        self.ops.append(Op(opcode, self._layer, width=out.width, refs=(out.ref, *operands), **fields))  # type: ignore[arg-type]
        return out


def _require_width(width: int, *values: Value) -> None:
    for value in values:
        if value.width != width:
            raise ModelError(f"a layer of {value.width} values goes where {width} are needed")


def _layout(weight: PackedWeight) -> int:
    """A matrix's layout, as the core numbers it, once its size has been checked."""
    layout: int = getattr(lib, f"EDGE_{weight.layout}")
    partial = weight.layout in BLOCK_TYPES and weight.columns % BLOCK_TYPES[weight.layout].columns
    if partial or weight.size < lib.edge_matrix_bytes(layout, weight.rows, weight.columns):
        raise ModelError(
            f"{weight.size} bytes don't hold {weight.rows} x {weight.columns} in {weight.layout}"
        )
    return layout
