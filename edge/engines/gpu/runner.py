"""The GPU's side of a split program: its memory, and the chunks of rows that go through it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge._core import ffi, lib
from edge.config.phase import Phase
from edge.engines.block_pool import Bytes
from edge.engines.gpu.arrange import OP_BYTES, SPAN, Arrangement, Matrix
from edge.engines.gpu.buffers import GrowingBuffer, Memory
from edge.engines.gpu.device import Device
from edge.engines.gpu.launches import Launch, lower
from edge.engines.gpu.variants import KernelSpec, Variant, spec_of
from edge.engines.gpu.verdicts import MappingKind
from edge.engines.rows import Rows
from edge.errors import DeviceError
from edge.models.ops import Buffer, Op


class Chunk(NamedTuple):
    """Rows that the GPU has been given."""

    slot: int
    layers: int
    rows: Rows  # those that come back
    dispatches: int


class Runner:
    def __init__(self, device: Device, arrangement: Arrangement, weights: Path, mapping: MappingKind) -> None:
        self.device, self._mapping = device, mapping
        self.variants: Mapping[KernelSpec, Variant] = {}
        self._arrangement = arrangement
        self._ops: list[Op] = []
        self._launches: dict[int, list[Launch]] = {}  # by layer
        self._moves: dict[int, list[Launch]] = {}  # by the layer that they follow
        for layer in arrangement.crossing:
            self._launches[layer] = self._lower([op for op in arrangement.ops if op.layer == layer])
            self._moves[layer] = self._lower(arrangement.moves(layer))
        selects = (op.layer for op in arrangement.ops if op.code == lib.EDGE_OP_SELECT_ROWS)
        self._selecting = next(selects, len(self._launches))  # the layer that drops rows
        self._plans: dict[tuple[int, int, int], Any] = {}

        self._work = Memory(device, arrangement.table + OP_BYTES * len(self._ops), mapping)
        work = self._work.view()
        work[: len(arrangement.constants)] = memoryview(arrangement.constants)
        work[arrangement.table :] = ffi.buffer(ffi.new("edge_op[]", [op.fields() for op in self._ops]))
        self._work.hand_over()
        self._staging = [
            Memory(device, arrangement.staging_bytes, mapping) for _ in range(lib.EDGE_GPU_SLOTS)
        ]
        self.weight_buffers = [self._load(weights, matrices) for matrices in arrangement.weight_buffers]
        self.layer_buffers = [
            GrowingBuffer(device, layer_buffer.size, mapping) for layer_buffer in arrangement.layer_buffers
        ]

    def use(self, variants: Mapping[KernelSpec, Variant]) -> None:
        self.variants = variants
        self._plans.clear()

    def submit(
        self,
        slot: int,
        rows: Rows,
        layers: int,
        phase: Phase,
        activations: Bytes,
        page_tables: NDArray[np.uint32],
    ) -> Chunk:
        """`activations` hold the rows' embeddings. The layer buffers must have been handed to the GPU."""
        arrangement, wanted = self._arrangement, rows[rows["outputs"] != 0]
        staging = self._staging[slot].view()
        words = staging.view(np.uint32)
        words[:2] = 0
        lasts = rows["position"] + rows["ahead"]
        stride = len(page_tables) * arrangement.pages  # from one sequence's page tables to the next's
        for sequence, last in dict(zip(rows["sequence"].tolist(), lasts.tolist(), strict=True)).items():
            start = arrangement.page_tables // 4 + sequence * stride
            count = min(last // lib.EDGE_PAGE + 1, arrangement.pages)
            for group, table in enumerate(page_tables):
                words[start + group * arrangement.pages :][:count] = table[sequence, :count]
        for offset, listed in zip(arrangement.row_tables, (rows, wanted), strict=True):
            records = words[offset // 4 :][: 4 * len(listed)].reshape(-1, 4)  # as kernels/common.h reads them
            records[:, 0], records[:, 1] = listed["sequence"], listed["position"]
            records[:, 2] = arrangement.page_tables // 4 + listed["sequence"] * stride
            records[:, 3] = listed["outputs"] | listed["ahead"] << 2
        for ref, offset in arrangement.in_staging(0):
            staging[offset:][: ref.stride * len(rows)] = activations[ref.offset :][: ref.stride * len(rows)]

        memories = [*self.weight_buffers, *(layer_buffer.memory for layer_buffer in self.layer_buffers)] or [
            self._staging[slot]
        ]
        held = ffi.new("edge_gpu_buffer *[]", [memory.buffer for memory in memories])
        step = {
            "held": held,
            "work": self._work.buffer,
            "staging": self._staging[slot].hand_over(),
            "rows": (len(rows), len(wanted)),
            "tables": [offset // 4 for offset in arrangement.row_tables],
            "spans": int(lasts.max()) // SPAN + 1,
            "spans_ahead": int((lasts // SPAN - rows["position"] // SPAN).max()),
            "scratch": arrangement.scratch // 4,
            "scratch_words": arrangement.scratch_bytes // 4,
        }
        plan = self.plan(layers, phase.gpu_group, phase.gpu_tile if len(rows) > 1 else 1)
        dispatches, _ = self.device.submit(slot, plan, ffi.new("edge_gpu_step *", step))
        return Chunk(slot, layers, wanted if layers >= self._selecting else rows, dispatches)

    def collect(self, chunk: Chunk, activations: Bytes) -> None:
        """Sleeps until the chunk is done, and puts what the later layers read into `activations`."""
        self.device.wait(chunk.slot)
        staging = self._staging[chunk.slot].view()
        ran, unknown = staging.view(np.uint32)[:2].tolist()
        if ran != chunk.dispatches:
            raise DeviceError(f"the driver ran {ran} of {chunk.dispatches} kernels, and reported no error")
        if unknown:
            names = {self._word_of(index): op.name for index, op in enumerate(self._ops)}
            raise DeviceError(f"a kernel has no code for the operation {names.get(unknown, 'it was given')}")
        for ref, offset in self._arrangement.in_staging(chunk.layers):
            size = ref.stride * len(chunk.rows)
            activations[ref.offset :][:size] = staging[offset:][:size]

    def plan(self, layers: int, group: int, tile: int) -> Any:
        """The launches of a step, with their kernels compiled."""
        key = (layers, group, tile)
        if key not in self._plans:
            between = (launch for layer in range(1, layers + 1) for launch in self._launches[layer])
            plan, selected = [], False
            for launch in (*self._moves[0], *between, *self._moves[layers]):
                op = self._ops[launch.first]
                variant = self.variants[spec_of(op, group, tile)]
                fields = launch._asdict() | {
                    "kernel": self.device.kernel(launch.kernel, variant),
                    "op": self._word_of(launch.first),
                    "tile": launch.tile and variant.spec.tile,
                    "selected": selected,
                }
                del fields["first"]
                plan.append(fields)
                selected |= op.code == lib.EDGE_OP_SELECT_ROWS
            self._plans[key] = ffi.new("edge_launch[]", plan)
        return self._plans[key]

    def _word_of(self, index: int) -> int:
        """Where an operation is in the work buffer."""
        return (self._arrangement.table + OP_BYTES * index) // 4

    def _lower(self, ops: Sequence[Op]) -> list[Launch]:
        table, launches = lower(ops, len(self._ops), self._arrangement.rows)
        self._ops += table
        return launches

    def _load(self, path: Path, matrices: Sequence[Matrix]) -> Memory:
        """Read, not mapped, so that this process doesn't hold the file's pages too."""
        memory = Memory(self.device, matrices[-1].offset + matrices[-1].size, self._mapping)
        with path.open("rb") as file:
            for source, size, offset, _ in matrices:
                for at, window in memory.windows(offset, size):
                    if source.buffer == Buffer.ADAPTER and (adapter := self._arrangement.adapter):
                        window[:] = adapter.data[source.offset + at :][: window.size]
                    else:
                        file.seek(source.offset + at)
                        file.readinto(window.data)
        memory.hand_over()
        return memory
