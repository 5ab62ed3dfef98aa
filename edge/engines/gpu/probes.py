"""Small programs that take one family of kernels through its hard cases. Their inputs are seeded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edge._core import lib
from edge.engines.gpu.variants import KernelSpec
from edge.engines.program import Row
from edge.formats.blocks import BLOCK_TYPES
from edge.formats.checkpoint import Tensor
from edge.formats.floats import FLOAT_TYPES, narrow
from edge.formats.pack import pack_matrix
from edge.formats.packed import PackedWeight
from edge.models.graph import Graph, Value
from edge.protocol.limits import MAX_GPU_CHUNK

CONTEXT = 576  # more than a span
_TOKENS = 48

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Probe:
    """Layer 0 is for the GPU. Layer 1 only keeps its results, an operation for each."""

    graph: Graph
    weights: Path
    steps: list[list[Row]]  # of two sequences, each within a chunk


class _Maker:
    def __init__(self, kv: str) -> None:
        self.random = np.random.default_rng(0)
        self.weights: dict[str, PackedWeight] = {}
        self.graph = Graph(self.weights, kv, CONTEXT)
        self.content = bytearray(64)

    def normal(self, *shape: int) -> Floats:
        return self.random.standard_normal(shape, np.float32)

    def input(self, values: Floats) -> Value:
        """An embedding of [token, column]. Unlike packing, this keeps values below the contract's cut."""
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
            exponents = np.ascontiguousarray(kind.decode(pool).scales).view("<u2") >> 10 & 31
            data = pool[(exponents < 5).all(axis=1)][:count]
        tensor = Tensor("probe", layout, (rows, columns), data.view(np.uint8).ravel())
        return self._add(layout, rows, columns, b"".join(part.tobytes() for part in pack_matrix(tensor)))

    def _add(self, layout: str, rows: int, columns: int, data: bytes) -> str:
        name = str(len(self.weights))
        self.weights[name] = PackedWeight(layout, rows, columns, len(self.content), len(data))
        self.content += data + bytes(-len(data) % 64)
        return name


def probes(spec: KernelSpec, folder: Path) -> Iterator[Probe]:
    """They share one file of weights, so each must be run before the next is made."""
    for build, steps in _PROBES[spec.family]:
        maker = _Maker(spec.format_name.lower() if spec.family == "attention" else "q8")
        layers = maker.graph.layers(2)
        next(layers)
        results = build(maker, spec)
        next(layers)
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
    # Just short of a tie: wrong if the product is rounded, and also if the sum is, even to float64.
    operands[:, :, 0] = np.array([[1 + 2**-23], [(1 - 2**-23) * 2**-24], [1 + 2**-23]])
    operands[:, :, 1] = operands[:, :, 0] * np.array([[-1], [1], [-1]])
    a, b, c, turned, gaining = map(maker.input, [*operands, *operands[1:]])
    (angles,) = maker.inputs(32)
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
        *(function(a, b) for function in (graph.glu, graph.swiglu, graph.geglu)),
        *(graph.rms_norm(a, maker.vector(size), 1e-5) for size in (width, 48)),
        *(graph.layer_norm(a, "norm", 1e-5, size) for size in (width, 8)),
    ]


def _selection(maker: _Maker, spec: KernelSpec) -> list[Value]:
    a, b, c = maker.inputs(48, 48, 16)
    product = maker.graph.multiply(a, b)
    maker.graph.select_output_rows(a, product, c)
    return [maker.graph.multiply(a, product), c]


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
    return [graph.attend(queries, cache, window) for window in (0, 70, 9)]


def _recurrence(maker: _Maker, spec: KernelSpec) -> list[Value]:
    graph, operands = maker.graph, maker.inputs(*[48] * 6)
    operands[3] = graph.sigmoid(operands[3])  # a decay
    operands[4:] = (graph.unit_length(operand, 24) for operand in operands[4:])
    return [graph.recur(spec.format_name, *operands, size=24)]


def _rows(sequence: int, start: int, end: int, wanted: Callable[[int], bool] = lambda _: True) -> list[Row]:
    return [
        (sequence, at, (7 * at + at // 31 + 5 * sequence) % _TOKENS, wanted(at)) for at in range(start, end)
    ]


_FEW = [_rows(0, 0, 1), _rows(0, 1, 7) + _rows(1, 0, 5), _rows(1, 0, 2) + _rows(0, 7, 9), _rows(0, 9, 10)]
_DEEP = [
    *(_rows(1, at, at + MAX_GPU_CHUNK, {0, 66, 511}.__contains__) for at in range(0, 512, MAX_GPU_CHUNK)),
    _rows(0, 0, 3) + _rows(1, 512, 530, {512, 529}.__contains__),
    _rows(1, 530, 531),
]
_PROBES = {
    "columns": [(_functions, _FEW), (_selection, [_rows(0, 0, 9, {1, 2, 7}.__contains__), _rows(0, 9, 10)])],
    "product": [(_product, _FEW)],
    "attention": [(_attention, _DEEP)],
    "recur": [(_recurrence, _FEW)],
}
