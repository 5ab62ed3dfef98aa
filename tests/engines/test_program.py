"""How the core and the GPU's planner treat a list of operations, written here by hand."""

import numpy as np
import pytest

from edge._core import lib
from edge.config.phase import Phase
from edge.engines.gpu.launches import lower
from edge.engines.gpu.layers import offloaded
from edge.engines.program import Program, ProgramSpec
from edge.errors import DeviceError, ModelError
from edge.formats.packed import PackedWeight
from edge.models.graph import Graph, Value
from edge.models.ops import Buffer, Op, Ref

WIDTH = 256


@pytest.fixture
def weights(tmp_path):
    path = tmp_path / "weights"
    path.write_bytes(np.random.default_rng(0).standard_normal(WIDTH * WIDTH, np.float32).tobytes())
    return path


def product():
    """A graph that multiplies a token's embedding by a matrix, and the value that holds the result."""
    graph = Graph({"w": PackedWeight("F32", WIDTH, WIDTH, 0, 4 * WIDTH * WIDTH)}, "q8", 64)
    graph.matmul(graph.embed("w"), "w")
    graph.finish()
    return graph, Value(graph.ops[-1].refs[0], WIDTH)


@pytest.mark.parametrize(
    "op",
    [
        Op(lib.EDGE_OPCODES, 0),
        Op(lib.EDGE_OP_STAGING_COPY, 0),
        Op(lib.EDGE_OP_MAP, 0, format=lib.EDGE_FUNCTIONS),
        Op(lib.EDGE_OP_RECURRENCE, 0, format=lib.EDGE_RECURRENCES),
        Op(lib.EDGE_OP_MATMUL, 0, format=lib.EDGE_LAYOUTS),
    ],
)
def test_the_core_refuses_an_operation_that_it_does_not_have(weights, op):
    graph, _ = product()
    graph.ops.append(op)
    with pytest.raises(ModelError, match="the core doesn't know"):
        Program(ProgramSpec(graph, weights, "scalar", 64, 1))


def test_an_operation_without_a_gpu_kernel_is_not_offloaded():
    with pytest.raises(DeviceError, match="no GPU kernel"):
        offloaded([Op(lib.EDGE_OP_EMBED, 1, width=16)], 1)


def test_a_view_into_a_product_waits_for_the_whole_product(weights):
    """In one stage, the task for the first columns would read the last 16 before they are computed."""
    graph, result = product()
    out = Ref(Buffer.ACTIVATIONS, result.ref.stride, graph.activation_bytes)
    view = result.ref._replace(offset=result.ref.offset + 4 * 16)
    graph.activation_bytes *= 2
    graph.ops.append(Op(lib.EDGE_OP_MAP, 0, lib.EDGE_ADD, WIDTH, refs=(out, view, view)))
    program = Program(ProgramSpec(graph, weights, "scalar", 64, 1))
    program.step([(0, at % 64, at, True) for at in range(128)], Phase(1, (), 128))

    def first_row(ref):
        return program.buffers[Buffer.ACTIVATIONS][ref.offset :].view(np.float32)[: WIDTH - 16]

    assert first_row(view).all()
    assert first_row(out).tobytes() == (2 * first_row(view)).tobytes()


@pytest.mark.parametrize(("offset", "launches"), [(0, 1), (64, 2)])
def test_a_gpu_launch_passes_on_values_only_within_the_same_columns(offset, launches):
    a, b, c = (Ref(Buffer.ACTIVATIONS, 1024, index << 20) for index in range(3))
    view = b._replace(offset=b.offset + offset)
    ops = [Op(lib.EDGE_OP_MAP, 1, lib.EDGE_SIGMOID, 128, refs=refs) for refs in ((b, a), (c, view))]
    assert len(lower(ops, 0)[1]) == launches
