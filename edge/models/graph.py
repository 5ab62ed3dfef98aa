"""Records an architecture's forward pass as the core's flat list of operations."""

import math
import struct
from collections.abc import Callable, Sequence
from decimal import Context, Decimal
from typing import NamedTuple

from edge._core import ffi, lib
from edge.errors import ModelError, UnsupportedError
from edge.formats.floats import FLOAT_TYPES
from edge.formats.packed import PackedWeight
from edge.models.cache_group import CacheGroup
from edge.models.ops import CACHES, Buffer, Ref
from edge.models.recorder import LINE, ExpertLayer, Recorder, layout_of, require_width
from edge.models.recorder import Cache as Cache
from edge.models.recorder import Value as Value

LOG2_E = 1.4426950408889634
_TURN = Decimal("6.283185307179586476925286766559")
_CHANNELS = 128  # in a task of a recurrence that has no heads
_OPERANDS = 6

Gated = Callable[[Value, Value], Value]  # an MLP's activation, of its gate and its other input


class LinearHeads(NamedTuple):
    """Value head h reads key head h // sharing % key_heads."""

    key_heads: int
    key_size: int
    value_heads: int
    value_size: int
    sharing: int

    @property
    def key_width(self) -> int:
        return self.key_heads * self.key_size

    @property
    def value_width(self) -> int:
        return self.value_heads * self.value_size


class Routing(NamedTuple):
    """Each row's `chosen` experts, as edge_choice."""

    ref: Ref
    experts: int
    chosen: int


class Graph(Recorder):
    """Methods that return nothing work in place."""

    def select_output_rows(self, *values: Value) -> None:
        """Drop the rows that want no output. Of earlier values, only these (up to six) remain usable."""
        assert len(values) <= _OPERANDS
        self._writers.update({value.ref: len(self.ops) for value in values})
        self._emit("SELECT_ROWS", values[0], *(value.ref for value in values))

    # Weights and constants.

    def vector(self, name: str) -> Value:
        weight = self.weights[name]
        if weight.layout != "F32" or weight.size < 4 * weight.columns:
            raise ModelError(f"{name} is not a vector of {weight.columns} floats")
        return Value(self._read(name), weight.columns)

    def constant(self, number: float, width: int) -> Value:
        if width > 1 << 24:  # far beyond any vocabulary; from a damaged file, it would exhaust memory
            raise ValueError(f"a width of {width}")
        return Value(self._table(struct.pack("<f", number) * width), width)

    def numbers(self, row: Sequence[float]) -> Value:
        return Value(self._table(struct.pack(f"<{len(row)}f", *row)), len(row))

    def embed(self, name: str, pieces: int = 1) -> Value:
        """A token's row of the matrix, or its `pieces` consecutive rows, side by side."""
        weight = self.weights[name]
        self.lookup_tables.append(weight)
        out, matrix = self._value(weight.columns * pieces), Ref(offset=weight.offset)
        fields = {"number": weight.rows // pieces, "window": pieces if pieces > 1 else 0}
        if self.ops and fields["number"] < self.ops[0].number:  # the core checks tokens against the first
            raise ModelError(f"{name} has rows for {fields['number']} of {self.ops[0].number} tokens")
        self._emit("EMBED", out, Ref(), matrix, format=layout_of(weight), **fields)
        return self._adapted(out, name, None)

    def input(self, width: int, vocabulary: int) -> Value:
        """In place of the first `embed`, where every row brings a vector."""
        return self._emit("EMBED", self._value(width), self.constant(0, width).ref, number=vocabulary)

    def matmul(self, x: Value, name: str) -> Value:
        """The core runs consecutive products, and element-wise work between them, as one stage."""
        weight = self.weights[name]
        out = self._product(self._value(weight.rows), self._input(x, weight), weight, self._read(name))
        return self._adapted(out, name, x)

    def logits(self, x: Value, name: str, softcap: float | None = None) -> None:
        weight = self.head_matrix = self.weights[name]
        self.hidden_state = x
        self.logits_stride = -(-weight.rows // lib.EDGE_TILE) * LINE
        out = Value(Ref(Buffer.LOGITS, self.logits_stride), weight.rows)
        self._product(out, self._input(x, weight), weight, self._read(name))
        self._adapted(out, "head", x)
        if softcap:
            self.softcap(out, softcap)

    def slice(self, x: Value, start: int, width: int) -> Value:
        if not 0 <= start < start + width <= x.width:
            raise ModelError(f"a layer of {x.width} values has no {width} from {start} on")
        return self._emit("SLICE", self._value(width), x.ref, window=start)

    # Element by element.

    def add(self, x: Value, y: Value) -> None:
        require_width(x.width, y)
        self._emit("MAP", x, x.ref, y.ref, format=lib.EDGE_ADD)

    def add_scaled(self, x: Value, y: Value, factor: float) -> None:
        require_width(x.width, y)
        self._emit("MAP", x, x.ref, y.ref, format=lib.EDGE_ADD_SCALED, value=float(factor))

    def softcap(self, x: Value, cap: float) -> None:
        """cap * tanh(x / cap)"""
        self._emit("MAP", x, x.ref, format=lib.EDGE_SOFTCAP, value=float(cap))

    def multiply(self, a: Value, b: Value) -> Value:
        return self._map("MULTIPLY", a, b)

    def scale(self, x: Value, number: float) -> Value:
        return self.multiply(x, self.constant(number, x.width))

    def multiply_add(self, a: Value, b: Value, c: Value) -> Value:
        return self._map("MULTIPLY_ADD", a, b, c)

    def lerp(self, start: Value, end: Value, weight: Value) -> Value:
        return self._map("LERP", start, end, weight)

    def exp(self, x: Value, factor: float = 1.0) -> Value:
        return self.exp2(x, self.constant(factor * LOG2_E, x.width))

    def exp2(self, a: Value, b: Value) -> Value:
        """2 ^ (a * b)"""
        return self._map("EXP2", a, b)

    def softplus(self, x: Value) -> Value:
        return self._map("SOFTPLUS", x)

    def silu(self, x: Value) -> Value:
        return self._map("SILU", x)

    def gelu(self, x: Value) -> Value:
        return self._map("GELU", x)

    def clamp(self, x: Value, low: Value, high: Value) -> Value:
        return self._map("CLAMP", x, low, high)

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

    def normalise(self, x: Value, size: int, epsilon: float, gain: float = 1.0) -> Value:
        """The RMS norm of each head of `size`, with one `gain` in place of learned weights."""
        return self._rms_norm(x, self.constant(gain, size), epsilon)

    def unit_length(self, x: Value, size: int) -> Value:
        return self.normalise(x, size, 2.0**-80, 1 / math.sqrt(size))

    def scale_heads(self, x: Value, factors: Value, size: int) -> Value:
        """Multiplies each head of `size` by its own one of the first `factors`."""
        if size % lib.EDGE_TILE or factors.width * size < x.width:
            raise ModelError(f"{factors.width} factors can't scale {x.width} values in heads of {size}")
        return self._heads("SCALE_HEADS", self._value(x.width), size, x.ref, factors.ref)

    def layer_norm(self, x: Value, name: str, epsilon: float, size: int | None = None) -> Value:
        """With NAME.weight and NAME.bias, over the whole of `x` or each head of `size`."""
        out = self._heads("LAYER_NORM", self._value(x.width), size or x.width, x.ref, value=epsilon)
        return self.multiply_add(out, self.vector(f"{name}.weight"), self.vector(f"{name}.bias"))

    def add_wkv_bonus(self, x: Value, a: Value, b: Value, c: Value, size: int) -> None:
        """Each head of `x` gains its part of `c`, times the dot product of its parts of `a` and `b`."""
        require_width(x.width, a, b, c)
        self._heads("WKV_BONUS", x, size, a.ref, b.ref, c.ref)

    # Across positions.

    def angles(self, radians: Sequence[Decimal], magnitude: float = 1.0, axes: Sequence[int] = ()) -> Value:
        """The rope's cosines and sines. `radians` are its frequencies, as decimals: floats would vary.

        `axes` says which of a row's rope shifts each pair takes. Without them, all take the first.
        """
        if axes and (len(axes) != len(radians) or not set(axes) <= set(range(lib.EDGE_AXES))):
            raise ModelError(f"a rope of {len(radians)} pairs can't have the axes {axes}")
        exact = Context(prec=30)
        turns = [round(exact.divide(exact.multiply(each, 2**32), _TURN)) % 2**32 for each in radians]
        width = 2 * len(turns)
        out = Value(self._value(width + -width % lib.EDGE_TILE).ref, width)
        tables = self._words(axes) if axes else Ref(), self._words(turns)
        return self._emit("ANGLES", out, *tables, value=float(magnitude), window=self.position_offset)

    def rope(self, x: Value, angles: Value, heads: int) -> None:
        """With fewer angles than a head has values, it rotates only the head's start."""
        if not 0 < angles.width <= x.width // heads:
            raise ModelError(f"a rope can't turn {angles.width} values in each of {heads} heads of {x.width}")
        self._heads("ROPE", x, x.width // heads, angles.ref, window=angles.width)

    def store_kv(self, keys: Value, values: Value, kv_heads: int, window: int = 0) -> Cache:
        """With a `window`, no layer may attend further back in this cache, and older pages are freed."""
        _check_window(window)
        size = keys.width // kv_heads
        require_width(max(size, 1) * kv_heads, keys, values)
        if size % lib.EDGE_TILE or size > lib.EDGE_MAX_HEAD:
            raise UnsupportedError(
                f"heads have {size} values; "
                f"Edge needs a multiple of {lib.EDGE_TILE}, up to {lib.EDGE_MAX_HEAD}"
            )
        number = 1 if window and not self.whole_sequences else 0
        if number == len(self.cache_groups):
            self.cache_groups.append(CacheGroup(0))
        taken, widest = self.cache_groups[number]
        offset = 0 if self.whole_sequences else taken
        cache = Cache(Ref(CACHES[number], offset=offset), kv_heads, size, window)
        page_bytes = max(taken, offset + kv_heads * lib.edge_head_bytes(self._kv, size))
        self.cache_groups[number] = CacheGroup(page_bytes, max(widest, window) if number else 0)
        self.last_caches[bool(window)] = cache
        out = Value(cache.ref, size)
        self._emit("KV_STORE", out, keys.ref, values.ref, format=self._kv, kv_heads=kv_heads)
        return cache

    def attend(
        self,
        queries: Value,
        cache: Cache,
        window: int = 0,
        scale: float | None = None,
        softcap: float | None = None,
        ahead: int | None = None,
    ) -> Value:
        """In a run that isn't causal, a row sees the later rows too: all of them, or the next `ahead`."""
        size, kv_heads = cache.head_size, cache.kv_heads
        if (heads := queries.width // size) % kv_heads:
            raise ModelError(f"{heads} query heads can't share {kv_heads} key heads equally")
        _check_window(window)
        assert not cache.window or 0 < window <= cache.window
        value = LOG2_E / math.sqrt(size) if scale is None else LOG2_E * scale
        fields = {"format": self._kv, "kv_heads": kv_heads, "window": window, "value": value}
        cap = self.numbers([softcap * LOG2_E]).ref if softcap else Ref()
        refs = [queries.ref, cache.ref, cap, Ref() if ahead is None else self._words([ahead])]
        return self._heads("ATTENTION", self._value(queries.width), size, *refs, **fields)

    def token_shift(self, x: Value) -> Value:
        """`x` at the position before, and zero at position 0."""
        return self.recur("TOKEN_SHIFT", x)

    def recur(self, kind: str, *operands: Value, size: int = 0) -> Value:
        """A recurrence whose operands all have one width. `size` is a head's, where there are heads."""
        require_width(operands[0].width, *operands)
        return self._recur(kind, operands[0].width, size, operands)

    def convolve(self, x: Value, name: str) -> Value:
        """Each channel's weighted sum of its last few positions. `name` is [tap][channel], newest first."""
        weights = self.vector(name)
        taps, rest = divmod(weights.width, x.width)
        if rest or not 2 <= taps <= lib.EDGE_MAX_TAPS:
            raise UnsupportedError(
                f"{name} doesn't have 2 to {lib.EDGE_MAX_TAPS} taps for {x.width} channels"
            )
        return self._recur("CONVOLUTION", x.width, 0, (x, weights), window=taps)

    def linear_attention(
        self, kind: str, qkv: Sequence[Value], decay: Value, rate: Value, heads: LinearHeads
    ) -> Value:
        """`kind` is "MAMBA2" or "DELTA_NET". `decay` and `rate` start with a number for each value head."""
        (q, k, v), (key_heads, key_size, value_heads, value_size, sharing) = qkv, heads
        require_width(key_heads * key_size, q, k)
        require_width(value_heads * value_size, v)
        if min(heads) < 1 or min(decay.width, rate.width) < value_heads:
            raise ModelError(f"the layer's sizes don't make {value_heads} heads")
        if key_size % lib.EDGE_TILE or key_size > lib.EDGE_MAX_HEAD:
            raise UnsupportedError(
                f"a state has {key_size} key channels; "
                f"Edge needs a multiple of {lib.EDGE_TILE}, up to {lib.EDGE_MAX_HEAD}"
            )
        fields = {"window": key_size, "kv_heads": key_heads, "value": sharing}
        return self._recur(kind, v.width, value_size, (q, k, v, decay, rate), **fields)

    # Experts.

    def route(
        self,
        logits: Value,
        experts: int,
        chosen: int,
        router: str,
        scale: float = 1.0,
        bias: Value | None = None,
        scales: Value | None = None,
    ) -> Routing:
        """native/cpu/scalar_router.c defines the routers."""
        widths = [each.width for each in (logits, bias, scales) if each]
        if not 0 < chosen <= experts <= min(widths):
            raise ModelError(f"a router of {min(widths)} logits can't choose {chosen} of {experts} experts")
        if experts > lib.EDGE_MAX_EXPERTS:
            raise UnsupportedError(f"a layer has {experts} experts; Edge takes up to {lib.EDGE_MAX_EXPERTS}")
        stride = -(-chosen * ffi.sizeof("edge_choice") // LINE) * LINE
        out = Value(self._reserve(stride, self.max_rows), chosen)
        refs = [each.ref if each else Ref() for each in (logits, bias, scales)]
        fields = {"format": getattr(lib, f"EDGE_ROUTER_{router}"), "number": experts, "value": float(scale)}
        return Routing(self._emit("ROUTE", out, *refs, **fields).ref, experts, chosen)

    def mix_experts(self, x: Value, routing: Routing, prefix: str, gated: Gated) -> Value:
        """The weighted sum of the chosen MLPs. Expert N has the matrices PREFIX.N.gate, .up and .down."""
        gate, up, down = (self._expert_matrices(prefix, part, routing) for part in ("gate", "up", "down"))
        size = sum(each.size + -each.size % LINE for each, _ in (gate, up, down))  # as the file pads them
        self.expert_layers.append(ExpertLayer(gate[0].offset, size, routing.experts, routing.chosen))
        inputs = {each.layout in FLOAT_TYPES: (self._input(x, each), each) for each, _ in (gate, up)}
        choices = Value(routing.ref, routing.chosen)
        self._emit("GROUP_BY_EXPERT", choices, routing.ref, number=routing.experts)

        # A whole number of tiles, so that every activation still starts at a cache line.
        self._rows = -(-lib.edge_expert_rows(self.max_rows, routing.chosen, routing.experts) // 16) * 16
        gathered = {}
        for floats, (source, weight) in inputs.items():
            out = Value(self._reserve_input(layout_of(weight), x.width), x.width)
            gathered[floats] = self._emit("GATHER_INPUT", out, source, format=layout_of(weight)).ref
        hidden = gated(
            *(
                self._product(self._value(weight.rows), gathered[weight.layout in FLOAT_TYPES], weight, ref)
                for weight, ref in (gate, up)
            )
        )
        results = self._product(self._value(down[0].rows), self._input(hidden, down[0]), *down)
        self._rows = self.max_rows
        out = self._value(results.width)
        return self._emit("SUM_EXPERTS", out, results.ref, routing.ref, number=routing.chosen)

    def _expert_matrices(self, prefix: str, part: str, routing: Routing) -> tuple[PackedWeight, Ref]:
        """The first expert's, and a reference whose stride leads to the others'."""
        weights = [self.weights[f"{prefix}.{expert}.{part}"] for expert in range(routing.experts)]
        first, stride = weights[0], weights[-1].offset - weights[-2:][0].offset
        shape = (first.layout, first.rows, first.columns, first.size)
        for index, each in enumerate(weights):
            if (each.layout, each.rows, each.columns, each.size) != shape or (
                each.offset != first.offset + index * stride
            ):
                raise UnsupportedError(f"the experts' matrices {prefix}.*.{part} differ in type or shape")
        self.bytes_per_token += routing.chosen * first.size
        self.idle_expert_bytes += (routing.experts - routing.chosen) * first.size
        return first, Ref(stride=stride, offset=first.offset)

    def _recur(self, kind: str, width: int, size: int, operands: Sequence[Value], **fields: float) -> Value:
        recurrence, size = getattr(lib, f"EDGE_{kind}"), size or math.gcd(width, _CHANNELS)
        if size > lib.EDGE_MAX_HEAD:
            raise UnsupportedError(f"heads have {size} values; Edge takes up to {lib.EDGE_MAX_HEAD}")
        state = Ref(Buffer.STATE, offset=self.state_bytes)
        self.state_bytes += width // size * lib.edge_state_bytes(recurrence, size, fields.get("window", 0))
        refs = [value.ref for value in operands] + [Ref()] * (_OPERANDS - len(operands))
        return self._heads("RECURRENCE", self._value(width), size, *refs, state, format=recurrence, **fields)

    def _words(self, numbers: Sequence[int]) -> Ref:
        return self._table(struct.pack(f"<{len(numbers)}I", *numbers))

    def _map(self, function: str, *operands: Value) -> Value:
        out = self._value(operands[0].width)
        require_width(out.width, *operands)
        return self._emit("MAP", out, *(x.ref for x in operands), format=getattr(lib, f"EDGE_{function}"))

    def _rms_norm(self, x: Value, weight: Value, epsilon: float) -> Value:
        return self._heads("RMS_NORM", self._value(x.width), weight.width, x.ref, weight.ref, value=epsilon)

    def _heads(self, code: str, out: Value, size: int, *operands: Ref, **fields: float) -> Value:
        if type(size) is not int or size < 1 or out.width % size:
            raise ModelError(f"heads of {size!r} values don't divide a width of {out.width}")
        fields["value"] = float(fields.get("value", 0))
        self._emit(code, Value(out.ref, size), *operands, number=out.width // size, **fields)
        return out

    def _adapted(self, out: Value, name: str, x: Value | None) -> Value:
        """Adds the adapter's B (A x), if it has one for this matrix. With no `x`, the token picks A's row."""
        if not self.adapter or name not in self.adapter.updates:
            return out
        a, b, scale = self.adapter.updates[name]
        a_ref, b_ref = (Ref(Buffer.ADAPTER, offset=each.offset) for each in (a, b))
        low = self._value(b.columns)
        if x is None:
            self._emit("EMBED", low, Ref(), a_ref, format=layout_of(a), number=a.rows)
        else:
            self._product(low, self._input(x, a), a, a_ref)
        scaled = self._input(self.scale(low, scale), b)
        room = self._value(b.rows + -b.rows % lib.EDGE_TILE)  # a vocabulary needn't fill its last tile
        self.add(out, self._product(Value(room.ref, b.rows), scaled, b, b_ref))
        self.bytes_per_token += b.size + (0 if x is None else a.size)
        return out

    def _product(self, out: Value, quantised: Ref, weight: PackedWeight, matrix: Ref) -> Value:
        return self._emit("MATMUL", out, quantised, matrix, format=layout_of(weight), number=weight.columns)


def _check_window(window: object) -> None:
    if type(window) is not int or not 0 <= window < 2**31:
        raise ModelError(f"attention can't have a window of {window!r}")
