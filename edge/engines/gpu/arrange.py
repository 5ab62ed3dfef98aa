"""Decides where each thing lies when layers go to a GPU, and points both sides' operations there."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from edge._core import lib
from edge.engines.gpu.layers import crossing, numbered, offloaded
from edge.models.graph import Graph
from edge.models.ops import Buffer, Op, Ref
from edge.protocol.limits import MAX_BATCH, MAX_GPU_CHUNK, MAX_SEQUENCES

OP_BYTES = 160
SPAN = 512  # positions
SPAN_BYTES = 4 * (SPAN + 4)  # of scratch, for one head of one row
MOVE = (
    lib.EDGE_OP_SELECT + 1
)  # the GPU's own operation: `a` from the mailbox's `out`, or with format 1, to it
FIRST_HELD = len(Buffer)  # the number of the first buffer that the driver holds

# The mailbox: a count of dispatches, all the rows, those that want logits, page tables, and then values.
ROW_TABLES = (16, 16 + 16 * MAX_GPU_CHUNK)
PAGE_TABLES = 16 + 32 * MAX_GPU_CHUNK

_PIECE = 256 << 20  # a driver may find no room for a larger buffer
_SCRATCH = 4 << 20


class Matrix(NamedTuple):
    source: int  # its offset in the packed file
    size: int
    offset: int  # in its piece


class Share(NamedTuple):
    """One layer's part of each page, or of each sequence's state."""

    buffer: Buffer
    layer: int
    size: int


class Arrangement:
    """The held buffers are the `pieces`, and then the `shares`. Kernels address everything else in `work`."""

    def __init__(self, graph: Graph, weights: Path, layers: int, max_buffer: int, shared: bool) -> None:
        """With `shared` memory, the CPU reads the GPU's copy of the weights too."""
        ops = numbered(graph)
        on_gpu = offloaded(ops, layers)
        self.crossing = {layer: refs for layer, refs in crossing(ops).items() if layer <= layers}
        self.pieces: list[list[Matrix]] = []
        self.shares: list[Share] = []
        self.constants = bytearray(graph.constants)  # and the offloaded layers' vectors
        self._moved: dict[Ref, Ref] = {}
        self._move_weights(graph, weights, on_gpu, min(max_buffer, _PIECE))
        taken = {
            buffer: self._move_records(ops, buffer, size, layers)
            for buffer, size in ((Buffer.CACHE, graph.page_bytes), (Buffer.STATE, graph.state_bytes))
        }

        self.host = copy.copy(graph)
        self.host.constants = self.constants
        self.host.page_bytes -= taken[Buffer.CACHE]
        self.host.state_bytes -= taken[Buffer.STATE]
        moved = {old: new for old, new in self._moved.items() if shared or old.buffer != Buffer.WEIGHTS}
        self.host.ops = [op._replace(refs=tuple(map(moved.get, op.refs, op.refs))) for op in ops]

        # `work` holds the constants, activations, scratch, and then the table of operations.
        self._activations = len(self.constants)
        self.scratch = self._activations + graph.activation_bytes * MAX_GPU_CHUNK // MAX_BATCH
        heads = max((op.number for op in on_gpu if op.code == lib.EDGE_OP_ATTEND), default=0)
        span = heads * SPAN_BYTES
        self.scratch_bytes = max(min(_SCRATCH, span * MAX_GPU_CHUNK * 2), span * -(-graph.context // SPAN))
        self.table = self.scratch + self.scratch_bytes
        staged = {op.refs[0] for op in ops if op.code == lib.EDGE_OP_STAGE}
        assert not any(staged.intersection(refs) for refs in self.crossing.values())  # the two forms differ
        self.ops = [
            op._replace(refs=tuple(self.in_work(ref, ref in staged) for ref in op.refs)) for op in on_gpu
        ]

        self.pages = -(-graph.context // lib.EDGE_PAGE) if taken[Buffer.CACHE] else 0  # in a sequence's table
        self._values = PAGE_TABLES + 4 * MAX_SEQUENCES * self.pages
        self.mailbox_bytes = self._values + MAX_GPU_CHUNK * max(
            sum(ref.stride for ref in refs) for refs in self.crossing.values()
        )

    def in_work(self, ref: Ref, staged: bool = False) -> Ref:
        if ref.buffer != Buffer.ACTIVATIONS:
            return self._moved.get(ref, ref)
        offset = self._activations + ref.offset * MAX_GPU_CHUNK // MAX_BATCH
        return Ref(ref.buffer, ref.stride // lib.EDGE_QUAD if staged else ref.stride, offset)

    def in_mailbox(self, layer: int) -> list[tuple[Ref, int]]:
        """What crosses after that layer, and where."""
        places, offset = [], self._values
        for ref in self.crossing[layer]:
            places.append((ref, offset))
            offset += ref.stride * MAX_GPU_CHUNK
        return places

    def moves(self, layer: int) -> list[Op]:
        """Into the GPU after layer 0, and out of it after any other."""
        return [
            Op(MOVE, layer, int(layer > 0), refs=(Ref(stride=ref.stride, offset=offset), self.in_work(ref)))
            for ref, offset in self.in_mailbox(layer)
        ]

    def _move_weights(self, graph: Graph, path: Path, ops: Sequence[Op], most: int) -> None:
        """Vectors join the constants, so that an element-wise kernel finds all its operands in one buffer."""
        sizes = {Ref(offset=weight.offset): weight.size for weight in graph.weights.values()}
        used = most
        with path.open("rb") as file:
            for op in ops:
                for ref in op.refs:
                    if ref not in sizes or ref in self._moved:
                        continue
                    size = sizes[ref] + -sizes[ref] % 64
                    if op.code != lib.EDGE_OP_MATMUL:
                        self._moved[ref] = Ref(Buffer.CONSTANTS, offset=len(self.constants))
                        file.seek(ref.offset)
                        self.constants += file.read(size)
                        continue
                    if used + size > most:
                        self.pieces.append([])
                        used = 0
                    self._moved[ref] = Ref(FIRST_HELD + len(self.pieces) - 1, offset=used)
                    self.pieces[-1].append(Matrix(ref.offset, size, used))
                    used += size

    def _move_records(self, ops: Sequence[Op], buffer: Buffer, size: int, layers: int) -> int:
        """A buffer for each layer, since the CPU may be using another's. Returns the bytes taken."""
        refs: dict[int, set[Ref]] = {}
        for op in ops:
            for ref in op.refs:
                if ref.buffer == buffer:
                    refs.setdefault(min(op.layer, layers + 1), set()).add(ref)
        starts = [min(each).offset for each in refs.values()]
        for (layer, own), start, end in zip(refs.items(), starts, [*starts[1:], size], strict=False):
            number: int = buffer
            if layer <= layers:
                number = FIRST_HELD + len(self.pieces) + len(self.shares)
                self.shares.append(Share(buffer, layer, end - start))
            self._moved |= {ref: Ref(number, end - start, ref.offset - start) for ref in own}
        return sum(share.size for share in self.shares if share.buffer == buffer)
