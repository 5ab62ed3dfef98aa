"""A graph, loaded into the core with its buffers."""

from collections.abc import Sequence
from functools import lru_cache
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
from edge.errors import DeviceError, ModelError, RequestError, SettingsError
from edge.models.graph import Graph
from edge.models.ops import Buffer, Ref
from edge.protocol.limits import MAX_BATCH

# The fields of edge_row: sequence, position, token, outputs, vector and ahead. The last two may be left out.
Row = tuple[int, ...]


class ProgramSpec(NamedTuple):
    """What a program is made from, wherever its layers run."""

    graph: Graph
    weights: Path
    isa: str
    context: int
    sequences: int
    allocator: Allocator = HostMemory()
    spare_pages: int = 0  # of the KV cache, for snapshots
    experts: ExpertCache | None = None  # if they are read from disk


class Program:
    def __init__(self, spec: ProgramSpec, more_buffers: int = 0) -> None:
        """`more_buffers` follow the usual ones, and must be bound before a step uses them."""
        graph, weights, isa, context, sequences, allocator, spare_pages, self._experts = spec
        kernels = kernels_for(isa)
        pages = -(-context // lib.EDGE_PAGE)  # of one sequence
        all_pages = sequences * pages + spare_pages
        self.layers = graph.ops[-1].layer + 1
        self.buffers = {
            Buffer.WEIGHTS: allocator.weights(
                weights, spec.experts.sparse if spec.experts else graph.lookup_tables
            ),
            Buffer.CONSTANTS: allocator.zeros(len(graph.constants)),
            Buffer.ACTIVATIONS: allocator.zeros(graph.activation_bytes),
            Buffer.LOGITS: allocator.zeros(graph.logits_stride * MAX_BATCH),
            Buffer.CACHE: allocator.zeros(all_pages * graph.page_bytes, dense=True),
            Buffer.PAGE_TABLE: allocator.zeros(sequences * pages * 4),
            Buffer.STATE: allocator.zeros(sequences * graph.state_bytes, dense=True),
            Buffer.VECTORS: allocator.zeros(MAX_BATCH * 4 * graph.ops[0].width),
        }
        self.buffers[Buffer.CONSTANTS][:] = memoryview(graph.constants)
        self.logits = self.buffers[Buffer.LOGITS].view(np.float32).reshape(MAX_BATCH, -1)
        self.vectors = self.buffers[Buffer.VECTORS].view(np.float32).reshape(MAX_BATCH, -1)
        self.wants_hidden_states = False  # set it when any row may, so that other steps needn't look
        self.hidden_states: list[NDArray[np.float32]] = []
        self._hidden_state = graph.hidden_state
        self.page_table = self.buffers[Buffer.PAGE_TABLE].view(np.uint32).reshape(sequences, pages)
        self.cache: list[Part] = [HostPart(self.buffers[Buffer.CACHE].reshape(all_pages, graph.page_bytes))]
        self.state: list[Part] = [HostPart(self.buffers[Buffer.STATE].reshape(sequences, graph.state_bytes))]
        self.ops = ffi.new("edge_op[]", [op.fields() for op in graph.ops])
        limits = {
            "max_rows": MAX_BATCH,
            "context": context,
            "sequences": sequences,
            "head": graph.head,
            "vectors": Ref(Buffer.VECTORS, self.vectors.strides[0]),
            "groups": [(all_pages, Ref(Buffer.PAGE_TABLE, pages * 4))],
        }
        self.limits = ffi.new("edge_limits *", limits)
        addresses = [ffi.from_buffer(self.buffers[buffer]) for buffer in Buffer] + [ffi.NULL] * more_buffers
        if len(addresses) > lib.EDGE_MAX_BUFFERS:
            raise DeviceError(f"the layers need more than {lib.EDGE_MAX_BUFFERS} buffers")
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
        self, rows: Sequence[Row], phase: Phase, first_layer: int = 0, end_layer: int | None = None
    ) -> None:
        end = self.layers if end_layer is None else end_layer
        status = lib.edge_step(self._program, rows, len(rows), first_layer, end, _placement(phase)[0])
        if self._experts and status == lib.EDGE_READ_FAILED:
            raise self._experts.failure()
        _check(status, phase)
        if self.wants_hidden_states and end == self.layers:
            self._read_hidden_states(rows)

    def _read_hidden_states(self, rows: Sequence[Row]) -> None:
        """Add to `hidden_states` what these rows, which have just been through the last layer, asked for."""
        assert self._hidden_state
        (_, stride, offset), width = self._hidden_state
        wants = [row[3] & lib.EDGE_HIDDEN_STATE != 0 for row in rows if row[3]]
        values = self.buffers[Buffer.ACTIVATIONS][offset:][: stride * len(wants)].view(np.float32)
        self.hidden_states += list(values.reshape(-1, stride // 4)[wants, :width])

    def bind(self, buffer: int, memory: Bytes) -> None:
        lib.edge_program_bind(self._program, buffer, ffi.from_buffer(memory))

    def close(self) -> None:
        """Frees a GPU's memory, if there is any. Host memory is freed once nothing refers to it."""

    def read_weights(self, phase: Phase) -> None:
        weights = ffi.from_buffer(self.buffers[Buffer.WEIGHTS])
        _check(lib.edge_read_memory(self._program, weights, len(weights), _placement(phase)[0]), phase)


@lru_cache(maxsize=256)
def _placement(phase: Phase) -> tuple[Any, Any]:
    """The C struct, and the array of CPUs that must live as long as it does."""
    cpus = ffi.new("uint32_t[]", phase.cpus)
    return ffi.new("edge_placement *", (phase.threads, len(cpus), cpus)), cpus


def _check(status: int, phase: Phase) -> None:
    if status == lib.EDGE_NO_THREADS:
        raise SettingsError(f"can't start {phase.threads} threads")
    if status == lib.EDGE_BAD_ROW:
        raise RequestError(f"a step has a token outside the vocabulary, or more than {MAX_BATCH} tokens")
