"""Where a list of operations can be cut between the GPU and the CPU, and what crosses each cut."""

from collections.abc import Iterable, Sequence

from edge._core import lib
from edge.errors import DeviceError
from edge.models.graph import Graph
from edge.models.ops import Op, Ref


def numbered(graph: Graph) -> list[Op]:
    """The operations, with their layers counted from 1. The embedding becomes layer 0, and the output head
    gets a last layer of its own.

    Those two stay on the CPU. Reading the head is bound by the memory bus, which the GPU shares, and a prompt
    needs it for one token only.
    """
    ops = graph.ops
    start = max(i for i, op in enumerate(ops) if op.code in (lib.EDGE_OP_EMBED, lib.EDGE_OP_ANGLES)) + 1
    assert not any(ref.buffer in graph.block_bytes for op in ops[:start] for ref in op.refs)
    output = ops[-1].layer + 2
    return [
        op._replace(layer=0 if i < start else op.layer + 1 if i < graph.head else output)
        for i, op in enumerate(ops)
    ]


def layers_before_experts(graph: Graph) -> int:
    """The most layers that a GPU can take. It runs a model's first layers, and has no kernels for experts."""
    routers = (op.layer for op in graph.ops if op.code == lib.EDGE_OP_ROUTE)
    return next(routers, graph.ops[-1].layer + 1)


def offloaded(ops: Sequence[Op], layers: int) -> list[Op]:
    """Those of the `numbered` operations that a GPU runs."""
    chosen = [op for op in ops if 0 < op.layer <= layers]
    for op in chosen:
        if op.gpu_kernel is None:
            raise DeviceError(f"no GPU kernel runs the operation {op.name}, which layer {op.layer - 1} has")
        if op.width % 4 and op.code != lib.EDGE_OP_MATMUL:
            raise DeviceError(f"its kernels need heads of a multiple of 4 values, and these have {op.width}")
    return chosen


def crossing(ops: Sequence[Op], results: Iterable[Ref]) -> dict[int, list[Ref]]:
    """For each layer, the activations that those after it read. `results` are read after the last."""
    live = set(results)
    result = {ops[-1].layer: sorted(live)}
    for before, op in zip(ops[-2::-1], ops[::-1], strict=False):
        live = live - op.activations("writes") | op.activations("reads")
        if before.layer != op.layer:
            result[before.layer] = sorted(live)
    return result
