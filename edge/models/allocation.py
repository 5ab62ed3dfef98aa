"""Allocates the activations. Memory is reused after its last reader, to keep a step in the CPU's caches."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from edge._core import lib
from edge.models.ops import Buffer, Op, Ref


def place(
    ops: Sequence[Op], sizes: Sequence[int], strides: Mapping[int, int]
) -> tuple[list[Op], int, dict[Ref, Ref]]:
    """The operations with their final references, the size of the activations' buffer, and where each went.

    On entry, an activation's offset is its index in `sizes`, and on return it is in bytes. Only activations
    of one shape share memory, so that threads at different operations of a stage never overlap.
    """
    last_use = {ref: index for index, op in enumerate(ops) for ref in op.refs}
    placed = {ref: ref._replace(stride=strides[ref.buffer]) for ref in last_use if ref.buffer in strides}
    ending = defaultdict(list)
    for ref, index in last_use.items():
        if ref.buffer == Buffer.ACTIVATIONS:
            ending[index].append(ref)

    free: defaultdict[tuple[int, int], list[Ref]] = defaultdict(list)
    total = 0

    def release(refs: list[Ref]) -> None:
        for ref in refs:
            free[ref.stride, sizes[ref.offset]].append(placed[ref])
        refs.clear()

    result = []
    for index, op in enumerate(ops):
        out = op.refs[0]
        if out.buffer == Buffer.ACTIVATIONS and out not in placed:
            if op.code == lib.EDGE_OP_MAP and last_use[out] > index:  # it can work in place
                release(ending[index])
            if spare := free[out.stride, sizes[out.offset]]:
                placed[out] = spare.pop()
            else:
                placed[out] = out._replace(offset=total)
                total += sizes[out.offset]
        release(ending[index])
        result.append(Op(*op[:-1], tuple(map(placed.get, op.refs, op.refs))))
    return result, total, placed
