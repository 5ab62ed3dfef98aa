"""Lays out a GPU's buffers for some layers, and points the CPU's and the GPU's operations at them."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from edge._core import ffi, lib
from edge.engines.gpu.layers import crossing, numbered, offloaded
from edge.models.cache_group import pages_for
from edge.models.graph import Graph
from edge.models.ops import CACHES, Buffer, Op, Ref
from edge.protocol.limits import MAX_GPU_CHUNK, MAX_SEQUENCES

OP_BYTES = 160
SPAN = 512  # positions
SPAN_BYTES = 4 * (SPAN + 4)  # of scratch, for one head of one row
FIRST_HELD = len(Buffer)  # the number of the first buffer that the driver holds

# Rows that need each other must be in one chunk. With more than this many, their step stays on the CPU.
LONGEST_RUN = 4096

_MOST_WEIGHT_BYTES = 256 << 20  # a driver may find no room for a larger buffer
_SCRATCH = 4 << 20
_OPERAND_F = 6  # its index in an operation's references


class Matrix(NamedTuple):
    source: Ref  # in the packed file, or in the adapter
    size: int
    offset: int  # in its weight buffer
    layer: int


class LayerBuffer(NamedTuple):
    """One layer's KV cache or recurrent state. `size` is its bytes in one page, or for one sequence."""

    buffer: Buffer
    layer: int
    size: int
    last_reader: int  # a later layer, if such layers share this one's KV cache


class Arrangement:
    """A kernel sees one large buffer at a time, as `held`: one of the `weight_buffers` or `layer_buffers`.

    Everything else that it addresses is in the buffer `work`.
    """

    def __init__(self, graph: Graph, weights: Path, layers: int, max_buffer: int, shared: bool) -> None:
        """With `shared` memory, the CPU reads the weights from the GPU's buffers, not from their file."""
        ops = numbered(graph)
        on_gpu = offloaded(ops, layers)
        results = [graph.hidden_state.ref] if graph.hidden_state and not graph.head_matrix else []
        self.crossing = {layer: refs for layer, refs in crossing(ops, results).items() if layer <= layers}
        self.rows = max(
            MAX_GPU_CHUNK, min(graph.longest_run + -graph.longest_run % 16, LONGEST_RUN)
        )  # in a chunk
        self.weight_buffers: list[list[Matrix]] = []
        self.layer_buffers: list[LayerBuffer] = []
        self.constants = bytearray(graph.constants)  # and the offloaded layers' vectors
        self.adapter = graph.adapter
        self._moved: dict[Ref, Ref] = {}
        self._move_weights(graph, weights, on_gpu, min(max_buffer, _MOST_WEIGHT_BYTES))
        self._codebooks = self._add_codebooks(on_gpu)
        taken = dict.fromkeys(graph.block_bytes, 0)
        on_host = [] if shared else [Buffer.WEIGHTS, Buffer.ADAPTER]
        if graph.whole_sequences:  # no layer reads another's keys, so each side has a KV cache of its own
            self._move_records(on_gpu, Buffer.CACHE, graph.block_bytes[Buffer.CACHE], layers)
            self.layer_buffers = [each._replace(last_reader=each.layer) for each in self.layer_buffers]
            on_host.append(Buffer.CACHE)
        else:
            for buffer, size in graph.block_bytes.items():
                taken[buffer] = self._move_records(ops, Buffer(buffer), size, layers)

        self.host = copy.copy(graph)
        self.host.constants = self.constants
        self.host.cache_groups = [
            group._replace(page_bytes=group.page_bytes - taken[buffer])
            for group, buffer in zip(graph.cache_groups, CACHES, strict=False)
        ]
        self.host.state_bytes -= taken[Buffer.STATE]
        moved = {old: new for old, new in self._moved.items() if old.buffer not in on_host}
        self.host.ops = [op._replace(refs=tuple(map(moved.get, op.refs, op.refs))) for op in ops]

        # `work` holds the constants, activations, scratch, and then the table of operations.
        self._activations: dict[Ref, Ref] = {}
        self.scratch = self._place_activations(on_gpu, len(self.constants))
        heads = max((op.number for op in on_gpu if op.code == lib.EDGE_OP_ATTENTION), default=0)
        span = heads * SPAN_BYTES
        self.scratch_bytes = max(min(_SCRATCH, span * MAX_GPU_CHUNK * 2), span * -(-graph.context // SPAN))
        self.table = self.scratch + self.scratch_bytes
        # In each of a sequence's page tables. It has one for each cache group, side by side.
        self.pages = (
            pages_for(graph.context) if any(each.buffer in CACHES for each in self.layer_buffers) else 0
        )
        self.ops = [self._as_launched(op) for op in map(self._with_page_table, on_gpu)]

        # The staging buffer holds a count of dispatches, the place of an operation that a kernel didn't know,
        # all the rows, those that want an output, the page tables, and then activations.
        self.row_tables, self.page_tables = (16, 16 + 16 * self.rows), 16 + 32 * self.rows
        self._values = self.page_tables + 4 * MAX_SEQUENCES * len(graph.cache_groups) * self.pages
        self.staging_bytes = self._values + self.rows * max(
            sum(ref.stride for ref in refs) for refs in self.crossing.values()
        )

    def in_work(self, ref: Ref) -> Ref:
        return self._activations[ref] if ref.buffer == Buffer.ACTIVATIONS else self._moved.get(ref, ref)

    def in_staging(self, layer: int) -> list[tuple[Ref, int]]:
        """The activations that pass between CPU and GPU after that layer, with their offsets."""
        places, offset = [], self._values
        for ref in self.crossing[layer]:
            places.append((ref, offset))
            offset += ref.stride * self.rows
        return places

    def moves(self, layer: int) -> list[Op]:
        """The copies into the GPU after layer 0, or out of it after any other layer."""
        copy_op = Op(lib.EDGE_OP_STAGING_COPY, layer, int(layer > 0))
        return [
            copy_op._replace(refs=(Ref(stride=ref.stride, offset=offset), self.in_work(ref)))
            for ref, offset in self.in_staging(layer)
        ]

    def _add_codebooks(self, ops: Sequence[Op]) -> dict[int, Ref]:
        """Adds those that the products need to the constants. Returns their places, by layout."""
        places = {}
        for layout in sorted({op.format for op in ops if op.code == lib.EDGE_OP_MATMUL}):
            if entries := lib.edge_codebook_entries(layout):
                places[layout] = Ref(Buffer.CONSTANTS, 0, len(self.constants))
                self.constants += ffi.buffer(lib.edge_codebook(layout), 2 * entries)[:]
        return places

    def _as_launched(self, op: Op) -> Op:
        """The operation with the GPU's addresses. A product's operands c and d are kept for a fused sum."""
        refs = tuple(map(self.in_work, op.refs))
        if op.code == lib.EDGE_OP_MATMUL and op.format in self._codebooks:
            refs = (*refs[:3], Ref(), Ref(), self._codebooks[op.format])
        return op._replace(refs=refs)

    def _place_activations(self, ops: Sequence[Op], offset: int) -> int:
        """Makes room for a chunk of each activation that the GPU uses or passes on. Returns their end."""
        crossing = {ref for refs in self.crossing.values() for ref in refs}
        quantised = {op.refs[0] for op in ops if op.code == lib.EDGE_OP_QUANTISE_INPUT}
        assert quantised.isdisjoint(crossing)  # the CPU interleaves four rows of them, and the GPU doesn't
        used = {ref for op in ops for ref in op.refs if ref.buffer == Buffer.ACTIVATIONS}
        for ref in sorted(used | crossing):
            stride = ref.stride // lib.EDGE_QUAD if ref in quantised else ref.stride
            self._activations[ref] = Ref(ref.buffer, stride, offset)
            offset += stride * self.rows
        return offset

    def _with_page_table(self, op: Op) -> Op:
        """Kernels add operand f's offset to that of a sequence's first page table."""
        if not any(ref.buffer == Buffer.WINDOW_CACHE for ref in op.refs):
            return op
        unused = [Ref()] * (_OPERAND_F - len(op.refs))
        return op._replace(refs=(*op.refs, *unused, Ref(Buffer.PAGE_TABLE, offset=4 * self.pages)))

    def _move_weights(self, graph: Graph, path: Path, ops: Sequence[Op], most: int) -> None:
        """Vectors join the constants, so that an element-wise kernel finds all its operands in one buffer."""
        sizes = {Ref(offset=weight.offset): weight.size for weight in graph.weights.values()}
        for a, b, _ in graph.adapter.updates.values() if graph.adapter else ():
            sizes |= {Ref(Buffer.ADAPTER, offset=each.offset): each.size for each in (a, b)}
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
                        self.weight_buffers.append([])
                        used = 0
                    self._moved[ref] = Ref(FIRST_HELD + len(self.weight_buffers) - 1, offset=used)
                    self.weight_buffers[-1].append(Matrix(ref, size, used, op.layer))
                    used += size

    def _move_records(self, ops: Sequence[Op], buffer: Buffer, size: int, layers: int) -> int:
        """A buffer for each layer, since the CPU may be using another's. Returns the bytes taken."""
        users: dict[Ref, list[int]] = {}  # layers. The first one writes it
        for op in ops:
            for ref in op.refs:
                if ref.buffer == buffer:
                    users.setdefault(ref, []).append(op.layer)
        refs: dict[int, set[Ref]] = {}
        for ref, (writer, *_) in users.items():
            refs.setdefault(min(writer, layers + 1), set()).add(ref)
        starts = [min(each).offset for each in refs.values()]
        for (layer, own), start, end in zip(refs.items(), starts, [*starts[1:], size], strict=False):
            number: int = buffer
            if layer <= layers:
                number = FIRST_HELD + len(self.weight_buffers) + len(self.layer_buffers)
                last_reader = max(users[ref][-1] for ref in own)
                self.layer_buffers.append(LayerBuffer(buffer, layer, end - start, last_reader))
            self._moved |= {ref: Ref(number, end - start, ref.offset - start) for ref in own}
        return sum(layer_buffer.size for layer_buffer in self.layer_buffers if layer_buffer.buffer == buffer)
