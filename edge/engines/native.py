"""The engine that runs on Edge's own core."""

import hashlib
import logging
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from edge._core import ffi, lib
from edge.config.phase import Phase
from edge.engines.block_pool import BlockPool
from edge.engines.block_table import BlockTable
from edge.engines.expert_cache import ExpertCache
from edge.engines.kv_cache import KVCache
from edge.engines.memory import Allocator, Copies, HostMemory
from edge.engines.program import Program, ProgramSpec
from edge.engines.protocol import Mask, Run
from edge.engines.rows import ROW, Rows, fill_rows, place_vectors
from edge.engines.snapshots import Snapshots, pages_within
from edge.errors import ContextError, DeviceError, EdgeError, ModelError, RequestError
from edge.formats.packed import Packed
from edge.models import record
from edge.models.cache_group import PAGE
from edge.models.graph import Graph
from edge.models.ops import CACHES, Buffer, PackedAdapter
from edge.protocol.limits import MAX_SEQUENCES

if TYPE_CHECKING:
    from edge.engines.gpu.split import Placement

log = logging.getLogger(__name__)


class NativeEngine:
    name = "native"

    def __init__(
        self,
        packed: Packed,
        *,
        context: int,
        kv: str,
        isa: str,
        allocator: Allocator = HostMemory(),  # noqa: B008 - it has no state
        snapshot_bytes: int = 0,
        expert_bytes: int = 0,  # if not 0, experts are read from disk into a cache of this size
        adapter: PackedAdapter | None = None,
        graph: Graph | None = None,  # in place of the model's own, such as that of its draft head
    ) -> None:
        self.packed = packed
        self.graph = graph = graph or record(
            packed.architecture, packed.config, packed.weights, kv, context, adapter
        )
        groups = graph.cache_groups
        spare_pages = tuple(pages_within(snapshot_bytes, group.page_bytes) for group in groups)
        self.experts = ExpertCache(packed.path, graph, expert_bytes) if expert_bytes else None
        self._spec = ProgramSpec(
            graph, packed.path, isa, context, MAX_SEQUENCES, allocator, spare_pages, self.experts
        )
        program = Program(self._spec)

        self.isa, self.kv, self.context = isa, kv, context
        self.vocabulary: int = packed.config["vocabulary"]
        self.bytes_per_token = graph.bytes_per_token
        self.head_bytes = graph.head_matrix.size if graph.head_matrix else 0
        self.bytes_read = 0.0  # of weights, cache and state, by all steps so far; counted from their sizes
        self.cache_bytes_per_position = sum(group.page_bytes for group in groups) // PAGE
        self.state_bytes = graph.state_bytes  # of one sequence; 0 unless the model is recurrent
        self.recurrent = graph.state_bytes > 0
        self.endless = self.cache_bytes_per_position == 0
        self.exact_fingerprint = hashlib.sha256(
            f"{lib.EDGE_CONTRACT} {packed.weights_hash} {packed.text_hash} {kv} ".encode()
            + bytes(ffi.buffer(program.ops))
            + graph.constants
            + (adapter.weights_hash.encode() if adapter else b"")
        ).hexdigest()[:32]
        self.fingerprint = self.exact_fingerprint  # unless a GPU that is only close takes part
        self.placement: Placement | None = None
        self.copies = Copies()
        self.losses = 0  # how often a GPU was lost, and every sequence's state with it

        self._program: Program | None = program
        self._interrupted: set[int] = set()  # sequences whose recurrent state may be ahead of their length
        self._logged: dict[int, int] = {}  # how many last positions a sequence's recurrent state lacks
        tables = [
            BlockTable(group, table, BlockPool(program.parts[buffer]))
            for group, table, buffer in zip(groups, program.page_tables, CACHES, strict=False)
        ]
        self._cache = KVCache(tables, MAX_SEQUENCES)
        self._states = BlockPool(program.parts[Buffer.STATE])
        self.snapshot_bytes = snapshot_bytes

    @property
    def program(self) -> Program:
        if self._program is None:
            raise EdgeError("the model is closed")
        return self._program

    @property
    def takes_back(self) -> bool:
        """Whether a run may have tentative positions. A GPU's kernels keep no log of recurrences."""
        return not (self.recurrent and self.placement)

    def snapshots(self) -> Snapshots:
        """Call it once. The result keeps the KV cache and the recurrent states mapped."""
        return Snapshots(self._cache, self._states, self.snapshot_bytes, self.open, self._commit)

    def place(self, placement: "Placement | None", phases: Sequence[Phase] = ()) -> None:
        """Move layers to a GPU, or all back, with every sequence's state, and compile what `phases` will run.

        After a `DeviceError` they are on the CPU.
        """
        for sequence in list(self._logged):
            self._commit(sequence)
        if self.placement and (not placement or placement[:2] != self.placement[:2]):
            self._replace(Program(self._spec))  # first, so that the weights are never there twice
        if placement:
            from edge.engines.gpu.split import SplitProgram

            if not isinstance(self.program, SplitProgram):
                self._replace(SplitProgram(self._spec, placement))
            self.placement = placement
            assert isinstance(self.program, SplitProgram)
            try:
                self.program.prepare(placement.variants, phases)
            except DeviceError:
                self.place(None)
                raise

    def open(self) -> int:
        sequence = self._cache.open()
        self._interrupted.discard(sequence)
        return sequence

    def room(self) -> int:
        return self._cache.room()

    def fork(self, sequence: int) -> int:
        self._require_intact(sequence)
        self._commit(sequence)
        copy = self._cache.fork(sequence)
        self._interrupted.discard(copy)
        self._states.copy(copy, sequence)
        return copy

    def truncate(self, sequence: int, length: int) -> None:
        logged = self._logged.get(sequence, 0) - (self._cache.lengths[sequence] - length)
        if self.state_bytes and length > 0 > logged:
            raise RequestError("a recurrent model can't go back to an earlier token; fork the sequence there")
        self._cache.truncate(sequence, length)
        self._set_logged(sequence, logged)
        if not length:
            self._interrupted.discard(sequence)

    def release(self, sequence: int) -> None:
        if self._program is not None:
            self._cache.release(sequence)
            self._set_logged(sequence, 0)

    def step(self, runs: Sequence[Run], phase: Phase) -> NDArray[np.float32]:
        program, cache = self.program, self._cache
        starts = [cache.lengths[run.sequence] for run in runs]
        rows, filled = np.zeros(sum(len(run.tokens) for run in runs), ROW), 0
        try:
            for run, start in zip(runs, starts, strict=True):
                self._require_intact(run.sequence)
                if run.logits and not self.graph.head_matrix:
                    raise RequestError(f"{self.packed.name} is an encoder, which has no logits")
                if (end := start + len(run.tokens)) > self.context:
                    raise ContextError(f"{end} tokens don't fit in a context of {self.context}")
                if start and self.graph.whole_sequences:
                    raise RequestError(f"{self.packed.name} is an encoder, which takes a text in one step")
                own = rows[filled : filled + len(run.tokens)]
                fill_rows(own, run, start)
                if run.vectors is not None:
                    place_vectors(own, run, filled, program.vectors)
                if self.recurrent and (run.tentative or run.sequence in self._logged):
                    self._fill_log(own, run, start)
                cache.extend(run.sequence, len(own))
                filled += len(own)
            program.hidden_states = []
            program.wants_hidden_states = any(run.hidden_states for run in runs)
            if failure := cache.failure or self._states.failure:
                raise failure
            if self.experts:
                self.experts.before_step(len(rows), int(np.count_nonzero(rows["outputs"])), program.buffers)
            program.step(rows, phase)
        except DeviceError as error:
            self._lose(error)
            raise
        except BaseException as error:
            for run, start in zip(runs, starts, strict=True):
                cache.truncate(run.sequence, start)
                # An `EdgeError` comes before any work, unless it is about experts that can't be read.
                midway = isinstance(error, ModelError) or not isinstance(error, EdgeError)
                if self.state_bytes and start and midway:
                    self._interrupted.add(run.sequence)
            raise
        for run in runs if self.recurrent else ():
            if run.tokens:
                self._set_logged(run.sequence, run.tentative)
        count = sum(run.logits for run in runs)
        self.bytes_read += self.bytes_per_token - (0 if count else self.head_bytes)
        self.bytes_read += sum(self.cache_bytes_read(start) + self.state_bytes for start in starts)
        if count and program.wants_hidden_states:  # every row with an output has had a row of logits made
            wanted = rows["outputs"][rows["outputs"] != 0] & lib.EDGE_LOGITS
            return program.logits[np.flatnonzero(wanted), : self.vocabulary]
        return program.logits[:count, : self.vocabulary]

    def run_head(
        self, states: NDArray[np.float32], phase: Phase, allowed: Mask | None = None
    ) -> NDArray[np.float32]:
        """The logits that a step would have given for these hidden states, in memory that the next reuses.

        With `allowed`, only the tiles that hold such a token are read, and the other logits mean nothing.
        """
        self.program.run_head(states, phase, allowed)
        self.bytes_read += self.head_bytes * (1 if allowed is None else share_of_tiles(allowed))
        return self.program.logits[: len(states), : self.vocabulary]

    def embeddings(self, tokens: Sequence[int]) -> NDArray[np.float32]:
        """The tokens' rows of the input embedding, [tokens, width]."""
        op = self.graph.ops[0]
        rows = np.empty((len(tokens), op.width), np.float32)
        matrix = ffi.from_buffer("uint8_t[]", self.program.buffers[Buffer.WEIGHTS][op.refs[2].offset :])
        for row, token in zip(rows, tokens, strict=True):
            assert 0 <= token < self.vocabulary
            lib.edge_embed(ffi.from_buffer("float[]", row), op.format, matrix, token, op.width)
        return rows

    def hidden_states(self) -> NDArray[np.float32]:
        """Those that the last step's runs asked for, in order: [rows, width]."""
        parts = self.program.hidden_states or [np.empty((0, 0), np.float32)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _fill_log(self, rows: Rows, run: Run, start: int) -> None:
        """Sets each row's `logged` and `tentative`."""
        logged, final = self._logged.get(run.sequence, 0), start + len(rows) - run.tentative
        if final < start - logged or run.tentative > lib.EDGE_MAX_TENTATIVE * self.takes_back:
            raise RequestError(f"this recurrent model can't keep {run.tentative} positions tentative")
        counts = np.maximum(0, np.arange(start, start + len(rows) + 1) - final)
        counts[0] = logged
        rows["logged"], rows["tentative"] = counts[:-1], counts[1:]

    def _set_logged(self, sequence: int, count: int) -> None:
        self._logged.pop(sequence, None)
        if count > 0:
            self._logged[sequence] = count

    def _commit(self, sequence: int) -> None:
        """Bring the recurrent state up to the sequence's length, so that it can be copied."""
        if logged := self._logged.pop(sequence, 0):
            self.program.commit(sequence, self._cache.lengths[sequence], logged)

    def _replace(self, program: Program, with_states: bool = True) -> None:
        old, self._program, self.placement = self.program, program, None
        for table, entries, buffer in zip(self._cache.tables, program.page_tables, CACHES, strict=False):
            table.move(entries, program.parts[buffer], with_states)
        self._states.move(program.parts[Buffer.STATE], self._cache.lengths if with_states else ())
        self.fingerprint, self.copies = self.exact_fingerprint, Copies()
        old.close()

    def _lose(self, error: DeviceError) -> None:
        gpu = self.placement.gpu if self.placement else "the GPU"
        log.warning("%s was lost: %s. The CPU computes the state again, and goes on", gpu, error)
        self._replace(Program(self._spec), with_states=False)
        for pool in (self._states, *(table.pool for table in self._cache.tables)):
            pool.failure = None
        for sequence in self._cache.lengths:
            self.truncate(sequence, 0)
        self.losses += 1

    def _require_intact(self, sequence: int) -> None:
        if sequence in self._interrupted:
            raise RequestError(
                "a step was interrupted, and took this sequence's recurrent state; start it again"
            )

    def cache_bytes_read(self, depth: float) -> float:
        """By a token that follows `depth` others."""
        groups = self.graph.cache_groups
        return sum(group.page_bytes / PAGE * min(depth, group.window or depth) for group in groups)

    def read_bandwidth(self, phase: Phase) -> float:
        """Bytes a second, when the threads only read the weights."""
        start = time.perf_counter()
        self.program.read_weights(phase)
        return self.program.buffers[Buffer.WEIGHTS].size / (time.perf_counter() - start)

    def close(self) -> None:
        """The threads end, and each buffer is unmapped once nothing refers to it."""
        if self._program is not None:
            self._program.close()
            self._program = self.placement = self.experts = None
            self._spec = self._spec._replace(experts=None)
            self._states = BlockPool([])
            self._cache = KVCache([], 0)


def share_of_tiles(allowed: Mask) -> float:
    """Of the output head's tiles, those that hold an allowed token. A tile has 16 rows."""
    return int(np.count_nonzero(allowed.view(np.uint16))) / (2 * len(allowed))
