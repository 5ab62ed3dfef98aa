"""A program whose first layers can run on a GPU. While the CPU ends one chunk, the GPU starts the next."""

from bisect import bisect_right
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from edge._core import lib
from edge.board.gpus import Gpu
from edge.config.phase import Phase
from edge.engines.gpu.arrange import FIRST_HELD, Arrangement
from edge.engines.gpu.buffers import Memory
from edge.engines.gpu.device import Device
from edge.engines.gpu.runner import Chunk, Runner
from edge.engines.gpu.variants import KernelSpec, Variant
from edge.engines.gpu.verdicts import MappingKind
from edge.engines.program import Program, ProgramSpec
from edge.engines.rows import Row, Rows, as_rows
from edge.errors import DeviceError
from edge.models.ops import CACHES, Buffer
from edge.protocol.limits import MAX_GPU_CHUNK


class Placement(NamedTuple):
    gpu: Gpu
    layers: int  # the most that a step will run there
    variants: Mapping[KernelSpec, Variant]
    mapping: MappingKind = "copied"  # each kind gives the same results on any driver


class SplitProgram(Program):
    def __init__(self, spec: ProgramSpec, placement: Placement, device: Device | None = None) -> None:
        """Opens the GPU itself if `device` is None."""
        graph, weights = spec.graph, spec.weights
        gpu, self._most_layers, variants, mapping = placement
        shared = mapping == "shared"
        self._model_layers = graph.ops[-1].layer + 1
        self._arrangement = arrangement = Arrangement(
            graph, weights, self._most_layers, gpu.max_buffer, shared
        )
        held = [Buffer.WEIGHTS] * len(arrangement.weight_buffers)
        held += [layer_buffer.buffer for layer_buffer in arrangement.layer_buffers]
        super().__init__(spec._replace(graph=arrangement.host), held)
        self._own_device = None if device else Device(gpu)
        try:
            self.runner = Runner(device or self._own_device, arrangement, weights, mapping)  # type: ignore[arg-type]
            self.runner.use(variants)
            for number, memory in enumerate(self.runner.weight_buffers if shared else (), FIRST_HELD):
                self.bind(number, memory.view(writable=False))
        except BaseException:
            self.close()
            raise
        layer_buffers = list(zip(arrangement.layer_buffers, self.runner.layer_buffers, strict=True))
        for buffer, parts in () if graph.whole_sequences else self.parts.items():  # an encoder keeps nothing
            parts[:0] = [part for layer_buffer, part in layer_buffers if layer_buffer.buffer == buffer]

    def step(
        self, rows: Rows | Sequence[Row], phase: Phase, first_layer: int = 0, end_layer: int | None = None
    ) -> None:
        """Always runs all the layers."""
        assert not first_layer and end_layer is None
        rows, layers = as_rows(rows), min(phase.gpu_layers, self._most_layers)
        size = MAX_GPU_CHUNK if layers == self._model_layers else phase.gpu_chunk
        chunks = self._chunks(rows, size) if layers else []
        if any(len(chunk) > self._arrangement.rows for chunk in chunks):
            layers = 0
        # This runs no layer, but refuses a bad row before any work.
        super().step(rows, _alone(phase) if layers else phase, 0, 0)
        if not len(rows):
            return
        self._assign_layer_buffers(rows, layers)
        if not layers:
            super().step(rows, phase)
            return
        # The GPU can't write a KV cache while the CPU reads it, so with such a cache the two take turns.
        shared = self._read_across_the_cut(layers)
        most_under_way = 1 if shared else lib.EDGE_GPU_SLOTS
        under_way: deque[Chunk] = deque()
        logits = 0
        try:
            for number, chunk in enumerate(chunks):
                if len(under_way) == most_under_way:
                    logits += self._finish(under_way, logits, phase, shared)
                slot = number % lib.EDGE_GPU_SLOTS
                super().step(chunk, _alone(phase), 0, 1)
                activations = self.buffers[Buffer.ACTIVATIONS]
                under_way.append(
                    self.runner.submit(slot, chunk, layers, phase, activations, self.page_tables)
                )
            while under_way:
                logits += self._finish(under_way, logits, phase, shared)
        finally:
            self.bind(Buffer.LOGITS, self.buffers[Buffer.LOGITS])
            with suppress(DeviceError):
                for unfinished in under_way:
                    self.runner.device.wait(unfinished.slot)

    def prepare(self, variants: Mapping[KernelSpec, Variant], phases: Sequence[Phase]) -> None:
        self.runner.use(variants)
        for phase in phases:
            for tile in (1, phase.gpu_tile):
                self.runner.plan(phase.gpu_layers, phase.gpu_group, tile)

    def close(self) -> None:
        if self._own_device:
            self._own_device.close()

    def _chunks(self, rows: Rows, size: int) -> list[Rows]:
        """Of up to `size` rows, but for longer runs of rows that need each other.

        Those are rows that attend to later ones, and in an encoder all of a sequence's.
        """
        may_cut = rows["ahead"][:-1] == 0
        if self._arrangement.host.whole_sequences:
            may_cut &= rows["position"][1:] == 0
        ends, chunks, start = [*(np.flatnonzero(may_cut) + 1).tolist(), len(rows)], [], 0
        while start < len(rows):
            end = ends[max(bisect_right(ends, start), bisect_right(ends, start + size) - 1)]
            chunks.append(rows[start:end])
            start = end
        return chunks

    def _assign_layer_buffers(self, rows: Rows, layers: int) -> None:
        """Give each layer's KV cache and state to the side that runs it, with room for these rows."""
        counts = {
            buffer: 1 + int(table[rows["sequence"], rows["position"] // lib.EDGE_PAGE].max())
            for buffer, table in zip(CACHES, self.page_tables, strict=False)
        }
        counts[Buffer.STATE] = 1 + int(rows["sequence"].max())
        layer_buffers = zip(self._arrangement.layer_buffers, self.runner.layer_buffers, strict=True)
        for number, (layer_buffer, part) in enumerate(
            layer_buffers, FIRST_HELD + len(self.runner.weight_buffers)
        ):
            part.reserve(counts[layer_buffer.buffer])
            if layer_buffer.layer > layers:
                self.bind(number, part.memory.cached_view())
            else:
                part.memory.hand_over()

    def _read_across_the_cut(self, layers: int) -> dict[int, Memory]:
        """The KV caches that the GPU's layers write and the CPU's layers read, by their buffers' numbers."""
        layer_buffers = zip(self._arrangement.layer_buffers, self.runner.layer_buffers, strict=True)
        return {
            number: part.memory
            for number, (each, part) in enumerate(layer_buffers, FIRST_HELD + len(self.runner.weight_buffers))
            if each.layer <= layers < each.last_reader
        }

    def _finish(self, under_way: deque[Chunk], logits: int, phase: Phase, shared: dict[int, Memory]) -> int:
        """Finish the oldest chunk on the CPU, and return how many rows of logits it added after `logits`."""
        super().step([], _alone(phase), 0, 0)
        chunk = under_way.popleft()
        self.runner.collect(chunk, self.buffers[Buffer.ACTIVATIONS])
        self.bind(Buffer.LOGITS, self.buffers[Buffer.LOGITS][logits * self._arrangement.host.logits_stride :])
        if len(chunk.rows):
            for number, memory in shared.items():
                self.bind(number, memory.cached_view(writable=False))
            super().step(chunk.rows, phase, chunk.layers + 1)
            for memory in shared.values():
                memory.hand_over()
        return int(np.count_nonzero(chunk.rows["outputs"]))


def _alone(phase: Phase) -> Phase:
    """A step on one thread puts the other threads to sleep, so they don't spin while the GPU works."""
    return replace(phase, threads=1, cpus=())
