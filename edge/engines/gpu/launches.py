"""Gathers a GPU's operations into as few launches as their dependencies allow. Each costs Mali 41 µs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from edge._core import lib
from edge.engines.gpu.arrange import FIRST_HELD, SPAN, SPAN_BYTES
from edge.models.ops import Buffer, Op, Ref
from edge.protocol.limits import MAX_GPU_CHUNK

_LOOP_TURNS = 40_000  # iterations in one work-item. lavapipe silently ends all loops after 65,535


class Launch(NamedTuple):
    """The fields of C's edge_launch, with the kernel by its name."""

    kernel: str
    first: int  # in the table of operations
    ops: int
    sides: int
    held: int = 0
    items: int = 0
    span_items: int = 0
    tile: int = 1  # a product's is chosen later
    most_rows: int = MAX_GPU_CHUNK
    most_spans: int = 0
    followers: int = 0
    scratch: int = 0
    work: float = 0
    span_work: float = 0


@dataclass
class _Group:
    kind: tuple[object, ...]
    ops: list[Op] = field(default_factory=list)


def lower(ops: Sequence[Op], first: int, rows: int = MAX_GPU_CHUNK) -> tuple[list[Op], list[Launch]]:
    """The operations as kernels read them, and their launches.

    `first` is their place in the GPU's list, and `rows` the most in a chunk.
    """
    groups: list[_Group] = []
    for op in _with_sums(ops):
        kernel = op.gpu_kernel
        kind = (kernel,) if kernel == "columns" else (kernel, op.format, _held(op))
        if not (groups and groups[-1].kind == kind and all(_joins(each, op) for each in groups[-1].ops)):
            groups.append(_Group(kind))
        groups[-1].ops.append(op)
    table: list[Op] = []
    launches: list[Launch] = []
    for group in groups:
        launches += _launches(str(group.kind[0]), group.ops, first + len(table), rows)
        table += map(_padded, group.ops)
    return table, launches


def _with_sums(ops: Sequence[Op]) -> list[Op]:
    """Fuses each matrix product with an addition that follows it, such as the residual's."""
    result: list[Op] = []
    for op in ops:
        last = result[-1] if result else op
        adds = op.code == lib.EDGE_OP_MAP and op.format == lib.EDGE_ADD and op.width == last.width
        if (
            adds
            and last.code == lib.EDGE_OP_MATMUL
            and not last.window
            and op.refs[1:].count(last.refs[0]) == 1
        ):
            (other,) = set(op.refs[1:]) - {last.refs[0]}
            result[-1] = last._replace(window=1, refs=(*last.refs[:3], other, op.refs[0], *last.refs[5:]))
        else:
            result.append(op)
    return result


def _held(op: Op) -> int:
    return max(max(ref.buffer for ref in op.refs) - FIRST_HELD, 0)


def _written(op: Op) -> set[Ref]:
    fused_sum = op.refs[4:5] if op.code == lib.EDGE_OP_MATMUL else ()
    return op.activations("writes").union(fused_sum)


def _overlap(a: Ref, b: Ref) -> bool:
    ends = (ref.offset + ref.stride * MAX_GPU_CHUNK for ref in (a, b))
    return a.buffer == b.buffer == Buffer.ACTIVATIONS and max(a.offset, b.offset) < min(ends)


def _joins(earlier: Op, op: Op) -> bool:
    """Whether one launch may run both. In `columns`, a work-item takes its own 32 columns through all the
    operations in order, so they may pass values on. In the other kernels, operations run side by side.
    """
    if earlier.code in (lib.EDGE_OP_SELECT_ROWS, lib.EDGE_OP_ATTENTION):
        return False
    whole = earlier.activations("whole") | op.activations("whole")
    return all(
        op.gpu_kernel == "columns" and written == used and used not in whole
        for writer, user in ((earlier, op), (op, earlier))
        for written in _written(writer)
        for used in user.refs
        if _overlap(written, used)
    )


def _padded(op: Op) -> Op:
    """A function's kernel reads three operands, whether or not it uses them."""
    return op._replace(refs=(*op.refs, op.refs[1], op.refs[1])) if op.code == lib.EDGE_OP_MAP else op


def _launches(kernel: str, ops: list[Op], first: int, rows: int) -> list[Launch]:
    """`work` is rough. It only has to keep submissions short."""
    launch = Launch(kernel, first, len(ops), len(ops), _held(ops[0]), most_rows=rows)
    columns = [op.width * max(op.number, 1) for op in ops]
    if kernel == "columns":
        return [launch._replace(sides=1, items=-(-max(columns) // 32), work=64 * sum(columns))]
    if kernel == "product":
        floats = ops[0].format <= lib.EDGE_BF16
        launch = launch._replace(
            items=max(op.width for op in ops) // 4, work=sum(columns) * (8 if floats else 1)
        )
        return [launch._replace(kernel="float_product") if floats else launch]
    if kernel == "recur":
        # The values that the state holds for each channel. A work-item goes through them up to twice a row.
        depth = max(lib.edge_state_bytes(op.format, op.width, op.window) // (4 * op.width) for op in ops)
        rows = _LOOP_TURNS // (2 * depth + 4)
        return [
            launch._replace(items=max(columns) // 4, tile=0, most_rows=rows, work=32 * depth * sum(columns))
        ]
    if kernel == "move":
        items = max(ref.stride for op in ops for ref in op.refs) // 16
        return [launch._replace(items=items, tile=int(ops[0].code == lib.EDGE_OP_STAGING_COPY))]
    assert kernel == "prepare", f"no launch is defined for the kernel {kernel}"
    heads = max(op.number or 2 * op.kv_heads for op in ops)
    launch = launch._replace(items=heads, work=256 * heads * ops[0].width)
    return [
        launch,
        *(_attention(ops[-1], first + len(ops) - 1) if ops[-1].code == lib.EDGE_OP_ATTENTION else ()),
    ]


def _attention(op: Op, index: int) -> list[Launch]:
    heads, size = op.number, op.width
    spans = (op.window - 1) // SPAN + 2 if op.window else 2**32 - 1
    launch = Launch("", index, 1, 1, _held(op), most_spans=spans)
    work = heads * SPAN * (size * (4 if op.format == lib.EDGE_KV_Q8 else 32) + 128)
    return [
        launch._replace(
            kernel="score",
            span_items=heads * SPAN // 16,
            followers=2,
            scratch=heads * SPAN_BYTES // 4,
            span_work=work,
        ),
        launch._replace(kernel="weigh", span_items=heads),
        launch._replace(kernel="mix", items=heads * size // 4),
    ]
