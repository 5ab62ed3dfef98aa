"""Small programs that take one family of kernels through its hard cases. Their inputs are seeded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge._core import lib
from edge.engines.gpu.variants import KernelSpec
from edge.engines.rows import Row
from edge.formats.blocks import BLOCK_TYPES
from edge.formats.checkpoint import Tensor
from edge.formats.floats import FLOAT_TYPES, narrow
from edge.formats.pack import pack_matrix
from edge.formats.packed import PackedWeight
from edge.models.graph import Graph, LinearHeads, Value
from edge.protocol.limits import MAX_GPU_CHUNK

CONTEXT = 576  # more than a span
_TOKENS = 48

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Probe:
    """Layer 0 is for the GPU. Layer 1 is for the CPU, and ends with a SELECT_ROWS for each result."""

    graph: Graph
    weights: Path
    steps: list[list[Row]]  # of two sequences, each within a chunk


class _Maker:
    def __init__(self, kv: str) -> None:
        self.random = np.random.default_rng(0)
        self.weights: dict[str, PackedWeight] = {}
        self.graph = Graph(self.weights, kv, CONTEXT)
        self.content = bytearray(64)
        self._layers = self.graph.layers(2)
        next(self._layers)

    def move_to_cpu(self) -> None:
        next(self._layers, None)

    def normal(self, *shape: int) -> Floats:
        return self.random.standard_normal(shape, np.float32)

    def awkward(self, width: int) -> Floats:
        """Normal values, with some that lie around the contract's cut, zeros of both signs and denormals."""
        values = self.normal(_TOKENS, width)
        values[:, 5::8] *= np.float32(2**-39)
        values[::3, 2::8], values[1::3, 2::8], values[::2, 3::16] = 0, 1e-41, -0.0
        return values

    def input(self, values: Floats) -> Value:
        """An embedding of [token, column]. Unlike packing, this keeps values below the contract's cut.

        Make all inputs first, since every operation before the last embedding runs on the CPU.
        """
        tiles = values.reshape(-1, lib.EDGE_TILE, values.shape[1]).transpose(0, 2, 1)
        return self.graph.embed(self._add("F32", len(values), values.shape[1], tiles.tobytes()))

    def inputs(self, *widths: int) -> list[Value]:
        return [self.input(self.normal(_TOKENS, width)) for width in widths]

    def vector(self, width: int) -> str:
        return self._add("F32", 1, width, self.normal(width).tobytes())

    def matrix(self, layout: str, rows: int, columns: int) -> str:
        """Random codes, with small scales that include subnormal ones."""
        if layout in FLOAT_TYPES:
            data = narrow(self.normal(rows, columns) * np.float32(2**-12), layout)
        else:
            kind = BLOCK_TYPES[layout]
            count = rows * columns // kind.columns
            pool = self.random.integers(0, 256, (100 * count, kind.size), np.uint8)
            scales = np.ascontiguousarray(kind.decode(pool).scales)
            if kind.exponent_scale:
                small = (scales >= 127 - 24) & (scales < 127 - 10)
            else:
                small = scales.view("<u2") >> 10 & 31 < 5
            data = pool[small.all(axis=1)][:count]
        tensor = Tensor("probe", layout, (rows, columns), data.view(np.uint8).ravel())
        return self._add(layout, rows, columns, b"".join(part.tobytes() for part in pack_matrix(tensor)))

    def _add(self, layout: str, rows: int, columns: int, data: bytes) -> str:
        name = str(len(self.weights))
        self.weights[name] = PackedWeight(layout, rows, columns, len(self.content), len(data))
        self.content += data + bytes(-len(data) % 64)
        return name


def probes(spec: KernelSpec, folder: Path) -> Iterator[Probe]:
    """They share one file of weights, so each must be run before the next is made."""
    for build, steps in _PROBES.get(spec.format_name) or _PROBES[spec.family]:
        maker = _Maker(spec.format_name.lower() if spec.family == "attention" else "q8")
        results = build(maker, spec)
        maker.move_to_cpu()
        for value in results:
            maker.graph.select_output_rows(value)
        maker.graph.finish()
        (path := folder / "weights").unlink(missing_ok=True)
        path.write_bytes(maker.content)
        yield Probe(maker.graph, path, steps)


def _functions(maker: _Maker, spec: KernelSpec) -> list[Value]:
    graph, width = maker.graph, 96
    sizes = np.exp2(maker.random.integers(-6, 5, (3, _TOKENS, width)).astype(np.float32))
    operands = maker.normal(3, _TOKENS, width) * sizes
    operands[:, :, 5::16] *= np.float32(2**-38)
    operands[:, :, 6::32], operands[:, 1::2, 7], operands[0, :, 8] = 0, 1e-41, -1000
    operands[:, ::2, 22] = -0.0
    # Just short of a tie: wrong if the product is rounded, and also if the sum is, even to float64.
    operands[:, :, 0] = np.array([[1 + 2**-23], [(1 - 2**-23) * 2**-24], [1 + 2**-23]])
    operands[:, :, 1] = operands[:, :, 0] * np.array([[-1], [1], [-1]])
    operands[0, :, 9], operands[0, :, 10] = 1000, np.linspace(-30, 30, _TOKENS)  # e ^ -28 is cut to zero
    a, b, c, turned, gaining = map(maker.input, [*operands, *operands[1:]])
    tightly, loosely, scaled, scaled_more = map(maker.input, operands[[0, 0, 2, 2]])
    angles, factors = *maker.inputs(32), maker.input(maker.awkward(16))
    graph.softcap(tightly, 0.7)
    graph.softcap(loosely, 30)
    graph.add_scaled(scaled, a, (1 - 2**-23) * 2**-24)  # the same near tie
    graph.add_scaled(scaled_more, b, -1.7)
    graph.rope(turned, Value(angles.ref, 22), heads=2)
    graph.add_wkv_bonus(gaining, a, b, c, 24)
    maker.weights["norm.weight"], maker.weights["norm.bias"] = (
        maker.weights[maker.vector(width)] for _ in "wb"
    )
    total = graph.multiply(a, b)
    graph.add(total, c)
    return [
        *(turned, gaining, total, graph.multiply_add(a, b, c), graph.lerp(a, b, c), graph.exp(a)),
        *(function(a) for function in (graph.squared_relu, graph.sigmoid, graph.tanh)),
        *(graph.gelu(a), graph.clamp(a, b, c)),
        *(graph.silu(a), graph.softplus(a), tightly, loosely, scaled, scaled_more),
        *(graph.slice(total, start, size) for start, size in ((32, 64), (7, 48))),
        *(graph.scale_heads(a, factors, size) for size in (16, 48, width)),
        *(function(a, b) for function in (graph.glu, graph.swiglu, graph.geglu)),
        *(graph.rms_norm(a, maker.vector(size), 1e-5) for size in (width, 48)),
        *(graph.layer_norm(a, "norm", 1e-5, size) for size in (width, 8)),
    ]


def _selection(maker: _Maker, spec: KernelSpec) -> list[Value]:
    """Six values move up. The widest takes several work-groups, and only the CPU reads all of it."""
    a, b, c, d, e, wide = maker.inputs(48, 48, 16, 32, 80, 1040)
    product = maker.graph.multiply(a, b)
    maker.graph.select_output_rows(a, product, c, d, e, wide)
    return [maker.graph.multiply(a, product), c, d, e, wide, maker.graph.slice(wide, 1008, 32)]


def _product(maker: _Maker, spec: KernelSpec) -> list[Value]:
    graph, (residual, x) = maker.graph, maker.inputs(32, 512)
    first, second = (graph.matmul(x, maker.matrix(spec.format_name, rows, 512)) for rows in (48, 32))
    small = graph.scale(residual, 2**-12)
    graph.add(small, graph.matmul(x, maker.matrix(spec.format_name, 32, 512)))
    return [first, second, small]


def _attention(maker: _Maker, spec: KernelSpec) -> list[Value]:
    graph, (queries, keys, values) = maker.graph, maker.inputs(4 * spec.size, 2 * spec.size, 2 * spec.size)
    cache = graph.store_kv(keys, values, 2)
    graph.select_output_rows(queries)
    cases = ((0, None, None), (70, None, 20), (9, None, None), (0, 0.5, 0), (9, 50.0, 5))
    results = [graph.attend(queries, cache, window, None, softcap, ahead) for window, softcap, ahead in cases]
    maker.move_to_cpu()  # where a layer may share the KV cache of one on the GPU
    return [*results, graph.attend(queries, cache)]


def _recurrence(maker: _Maker, spec: KernelSpec) -> list[Value]:
    graph, operands = maker.graph, maker.inputs(*[48] * 6)
    operands[3] = graph.sigmoid(operands[3])  # a decay
    operands[4:] = (graph.unit_length(operand, 24) for operand in operands[4:])
    return [graph.recur(spec.format_name, *operands, size=24)]


def _convolution(maker: _Maker, spec: KernelSpec) -> list[Value]:
    """The fewest and the most taps, and channels that the state keeps in one part or in several."""
    taps = {48: 2, 256: 4, 32: lib.EDGE_MAX_TAPS}  # by width
    inputs = [maker.input(maker.awkward(width)) for width in taps]
    return [maker.graph.convolve(x, maker.vector(taps[x.width] * x.width)) for x in inputs]


def _linear_attention(maker: _Maker, spec: KernelSpec, *shapes: LinearHeads) -> list[Value]:
    decays = maker.random.uniform(0.5, 1, (_TOKENS, 16)).astype(np.float32)
    decays[::5, 1], decays[::2, 2], decays[::3, 3], decays[::4, 4] = 0, 1, 2**-38, 2**-41
    decay, rate = maker.input(decays), maker.input(np.abs(maker.awkward(16)) * np.float32(0.5))
    operands = []
    for heads in shapes:  # keys of about unit length keep DeltaNet's state from growing
        keys = [
            maker.awkward(heads.key_heads * heads.key_size) / np.float32(heads.key_size**0.5) for _ in "qk"
        ]
        values = maker.awkward(heads.value_heads * heads.value_size)
        operands.append([maker.input(each) for each in (*keys, values)])
    return [
        maker.graph.linear_attention(spec.format_name, qkv, decay, rate, heads)
        for qkv, heads in zip(operands, shapes, strict=True)
    ]


def _shared_keys_and_strips(maker: _Maker, spec: KernelSpec) -> list[Value]:
    """Value heads share key heads in both ways at once. Heads of 128 have two strips, and those of 96 one."""
    shapes = (LinearHeads(2, 16, 8, 24, 2), LinearHeads(2, 32, 2, 128, 1), LinearHeads(1, 48, 2, 96, 2))
    return _linear_attention(maker, spec, *shapes)


def _longest_loops(maker: _Maker, spec: KernelSpec) -> list[Value]:
    """A whole chunk through the largest state, which a driver that limits its loops would cut short."""
    return _linear_attention(maker, spec, LinearHeads(1, lib.EDGE_MAX_HEAD, 1, 16, 1))


def _rows(sequence: int, start: int, end: int, wanted: Callable[[int], int] = lambda _: True) -> list[Row]:
    return [
        (sequence, at, (7 * at + at // 31 + 5 * sequence) % _TOKENS, wanted(at)) for at in range(start, end)
    ]


_FEW = [
    _rows(0, 0, 1),
    _rows(0, 1, 7) + _rows(1, 0, 5),
    _rows(1, 0, 2) + _rows(0, 7, 9),
    _rows(0, 9, 10),
    _rows(0, 10, 11),
]
_OUTPUTS = {1: lib.EDGE_LOGITS, 2: lib.EDGE_HIDDEN_STATE, 7: lib.EDGE_LOGITS | lib.EDGE_HIDDEN_STATE}
_SOME = [_rows(0, 0, 9, lambda at: _OUTPUTS.get(at, 0)), _rows(0, 9, 10), _rows(0, 10, 11)]
_LONG = [_rows(0, 0, MAX_GPU_CHUNK), _rows(1, 0, 1), _rows(0, MAX_GPU_CHUNK, MAX_GPU_CHUNK + 1)]
_DEEP = [
    *(_rows(1, at, at + 125, {0, 66, 499}.__contains__) for at in range(0, 500, 125)),
    # These rows attend to later ones too, across the end of a span.
    _rows(0, 0, 3)
    + [(*row, 0, 529 - row[1]) for row in _rows(1, 500, 530, {500, 511, 512, 529}.__contains__)],
    _rows(1, 530, 531),
    _rows(1, 531, 532),
]
# By family, or by format for those that need their own.
_PROBES: dict[str, list[tuple[Callable[[_Maker, KernelSpec], list[Value]], list[list[Row]]]]] = {
    "columns": [(_functions, _FEW), (_selection, _SOME)],
    "product": [(_product, _FEW)],
    "attention": [(_attention, _DEEP)],
    "recur": [(_recurrence, _FEW)],
    "CONVOLUTION": [(_convolution, _FEW)],
    "MAMBA2": [(_shared_keys_and_strips, _FEW), (_longest_loops, _LONG)],
    "DELTA_NET": [(_shared_keys_and_strips, _FEW), (_longest_loops, _LONG)],
}
