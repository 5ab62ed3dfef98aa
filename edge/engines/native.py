"""The engine that runs on Edge's own core."""

import hashlib
import time
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from edge._core import ffi, lib
from edge.engines.memory import Allocator, HostMemory
from edge.engines.pages import Pages
from edge.engines.program import Program, Row
from edge.engines.protocol import MAX_BATCH, MAX_SEQUENCES, Phase, Run
from edge.engines.snapshots import Snapshots, pages_within
from edge.errors import ContextError, EdgeError, RequestError
from edge.formats.packed import Packed
from edge.models import record
from edge.models.ops import Buffer


class NativeEngine:
    name = "native"

    def __init__(
        self,
        packed: Packed,
        *,
        context: int,
        kv: str,
        isa: str,
        allocator: Allocator | None = None,
        snapshot_bytes: int = 0,
    ) -> None:
        graph = record(packed.architecture, packed.config, packed.weights, kv, context)
        spare_pages = pages_within(snapshot_bytes, graph.page_bytes)
        program = Program(
            graph, packed.path, isa, context, MAX_SEQUENCES, allocator or HostMemory(), spare_pages
        )

        self.isa, self.kv, self.context = isa, kv, context
        self.vocabulary: int = packed.config["vocabulary"]
        self.bytes_per_token = graph.bytes_per_token
        self.cache_bytes_per_position: int = graph.page_bytes // lib.EDGE_PAGE
        self.state_bytes = graph.state_bytes  # of one sequence; 0 unless the model is recurrent
        self.recurrent = graph.state_bytes > 0
        self.endless = graph.page_bytes == 0
        self.fingerprint = hashlib.sha256(
            f"{lib.EDGE_CONTRACT} {packed.weights_hash} {packed.text_hash} {kv} ".encode()
            + bytes(ffi.buffer(program.ops))
            + graph.constants
        ).hexdigest()[:32]

        self._program: Program | None = program
        self._spoilt: set[int] = set()  # sequences whose recurrent state may be ahead of their length
        self._logits = (
            program.buffers[Buffer.LOGITS].view(np.float32).reshape(MAX_BATCH, -1)[:, : self.vocabulary]
        )
        self._pages = Pages(
            program.buffers[Buffer.PAGE_TABLE].view(np.uint32).reshape(MAX_SEQUENCES, -1),
            program.buffers[Buffer.CACHE].reshape(program.limits.pages, graph.page_bytes),
            lib.EDGE_PAGE,
        )
        self._snapshot_bytes = snapshot_bytes

    @property
    def program(self) -> Program:
        if self._program is None:
            raise EdgeError("the model is closed")
        return self._program

    def snapshots(self) -> Snapshots:
        """For one owner. It keeps the cache and the states mapped."""
        page_bytes = self.cache_bytes_per_position * lib.EDGE_PAGE
        return Snapshots(self._pages, page_bytes, self._states(), self._snapshot_bytes, self.open)

    def open(self) -> int:
        sequence = self._pages.open()
        self._spoilt.discard(sequence)
        return sequence

    def room(self) -> int:
        return self._pages.room()

    def fork(self, sequence: int) -> int:
        self._require_whole(sequence)
        copy = self._pages.fork(sequence)
        self._spoilt.discard(copy)
        states = self._states()
        states[copy] = states[sequence]
        return copy

    def truncate(self, sequence: int, length: int) -> None:
        if self.state_bytes and 0 < length < self._pages.lengths[sequence]:
            raise RequestError("a recurrent model can't go back to an earlier token; fork the sequence there")
        self._pages.truncate(sequence, length)
        if not length:
            self._spoilt.discard(sequence)

    def release(self, sequence: int) -> None:
        if self._program is not None:
            self._pages.release(sequence)

    def step(self, runs: Sequence[Run], phase: Phase) -> NDArray[np.float32]:
        program, pages = self.program, self._pages
        starts = [pages.lengths[run.sequence] for run in runs]
        rows: list[Row] = []
        wanted = 0
        try:
            for (sequence, tokens, logits), start in zip(runs, starts, strict=True):
                self._require_whole(sequence)
                end = start + len(tokens)
                if end > self.context:
                    raise ContextError(f"{end} tokens don't fit in a context of {self.context}")
                pages.extend(sequence, len(tokens))
                rows += [(sequence, at, token, at >= end - logits) for at, token in enumerate(tokens, start)]
                wanted += logits
            program.step(rows, phase)
        except BaseException as error:
            for run, start in zip(runs, starts, strict=True):
                pages.truncate(run.sequence, start)
                if (
                    self.state_bytes and start and not isinstance(error, EdgeError)
                ):  # those come before any work
                    self._spoilt.add(run.sequence)
            raise
        return self._logits[:wanted]

    def _states(self) -> NDArray[np.uint8]:
        return self.program.buffers[Buffer.STATE].reshape(MAX_SEQUENCES, self.state_bytes)

    def _require_whole(self, sequence: int) -> None:
        if sequence in self._spoilt:
            raise RequestError(
                "a step was interrupted, and took this sequence's recurrent state; start it again"
            )

    def read_bandwidth(self, phase: Phase) -> float:
        """Bytes a second, when the threads only read the weights."""
        start = time.perf_counter()
        self.program.read_weights(phase)
        return self.program.buffers[Buffer.WEIGHTS].size / (time.perf_counter() - start)

    def close(self) -> None:
        """The threads end, and each buffer is unmapped once nothing refers to it."""
        if self._program is not None:
            self._program = None
            self._logits = np.empty((0, self.vocabulary), np.float32)
            self._pages = Pages(np.empty((0, 0), np.uint32), np.empty((0, 0), np.uint8), lib.EDGE_PAGE)
