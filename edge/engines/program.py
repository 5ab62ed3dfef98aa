"""A graph, loaded into the core with its buffers."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge._core import ffi, lib
from edge.board.isa import kernels_for
from edge.config.phase import Phase
from edge.engines.block_pool import Bytes, HostPart, Part
from edge.engines.expert_cache import ExpertCache
from edge.engines.memory import Allocator, HostMemory
from edge.engines.protocol import Mask
from edge.engines.rows import Row, Rows, as_rows
from edge.errors import DeviceError, ModelError, RequestError, SettingsError
from edge.models.cache_group import pages_for
from edge.models.graph import Graph, Value
from edge.models.ops import CACHES, Buffer, Ref


class ProgramSpec(NamedTuple):
    """What a program is made from, wherever its layers run."""

    graph: Graph
    weights: Path
    isa: str
    context: int
    sequences: int
    allocator: Allocator = HostMemory()
    spare_pages: tuple[int, ...] = (0, 0)  # of each cache group, for snapshots
    experts: ExpertCache | None = None  # if they are read from disk


class Program:
    def __init__(self, spec: ProgramSpec, more_buffers: Sequence[Buffer] = ()) -> None:
        """`more_buffers` says what each one after the usual ones holds. Bind them before a step uses them."""
        graph, weights, isa, context, sequences, allocator, spare_pages, self._experts = spec
        kernels = kernels_for(isa)
        pages, groups = pages_for(context), graph.cache_groups  # `pages` is for one sequence
        # A sliding window never touches most of these pages, so they take addresses but no memory.
        pools = [
            (sequences * pages + spare, group.page_bytes)
            for group, spare in zip(groups, spare_pages, strict=False)
        ]
        caches = [
            allocator.zeros(count * size, dense=True) for count, size in [*pools, (0, 0)][: len(CACHES)]
        ]
        self.max_rows = graph.max_rows
        self.layers = graph.ops[-1].layer + 1
        self.buffers = {
            Buffer.WEIGHTS: allocator.weights(
                weights, spec.experts.sparse if spec.experts else graph.lookup_tables
            ),
            Buffer.CONSTANTS: allocator.zeros(len(graph.constants)),
            Buffer.ACTIVATIONS: allocator.zeros(graph.activation_bytes),
            Buffer.LOGITS: allocator.zeros(graph.logits_stride * self.max_rows),
            **dict(zip(CACHES, caches, strict=True)),
            Buffer.PAGE_TABLE: allocator.zeros(len(groups) * sequences * pages * 4),
            Buffer.STATE: allocator.zeros(sequences * graph.state_bytes, dense=True),
            Buffer.VECTORS: allocator.zeros(self.max_rows * 4 * graph.ops[0].width),
            Buffer.ADAPTER: _aligned(graph.adapter.data, allocator) if graph.adapter else allocator.zeros(0),
        }
        self.buffers[Buffer.CONSTANTS][:] = memoryview(graph.constants)
        self.logits = (
            self.buffers[Buffer.LOGITS].view(np.float32).reshape(self.max_rows, graph.logits_stride // 4)
        )
        self.vectors = self.buffers[Buffer.VECTORS].view(np.float32).reshape(self.max_rows, -1)
        self.wants_hidden_states = False  # set it when any row may, so that other steps needn't look
        self.hidden_states: list[NDArray[np.float32]] = []  # [rows, width] for each part of a step
        self._hidden_state = graph.hidden_state
        self.page_tables = self.buffers[Buffer.PAGE_TABLE].view(np.uint32).reshape(-1, sequences, pages)
        shapes = [*zip(CACHES, pools, strict=False), (Buffer.STATE, (sequences, graph.state_bytes))]
        self.parts: dict[Buffer, list[Part]] = {  # of each KV cache's pages, and of the recurrent states
            buffer: [HostPart(self.buffers[buffer].reshape(shape))] for buffer, shape in shapes
        }
        self.ops = ffi.new("edge_op[]", [op.fields() for op in graph.ops])
        limits = {
            "max_rows": self.max_rows,
            "context": context,
            "sequences": sequences,
            "head": graph.head,
            "vectors": Ref(Buffer.VECTORS, self.vectors.strides[0]),
            "groups": [
                (count, Ref(Buffer.PAGE_TABLE, pages * 4, number * sequences * pages * 4))
                for number, (count, _) in enumerate(pools)
            ],
            "group_of": [int(kind == Buffer.WINDOW_CACHE) for kind in (*Buffer, *more_buffers)],
        }
        addresses = [ffi.from_buffer(self.buffers[buffer]) for buffer in Buffer]
        addresses += [ffi.NULL] * len(more_buffers)
        if len(addresses) > lib.EDGE_MAX_BUFFERS:
            raise DeviceError(f"the layers need more than {lib.EDGE_MAX_BUFFERS} buffers")
        self.limits = ffi.new("edge_limits *", limits)
        made = ffi.new("edge_program **")
        status = lib.edge_program_new(
            made, kernels, self.ops, len(self.ops), addresses, len(addresses), self.limits
        )
        if status == lib.EDGE_UNKNOWN_OPERATION:
            raise ModelError("the model has an operation, or a format of one, that the core doesn't know")
        if status == lib.EDGE_NO_MEMORY:
            raise SettingsError("out of memory; try a smaller context")
        self._program = ffi.gc(made[0], lib.edge_program_free)
        if self._experts:
            lib.edge_program_stream(self._program, self._experts.handle)

    def step(
        self, rows: Rows | Sequence[Row], phase: Phase, first_layer: int = 0, end_layer: int | None = None
    ) -> None:
        rows, end = as_rows(rows), self.layers if end_layer is None else end_layer
        if len(rows) > self.max_rows:
            raise RequestError(f"a step has more tokens than it can hold: {len(rows)}, for {self.max_rows}")
        records = ffi.from_buffer("edge_row[]", rows.view(np.uint8))
        status = lib.edge_step(self._program, records, len(rows), first_layer, end, _placement(phase)[0])
        if self._experts and status == lib.EDGE_READ_FAILED:
            raise self._experts.failure()
        _check(status, phase)
        if self.wants_hidden_states and end == self.layers:
            self._read_hidden_states(rows)

    def _read_hidden_states(self, rows: Rows) -> None:
        """Add to `hidden_states` what these rows, which have just been through the last layer, asked for."""
        outputs = rows["outputs"]
        wants = outputs[outputs != 0] & lib.EDGE_HIDDEN_STATE != 0
        states = self._head_input[: len(wants)][wants]
        states += 0  # turns -0 into 0. The contract leaves the sign of an activation's zero open
        self.hidden_states.append(states)

    def run_head(self, states: NDArray[np.float32], phase: Phase, allowed: Mask | None) -> None:
        self._head_input[: len(states)] = states
        bits = ffi.NULL if allowed is None else ffi.from_buffer("uint32_t[]", allowed)
        _check(lib.edge_run_head(self._program, len(states), bits, _placement(phase)[0]), phase)

    def score_tiles(
        self, sketch: Any, inputs: NDArray[np.float32], bias: NDArray[np.float32], phase: Phase
    ) -> NDArray[np.float32]:
        """`sketch` is an edge_sketch. Returns each tile's greatest result, [inputs, tiles]."""
        best = np.empty((len(inputs), len(bias) // lib.EDGE_TILE), np.float32)
        x, b, out = (ffi.from_buffer("float[]", each) for each in (inputs, bias, best))
        _check(
            lib.edge_score_tiles(self._program, sketch, x, len(inputs), b, out, _placement(phase)[0]), phase
        )
        return best

    def commit(self, sequence: int, length: int, logged: int) -> None:
        lib.edge_commit(self._program, sequence, length, logged)

    def activations(self, value: Value) -> NDArray[np.float32]:
        """A value's place in their buffer, [row, width]."""
        (_, stride, offset), width = value
        rows = self.buffers[Buffer.ACTIVATIONS][offset:][: stride * self.max_rows].view(np.float32)
        return rows.reshape(self.max_rows, -1)[:, :width]

    @cached_property
    def _head_input(self) -> NDArray[np.float32]:
        assert self._hidden_state
        return self.activations(self._hidden_state)

    def bind(self, buffer: int, memory: Bytes) -> None:
        lib.edge_program_bind(self._program, buffer, ffi.from_buffer(memory))

    def close(self) -> None:
        """Frees a GPU's memory, if there is any. Host memory is freed once nothing refers to it."""

    def read_weights(self, phase: Phase) -> None:
        weights = ffi.from_buffer(self.buffers[Buffer.WEIGHTS])
        _check(lib.edge_read_memory(self._program, weights, len(weights), _placement(phase)[0]), phase)


def _aligned(data: Bytes, allocator: Allocator) -> Bytes:
    """An array that was sent to a child process no longer starts at a cache line."""
    if data.ctypes.data % 64 == 0:
        return data
    copy = allocator.zeros(data.size)
    copy[:] = data
    return copy


@lru_cache(maxsize=256)
def _placement(phase: Phase) -> tuple[Any, Any]:
    """The C struct, and the array of CPUs that must live as long as it does."""
    cpus = ffi.new("uint32_t[]", phase.cpus)
    return ffi.new("edge_placement *", (phase.threads, len(cpus), cpus)), cpus


def _check(status: int, phase: Phase) -> None:
    if status == lib.EDGE_NO_THREADS:
        raise SettingsError(f"can't start {phase.threads} threads")
    if status == lib.EDGE_NO_MEMORY:
        raise SettingsError("out of memory; try fewer replies at once, or set speculate to false")
    if status == lib.EDGE_BAD_ROW:
        raise RequestError("a step has a token outside the vocabulary, or a position outside the context")
